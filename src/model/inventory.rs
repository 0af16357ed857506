//! What runs on the machine under an owner, whether or not it is adopted.

use std::path::PathBuf;

use crate::model::{Owner, closest};

const MOST_SUGGESTIONS: usize = 3;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RunningWorkload {
    pub owner: Owner,
    pub cgroup: PathBuf,
    pub compose: Option<ComposeService>,
    /// It is shown and recorded even if nobody has adopted it. Scopes and most slices are not, since they only
    /// group or repeat the others.
    pub is_listed: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ComposeService {
    pub project: String,
    pub service: String,
}

/// Whether the unit holds all the processes of one user who is logged in.
pub fn is_user_slice(unit: &str) -> bool {
    let uid = unit.strip_prefix("user-").and_then(|rest| rest.strip_suffix(".slice"));
    uid.is_some_and(|uid| uid.parse::<u32>().is_ok())
}

/// Returns the end of a message that names the workloads which may be meant by `given`, of whichever kind.
pub fn did_you_mean(given: &Owner, running: &[RunningWorkload]) -> Option<String> {
    let word = given.short_name().to_lowercase();
    let mut likely = Vec::new();
    for RunningWorkload { owner, .. } in running.iter().filter(|one| one.is_listed && one.owner != *given) {
        let name = owner.short_name().to_lowercase();
        let is_misspelt = |name| closest(&word, [name]).is_some();
        let distance = if name == word {
            0
        } else if is_misspelt(&*name) || (word.len() > 2 && name.contains(&word)) {
            1
        } else if word.len() > 3 && name.split(['-', '_', '@']).any(is_misspelt) {
            2
        } else {
            continue;
        };
        likely.push((distance, owner.kind != given.kind, owner.reference()));
    }
    likely.sort();
    let least = likely.first()?.0;
    let best = likely.iter().take_while(|(distance, ..)| *distance == least).take(MOST_SUGGESTIONS);
    Some(format!(
        "; did you mean {}?",
        best.map(|(.., reference)| &**reference).collect::<Vec<_>>().join(" or ")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::running;

    #[test]
    fn a_wrong_name_or_kind_gets_the_right_one() {
        let all =
            ["unit:postgresql@17-main", "unit:redis-server", "docker:shop-web-1", "podman:web", "unit:cron"]
                .map(running);
        for (given, meant) in [
            ("unit:postgres", Some("unit:postgresql@17-main.service")),
            ("unit:reids", Some("unit:redis-server.service")),
            ("unit:corn", Some("unit:cron.service")),
            ("docker:web", Some("podman:web")),
            ("docker:shop_web_1", Some("docker:shop-web-1")),
            ("podman:web", Some("docker:shop-web-1")),
            ("unit:nginx", None),
        ] {
            let expected = meant.map(|meant| format!("; did you mean {meant}?"));
            assert_eq!(did_you_mean(&running(given).owner, &all), expected, "{given}");
        }
    }
}
