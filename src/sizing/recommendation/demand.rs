//! Works out the request that a container needs according to a single sample.

use super::size::{Size, ceil_to_u64};
use super::usage::Load;
use crate::model::{ContainerPolicy, Resource};
use crate::sizing::brake::least_limit_without_need;
use crate::sizing::thrashing::THRASHING_PER_SECOND;

const SAFETY_MARGIN: f64 = 1.25;
/// A throttled container does not show how much CPU it wants, so its limit is doubled as a guess.
const THROTTLED_FACTOR: f64 = 2.0;
/// Memory pressure or an OOM kill multiplies the memory limit by this factor.
const OUT_OF_MEMORY_FACTOR: f64 = 1.5;
const MIN_STALLED_FRACTION: f64 = 0.1;
/// If a container uses less than this fraction of its limit, its stalls are not caused by the limit.
const NEARLY_FULL_FRACTION: f64 = 0.75;

#[derive(Debug, Clone, Copy)]
pub struct Demand {
    pub request: f64,
    /// This is a guess at what a throttled container needs, or zero. The history forgets it within seconds,
    /// because by then the usage shows whether it was right.
    pub guessed_request: f64,
    pub shortage: Option<Shortage>,
}

/// A reason to raise a limit at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shortage {
    CpuThrottled,
    NearMemoryLimit,
    MemoryPressure,
    OomKilled,
}

impl Shortage {
    /// Returns the end of a sentence that begins with "container NAME".
    pub fn description(self) -> &'static str {
        match self {
            Self::CpuThrottled => "is throttled",
            Self::NearMemoryLimit => "has pinned memory near its limit",
            Self::MemoryPressure => "is under memory pressure",
            Self::OomKilled => "was killed for lack of memory",
        }
    }
}

impl Demand {
    /// `baseline` is the size that a person or another controller last gave the container. `limit` is the
    /// lower of its allocated limit and its actual limit.
    pub fn from_load(
        resource: Resource,
        load: &Load,
        policy: &ContainerPolicy,
        baseline: Size,
        limit: Option<u64>,
        has_ceiling: bool,
    ) -> Self {
        let usage = match resource {
            Resource::Cpu => load.millicores,
            Resource::Memory => load.pinned_bytes as f64,
        };
        let request_for = |limit: f64| baseline.request_for(ceil_to_u64(limit)) as f64;
        let mut demand = Self { request: usage * SAFETY_MARGIN, guessed_request: 0.0, shortage: None };
        if policy.scales_limits
            && let Some(limit) = limit
        {
            match resource {
                Resource::Cpu if load.is_throttled => {
                    demand.guessed_request = request_for(limit as f64 * THROTTLED_FACTOR);
                    demand.shortage = Some(Shortage::CpuThrottled);
                }
                Resource::Cpu => {}
                Resource::Memory => {
                    let headroom = policy.memory_headroom.unwrap_or(baseline.limit.unwrap_or(limit) / 4);
                    let needed = needed_memory_limit(load, limit as f64, headroom as f64);
                    let under_brake =
                        if has_ceiling { least_limit_without_need(load.pinned_bytes) } else { 0 };
                    demand.request = demand.request.max(request_for(needed.limit.max(under_brake as f64)));
                    demand.shortage = needed.shortage;
                }
            }
        }
        // A peak far above maxAllowed would only delay the next scale-down.
        if let Some(max) = policy.max[resource] {
            demand.request = demand.request.min(max as f64);
            demand.guessed_request = demand.guessed_request.min(max as f64);
        }
        demand
    }
}

struct NeededLimit {
    limit: f64,
    shortage: Option<Shortage>,
}

fn needed_memory_limit(load: &Load, limit: f64, headroom: f64) -> NeededLimit {
    let pinned = load.pinned_bytes as f64;
    let nearly_full = limit * NEARLY_FULL_FRACTION;
    let is_nearly_full =
        pinned >= nearly_full || (load.has_refaults && load.memory_bytes as f64 >= nearly_full);
    let is_stalled = match load.stalled_fraction {
        Some(fraction) => fraction >= MIN_STALLED_FRACTION,
        None => load.refaults_per_second >= THRASHING_PER_SECOND as f64,
    };
    let is_under_pressure = is_nearly_full && is_stalled;
    let is_near_limit = limit - pinned < headroom / 2.0;

    let mut needed = pinned + headroom;
    if load.was_oom_killed || is_under_pressure {
        needed = needed.max(limit * OUT_OF_MEMORY_FACTOR);
    }
    let shortage = if load.was_oom_killed {
        Some(Shortage::OomKilled)
    } else if is_under_pressure {
        Some(Shortage::MemoryPressure)
    } else if is_near_limit {
        Some(Shortage::NearMemoryLimit)
    } else {
        None
    };
    NeededLimit { limit: needed, shortage }
}
