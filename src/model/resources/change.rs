//! A resize request, which says for each value whether to keep, set or remove it.

use crate::model::{Invalid, Level, PerLevel, PerResource, PodSpec, Resource, Resources, Sizing, reject};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Change {
    #[default]
    Keep,
    Set(u64),
    Remove,
}

impl Change {
    pub fn applied_to(self, present: Option<u64>) -> Option<u64> {
        match self {
            Self::Keep => present,
            Self::Set(amount) => Some(amount),
            Self::Remove => None,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ResourceChanges {
    pub requests: PerResource<Change>,
    pub limits: PerResource<Change>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SizingChange {
    pub pod: ResourceChanges,
    /// Each entry has the container's name. An empty name means the only app container.
    pub containers: Vec<(String, ResourceChanges)>,
}

impl SizingChange {
    /// Returns a change that names only the values in which `to` differs from `from`.
    pub fn between(spec: &PodSpec, from: &Sizing, to: &Sizing) -> Self {
        let mut changes = PerLevel {
            pod: ResourceChanges::default(),
            containers: vec![ResourceChanges::default(); spec.containers.len()],
        };
        for Difference { level, resource, bound, to, .. } in from.differences(to) {
            let list = if bound == Bound::Request {
                &mut changes[level].requests
            } else {
                &mut changes[level].limits
            };
            list[resource] = to.map_or(Change::Remove, Change::Set);
        }
        let names = spec.containers.iter().map(|container| container.name.clone());
        Self { pod: changes.pod, containers: names.zip(changes.containers).collect() }
    }

    pub fn is_empty(&self) -> bool {
        let mut all = self.containers.iter().map(|(_, changes)| changes).chain([&self.pod]);
        all.all(|changes| *changes == ResourceChanges::default())
    }

    /// A container that the pod lacks is left out.
    pub fn by_level(&self, spec: &PodSpec) -> PerLevel<ResourceChanges> {
        let mut containers = vec![ResourceChanges::default(); spec.containers.len()];
        for (name, changes) in &self.containers {
            if let Ok(index) = spec.find_container(name) {
                containers[index] = *changes;
            }
        }
        PerLevel { pod: self.pod, containers }
    }

    pub fn applied_to(&self, spec: &PodSpec, present: &Sizing) -> Result<Sizing, Invalid> {
        let mut changes = Vec::new();
        for (name, change) in &self.containers {
            let level = Level::Container(spec.find_container(name)?);
            if changes.iter().any(|&(seen, _)| seen == level) {
                reject!("{} is named twice", spec.describe(level));
            }
            changes.push((level, change));
        }
        // The pod comes last, because its default depends on the containers.
        changes.push((Level::Pod, &self.pod));

        let mut sizing = present.clone();
        for (level, change) in changes {
            for resource in Resource::ALL {
                change.apply(&mut sizing[level], resource);
                // Only a new limit gives the request a default, so a request that was removed stays removed.
                let gains_limit =
                    present[level].limits[resource].is_none() && sizing[level].limits[resource].is_some();
                if !gains_limit || change.requests[resource] != Change::Keep {
                    continue;
                }
                if level == Level::Pod {
                    sizing.pod.requests[resource] = sizing.pod_request_or_default(spec, resource);
                } else if sizing[level].requests[resource].is_none() {
                    sizing[level].requests[resource] = sizing[level].limits[resource];
                }
            }
        }
        self.add_new_pod_defaults(spec, present, &mut sizing);
        Ok(sizing)
    }

    /// Adds the pod-level defaults that apply only since this change. So a value that was removed stays removed.
    fn add_new_pod_defaults(&self, spec: &PodSpec, present: &Sizing, sizing: &mut Sizing) {
        for resource in Resource::ALL {
            if self.pod.requests[resource] == Change::Keep
                && present.pod_request_or_default(spec, resource).is_none()
            {
                sizing.pod.requests[resource] = sizing.pod_request_or_default(spec, resource);
            }
            if self.pod.limits[resource] == Change::Keep
                && present.pod_limit_or_default(spec, resource).is_none()
            {
                sizing.pod.limits[resource] = sizing.pod_limit_or_default(spec, resource);
            }
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bound {
    Request,
    Limit,
}

impl Bound {
    fn of(self, resources: &Resources, resource: Resource) -> Option<u64> {
        match self {
            Self::Request => resources.requests[resource],
            Self::Limit => resources.limits[resource],
        }
    }
}

impl std::fmt::Display for Bound {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::Request { "request" } else { "limit" })
    }
}

/// A request or a limit that differs between two sizings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Difference {
    pub level: Level,
    pub resource: Resource,
    pub bound: Bound,
    pub from: Option<u64>,
    pub to: Option<u64>,
}

impl Difference {
    /// Returns a text such as `cpu 500m -> 2, memory limit 1Gi -> none`. A request and a limit with the same old and
    /// new values are shown once. `containers` has the names of all the pod's containers.
    pub fn describe_all(all: &[Self], containers: &[&str]) -> String {
        let same_except_bound = |a: &Self, b: &Self| Self { bound: a.bound, ..*b } == *a;
        let each = all.chunk_by(same_except_bound).filter_map(|group| {
            let &Self { level, resource, bound, from, to } = group.first()?;
            let bound = match bound {
                _ if group.len() > 1 => "",
                Bound::Request => " request",
                Bound::Limit => " limit",
            };
            let note = if to == Some(0) && bound != " request" { " (no limit)" } else { "" };
            let [from, to] = [from, to].map(|amount| {
                amount.map_or("none".to_owned(), |amount| resource.quantity(amount).to_string())
            });
            let owner = match level {
                Level::Pod => "pod-level ".to_owned(),
                Level::Container(index) if containers.len() > 1 => format!("{} ", containers.get(index)?),
                Level::Container(_) => String::new(),
            };
            Some(format!("{owner}{resource}{bound} {from} -> {to}{note}"))
        });
        each.collect::<Vec<_>>().join(", ")
    }
}

impl Sizing {
    /// `other` must have the same containers.
    pub fn differences(&self, other: &Self) -> impl Iterator<Item = Difference> {
        let mut differences = Vec::new();
        for level in self.levels() {
            for resource in Resource::ALL {
                for bound in [Bound::Request, Bound::Limit] {
                    let from = bound.of(&self[level], resource);
                    let to = bound.of(&other[level], resource);
                    if from != to {
                        differences.push(Difference { level, resource, bound, from, to });
                    }
                }
            }
        }
        differences.into_iter()
    }
}

impl ResourceChanges {
    fn apply(&self, resources: &mut Resources, resource: Resource) {
        resources.requests[resource] = self.requests[resource].applied_to(resources.requests[resource]);
        resources.limits[resource] = self.limits[resource].applied_to(resources.limits[resource]);
    }
}

#[cfg(test)]
mod tests {
    use crate::model::fixtures::{change, definition, resources};

    #[test]
    fn what_is_not_named_is_kept() {
        for (before, asked, after) in [
            ("1/2 1Gi/2Gi", "=/3 =", "1/3 1Gi/2Gi"),
            ("1/2 1Gi/2Gi", "= =/-", "1/2 1Gi/-"),
            ("1/2 1Gi/2Gi", "0/= =", "0/2 1Gi/2Gi"),
            ("- -", "=/2 =", "2 -"),
            ("-/2 -", "=/3 =", "-/3 -"),
        ] {
            let pod = definition("p", &[before]);
            let sizing = change("", asked).applied_to(&pod.spec, &pod.sizing).unwrap();
            assert_eq!(sizing.containers, [resources(after)], "{before} with {asked}");
        }
    }

    #[test]
    fn a_container_must_be_identified() {
        let pod = definition("p", &["1 -", "1 -"]);
        let refusal = |name| change(name, "2 =").applied_to(&pod.spec, &pod.sizing).unwrap_err().0;
        assert_eq!(refusal(""), "it has several containers, so name one (resizectl takes -c): c0, c1");
        assert_eq!(refusal("db"), "it has no container \"db\", only: c0, c1");
    }
}
