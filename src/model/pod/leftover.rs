//! Memory that outlives its pod. Files in tmpfs and shared memory segments stay until someone removes them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::{Resource, Uid};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leftover {
    pub uid: Uid,
    /// The namespace and the name that the pod had.
    pub pod: String,
    pub bytes: u64,
}

impl Leftover {
    /// A message names no more pods than this.
    const MOST_NAMED: usize = 3;

    pub const REMEDY: &str = "Remove the files, as in /dev/shm, or the segments that ipcs -m lists";

    pub fn total(leftovers: &[Self]) -> u64 {
        leftovers.iter().fold(0, |sum, leftover| sum.saturating_add(leftover.bytes))
    }

    /// Returns a clause that gives the total, and names the pods that have left most.
    pub fn summary(leftovers: &[Self]) -> String {
        let mut largest: Vec<&Self> = leftovers.iter().collect();
        largest.sort_by_key(|leftover| std::cmp::Reverse(leftover.bytes));
        let mut names: Vec<String> = largest.iter().take(Self::MOST_NAMED).map(ToString::to_string).collect();
        if largest.len() > Self::MOST_NAMED {
            names.push(format!("and {} more", largest.len() - Self::MOST_NAMED));
        }
        let total = Resource::Memory.quantity(Self::total(leftovers));
        format!("pods that have ended have left {total} in tmpfs or shared memory ({})", names.join(", "))
    }
}

impl fmt::Display for Leftover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} from {}", Resource::Memory.quantity(self.bytes), self.pod)
    }
}
