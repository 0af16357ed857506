//! Parses the patterns of adoption rules, and checks a rule against the kinds of workload that it can match.

use super::{ADOPTED_KINDS, AdoptedKind, docker, podman, systemd, validated};
use crate::model::{AdoptionRule, COMPOSE_PREFIX, Invalid, OwnerKind, Pattern, PodKey, StoredRule, reject};

/// A plain cgroup is not among these, because no owner reports that one has come.
static LISTED_KINDS: [&AdoptedKind; 3] = [&systemd::KIND, &docker::KIND, &podman::KIND];
static ENGINES: [&AdoptedKind; 2] = [&docker::KIND, &podman::KIND];

pub fn takes_patterns(kind: &AdoptedKind) -> bool {
    LISTED_KINDS.iter().any(|listed| listed.owner == kind.owner)
}

pub fn engine_prefixes() -> [&'static str; 2] {
    ENGINES.map(|kind| kind.owner.prefix)
}

pub fn matches_containers(pattern: &Pattern) -> bool {
    pattern.prefix != systemd::KIND.owner.prefix
}

/// Parses text such as `unit:user-*.slice`. A unit's pattern without a type is one for services.
fn parse_pattern(text: &str) -> Result<Pattern, Invalid> {
    let (prefix, glob) = text.split_once(':').unwrap_or_default();
    let Some(kind) = kinds_of(prefix).first().copied() else {
        reject!("{text:?} is not one of unit:GLOB, docker:GLOB, podman:GLOB and compose:PROJECT");
    };
    if let Err(why) = glob::Pattern::new(glob) {
        reject!("{glob:?} is not a valid pattern: {}", why.msg);
    }
    let example = glob.replace(['*', '?', '[', ']', '!'], "x");
    let Ok(name) = (kind.parse_name)(&example) else {
        reject!(
            "{glob:?} cannot match the name of a {}",
            if prefix == COMPOSE_PREFIX { "Compose project" } else { kind.owner.noun }
        );
    };
    Ok(Pattern {
        prefix: prefix.to_owned(),
        glob: format!("{glob}{}", name.strip_prefix(&example).unwrap_or_default()),
    })
}

/// Gives a rule's patterns their normal form, and checks the rule and the pods that it would make.
pub fn validated_rule(mut rule: AdoptionRule) -> Result<AdoptionRule, Invalid> {
    rule.check()?;
    let title = rule.to_string();
    for pattern in rule.excluded.iter_mut().chain([&mut rule.pattern]) {
        *pattern = parse_pattern(&pattern.to_string()).map_err(|why| why.within(&title))?;
    }
    let key = PodKey::new(&rule.namespace, &rule.name)?;
    for kind in kinds_of(&rule.pattern.prefix) {
        let definition =
            StoredRule::new(rule.clone(), 1).definition(key.clone(), &kind.owner_named("example")?);
        validated(definition).map_err(|Invalid(why)| Invalid(why.replacen(&key.to_string(), &title, 1)))?;
    }
    Ok(rule)
}

/// The owners whose events may announce a match. systemd is always among them, since it reports that an engine has
/// come back, and the scope of each new container. For a Compose project, Docker is followed and Podman is not: that
/// would keep Podman's service running, and systemd's events are enough.
pub fn owners_to_follow(pattern: &Pattern) -> Vec<&'static OwnerKind> {
    let own = kinds_of(&pattern.prefix).first().map(|kind| &kind.owner);
    own.into_iter()
        .chain(crate::host::runtime::systemd::is_running().then_some(&systemd::KIND.owner))
        .collect()
}

fn kinds_of(prefix: &str) -> Vec<&'static AdoptedKind> {
    if prefix == COMPOSE_PREFIX {
        return ENGINES.to_vec();
    }
    ADOPTED_KINDS.iter().copied().filter(|kind| kind.owner.prefix == prefix && takes_patterns(kind)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::running;
    use crate::model::{ComposeService, RunningWorkload};

    #[test]
    fn a_pattern_matches_whole_names_of_its_own_kind() {
        let compose = Some(ComposeService { project: "shop".into(), service: "web".into() });
        let all = [
            running("unit:user-1000.slice"),
            running("unit:user-runtime-dir@1000"),
            running("docker:shop"),
            RunningWorkload { compose, ..running("podman:shop_web_1") },
        ];
        for (pattern, expected) in [
            ("unit:user-*.slice", "user-1000.slice"),
            ("unit:user-*", "user-runtime-dir@1000.service"),
            ("unit:user-[!0]???.slice", "user-1000.slice"),
            ("docker:sho*", "shop"),
            ("docker:hop*", ""),
            ("compose:shop", "shop_web_1"),
        ] {
            let pattern = parse_pattern(pattern).unwrap();
            assert_eq!(
                all.iter().filter(|one| pattern.matches(one)).map(|one| &*one.owner.name).collect::<String>(),
                expected
            );
        }
        for (bad, cause) in [
            ("user-*", "is not one of"),
            ("cgroup:/a/*", "is not one of"),
            ("unit:a[", "not a valid pattern"),
            ("docker:a *", "cannot match"),
        ] {
            assert!(parse_pattern(bad).unwrap_err().0.contains(cause), "{bad}");
        }
    }
}
