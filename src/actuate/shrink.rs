//! Whether a memory limit may go down. The kernel takes any limit, and kills to meet it.

use crate::cgroup::{Cgroup, Error};
use crate::model::{File, MemoryUsage, Value};

/// One request to the kernel reclaims at most this, so that a cancellation is soon noticed.
const RECLAIM_STEP: u64 = 64 << 20;
/// Reclaim aims this far below the limit, since the kernel charges memory in batches.
const RECLAIM_SLACK: u64 = 1 << 20;
/// Steps allowed beyond those that the excess needs, for cache that is dirty or comes back.
const SPARE_STEPS: u64 = 8;

pub enum Verdict {
    Fits,
    Hold { usage: MemoryUsage, frozen: bool },
}

/// Whether what cannot be reclaimed fits under `limit`. Changes nothing.
pub fn could_fit(cgroup: &dyn Cgroup, limit: u64) -> Result<Verdict, Error> {
    Ok(examine(cgroup, limit)?.1)
}

/// Whether `value` may be written to `file` now, once cache has been reclaimed as needed.
///
/// Someone may have raised a limit behind our back, which turns a planned increase into a decrease.
/// So the file decides whether to check, not the plan.
pub fn before_writing(
    cgroup: &dyn Cgroup,
    file: File,
    value: Value,
    is_cancelled: impl Fn() -> bool,
) -> Result<Verdict, Error> {
    match value {
        Value::Number(limit) if file.caps_memory() && value < cgroup.read(file)? => {
            make_room(cgroup, limit, is_cancelled)
        }
        _ => Ok(Verdict::Fits),
    }
}

/// Reclaims cache until usage is under `limit`. `Fits` rests on a reading taken just now.
fn make_room(cgroup: &dyn Cgroup, limit: u64, is_cancelled: impl Fn() -> bool) -> Result<Verdict, Error> {
    let mut steps_left = None;
    loop {
        let (usage, verdict) = examine(cgroup, limit)?;
        if matches!(verdict, Verdict::Hold { .. }) || usage.total < limit || usage.total == 0 {
            return Ok(verdict);
        }
        let excess = usage.total - limit + RECLAIM_SLACK;
        let steps = steps_left.get_or_insert(excess.div_ceil(RECLAIM_STEP) + SPARE_STEPS);
        if *steps == 0 || is_cancelled() {
            return Ok(Verdict::Hold { usage, frozen: false });
        }
        *steps -= 1;
        cgroup.reclaim(excess.min(RECLAIM_STEP))?;
    }
}

fn examine(cgroup: &dyn Cgroup, limit: u64) -> Result<(MemoryUsage, Verdict), Error> {
    // A frozen workload shows nothing of what it will need once it thaws.
    let frozen = cgroup.is_frozen()?;
    let usage = cgroup.memory_usage()?;
    let fits = !frozen && usage.least_safe_limit() <= limit;
    Ok((usage, if fits { Verdict::Fits } else { Verdict::Hold { usage, frozen } }))
}
