//! OOM kills in an adopted workload. resizelet is not its parent, so it learns of them from the kernel's
//! counter and from the owner.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// The exit code of a process that SIGKILL has ended.
pub const KILLED_EXIT_CODE: i32 = 137;
/// A run that is found ended this soon after a kill has ended of that kill.
const SHUTDOWN_AFTER_KILL: SignedDuration = SignedDuration::from_secs(5);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OomKills {
    /// How often the workload has run out of memory since its adoption. Kills that are found together
    /// count once.
    pub count: u64,
    /// The cgroup whose counter was last read. It is `None` until the first reading.
    incarnation: Option<String>,
    /// What that counter held.
    processes: u64,
    /// When a kill was last found in the present run.
    found_at: Option<Timestamp>,
}

/// What is known of a run that has ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct RunEnd {
    /// The last value of its cgroup's counter of killed processes.
    pub killed_processes: Option<u64>,
    /// An owner forgets this when it starts the next run.
    pub exit: Option<OwnerExit>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OwnerExit {
    pub code: Option<i32>,
    pub oom: OwnerOom,
}

/// What an owner says of OOM kills in a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OwnerOom {
    Nothing,
    /// A process was killed at some time, and the run may have gone on.
    DuringRun,
    EndedRun,
}

impl OomKills {
    /// Takes in the counter of a running workload's cgroup, and returns how many kills are new. Those from
    /// before the adoption are not.
    pub fn note_counter(&mut self, incarnation: &str, processes: u64, now: Timestamp) -> u64 {
        let known = match self.incarnation.as_deref() {
            None => processes,
            Some(last) if last == incarnation => self.processes,
            Some(_) => 0,
        };
        self.incarnation = Some(incarnation.to_owned());
        self.processes = processes.max(known);
        if processes > known {
            self.count += 1;
            self.found_at = Some(now);
        }
        self.processes - known
    }

    /// Takes in the end of the present run, and says whether an OOM kill has caused it.
    pub fn note_end(&mut self, RunEnd { killed_processes, exit }: RunEnd, now: Timestamp) -> bool {
        let found_at = self.found_at.take();
        let has_new_kill =
            self.incarnation.is_some() && killed_processes.is_some_and(|last| last > self.processes);
        let follows_kill =
            has_new_kill || found_at.is_some_and(|at| now.duration_since(at) <= SHUTDOWN_AFTER_KILL);
        let OwnerExit { code, oom } = exit.unwrap_or(OwnerExit { code: None, oom: OwnerOom::Nothing });
        let may_be_killed = code.is_none_or(|code| code == KILLED_EXIT_CODE);
        let is_oom_killed = match oom {
            OwnerOom::EndedRun => true,
            OwnerOom::DuringRun => follows_kill || (killed_processes.is_none() && may_be_killed),
            OwnerOom::Nothing => follows_kill && may_be_killed,
        };
        self.count += u64::from(is_oom_killed && (has_new_kill || found_at.is_none()));
        // An owner may start the next run in the same cgroup.
        self.processes = self.processes.max(killed_processes.unwrap_or(0));
        is_oom_killed
    }
}

#[cfg(test)]
mod tests {
    use super::OwnerOom::{DuringRun, EndedRun, Nothing};
    use super::*;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_second(seconds).unwrap()
    }

    fn end(killed_processes: Option<u64>, exit: Option<(i32, OwnerOom)>) -> RunEnd {
        RunEnd { killed_processes, exit: exit.map(|(code, oom)| OwnerExit { code: Some(code), oom }) }
    }

    /// Three processes were killed before the adoption.
    fn adopted() -> OomKills {
        let mut kills = OomKills::default();
        assert_eq!(kills.note_counter("first", 3, at(0)), 0);
        kills
    }

    #[test]
    fn an_end_is_an_oom_kill_only_on_evidence() {
        for (end, expected) in [
            (end(Some(4), None), true),
            (end(Some(4), Some((137, Nothing))), true),
            (end(Some(4), Some((1, DuringRun))), true),
            (end(None, Some((137, DuringRun))), true),
            (end(None, Some((143, EndedRun))), true),
            (end(Some(4), Some((0, Nothing))), false),
            (end(Some(3), Some((137, Nothing))), false),
            (end(Some(3), Some((137, DuringRun))), false),
            (end(None, None), false),
        ] {
            let mut kills = adopted();
            assert_eq!((kills.note_end(end, at(60)), kills.count), (expected, expected.into()), "{end:?}");
        }
    }

    #[test]
    fn a_kill_that_is_found_before_the_end_counts_once() {
        for (end, seconds, is_oom_killed) in [
            (end(Some(5), None), 12, true),
            (end(Some(5), None), 60, false),
            (end(Some(5), Some((143, EndedRun))), 60, true),
        ] {
            let mut kills = adopted();
            assert_eq!(kills.note_counter("first", 5, at(10)), 2);
            assert_eq!((kills.note_end(end, at(seconds)), kills.count), (is_oom_killed, 1), "{end:?}");
            assert_eq!((kills.note_counter("second", 1, at(70)), kills.count), (1, 2));
        }
    }
}
