//! The `resizelet/` annotations, which set a pod's QoS, its memory policy, its boost and what it adopts.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use crate::model::{
    BoostAmount, Invalid, RULE_GENERATION_ANNOTATION, closest, parse_ceiling, parse_duration, reject,
};

pub const QOS_ANNOTATION: &str = "resizelet/qos";
pub const ADOPT_ANNOTATION: &str = "resizelet/adopt";
pub const EVICTABLE_ANNOTATION: &str = "resizelet/evictable";
const PROTECTION: &str = "resizelet/memory-protection";
pub const THROTTLING_ANNOTATION: &str = "resizelet/memory-throttling-factor";
pub const CEILING_ANNOTATION: &str = "resizelet/memory-ceiling";
/// Only a manifest has this one. In a pod it becomes [`PodSpec::images`](crate::model::PodSpec::images).
pub const RUN_IMAGES_ANNOTATION: &str = "resizelet/run-images";
pub const BOOST_ANNOTATION: &str = "resizelet/startup-boost";
const BOOST_TIMEOUT: &str = "resizelet/startup-boost-timeout";
const ALL: [&str; 8] = [
    QOS_ANNOTATION,
    PROTECTION,
    THROTTLING_ANNOTATION,
    CEILING_ANNOTATION,
    ADOPT_ANNOTATION,
    EVICTABLE_ANNOTATION,
    BOOST_ANNOTATION,
    BOOST_TIMEOUT,
];
const DEFAULT_BOOST_TIMEOUT: Duration = Duration::from_mins(2);

/// Whether the key of a label or an annotation is one of resizelet's own.
pub fn is_reserved_key(key: &str) -> bool {
    key.to_ascii_lowercase().starts_with("resizelet/")
}

/// Which file protects a pod's memory request from reclaim.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protection {
    None,
    Low,
    Min,
}

/// Where `memory.high` lies between request and limit. Above 0 and at most 1.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ThrottlingFactor(f64);

impl ThrottlingFactor {
    pub fn get(self) -> f64 {
        self.0
    }
}

impl FromStr for ThrottlingFactor {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.parse() {
            Ok(factor) if factor > 0.0 && factor <= 1.0 => Ok(Self(factor)),
            _ => reject!("{text:?} is not a number above 0 and at most 1, such as \"0.9\""),
        }
    }
}

/// What a pod's annotations ask for. `None` leaves the choice to the node.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Annotations {
    /// The pod is always Burstable, and a resize may set or remove any value.
    pub flexible: bool,
    pub protection: Option<Protection>,
    /// `Some(None)` turns throttling off whatever the node's policy.
    pub throttling: Option<Option<ThrottlingFactor>>,
    /// `Some(None)` also keeps a controller from setting one.
    pub ceiling: Option<Option<u64>>,
    /// A reference such as `unit:db`, as it was written. `host::workload` parses and checks it.
    pub adopts: Option<String>,
    /// An adopted pod may be preempted.
    pub evictable: bool,
    pub boost: Option<BoostAmount>,
    boost_timeout: Option<Duration>,
}

impl Annotations {
    pub fn parse(annotations: &BTreeMap<String, String>) -> Result<Self, Invalid> {
        let mut parsed = Self::default();
        for (key, value) in annotations.iter().filter(|(key, _)| is_reserved_key(key)) {
            parsed.set(key, value).map_err(|why| why.within(format_args!("annotation {key:?}")))?;
        }
        if parsed.boost_timeout.is_some() && parsed.boost.is_none() {
            reject!("annotation {BOOST_TIMEOUT:?} needs {BOOST_ANNOTATION} too");
        }
        Ok(parsed)
    }

    pub fn boost_timeout(&self) -> Duration {
        self.boost_timeout.unwrap_or(DEFAULT_BOOST_TIMEOUT)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), Invalid> {
        match (key, value) {
            (QOS_ANNOTATION, "flexible") => self.flexible = true,
            (QOS_ANNOTATION, _) => reject!("{value:?} is not known; the only value is \"flexible\""),
            (PROTECTION, "none") => self.protection = Some(Protection::None),
            (PROTECTION, "low") => self.protection = Some(Protection::Low),
            (PROTECTION, "min") => self.protection = Some(Protection::Min),
            (PROTECTION, _) => reject!("{value:?} is not one of none, low and min"),
            (THROTTLING_ANNOTATION, "none") => self.throttling = Some(None),
            (THROTTLING_ANNOTATION, _) => self.throttling = Some(Some(value.parse()?)),
            (CEILING_ANNOTATION, _) => self.ceiling = Some(parse_ceiling(value)?),
            (ADOPT_ANNOTATION, _) => self.adopts = Some(value.to_owned()),
            (EVICTABLE_ANNOTATION, "true" | "false") => self.evictable = value == "true",
            (EVICTABLE_ANNOTATION, _) => reject!("{value:?} is neither \"true\" nor \"false\""),
            (BOOST_ANNOTATION, _) => self.boost = Some(value.parse()?),
            (BOOST_TIMEOUT, _) => self.boost_timeout = Some(parse_duration(value)?),
            (RULE_GENERATION_ANNOTATION, _) => {}
            _ => match closest(key, ALL) {
                Some(likely) => reject!("it is not known; did you mean {likely}?"),
                None => reject!("it is not one of {}", ALL.join(", ")),
            },
        }
        Ok(())
    }
}
