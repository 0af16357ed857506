//! Short ways for tests to write pods.
//!
//! A size is written `"CPU MEMORY"`. Each part is `request/limit`, or one value for both. `-` means that the
//! value is absent. In a change, `=` keeps the current value.

use proptest::test_runner::{Config, RngSeed};

use super::*;

pub const MI: u64 = 1 << 20;

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..Config::default() }
}

fn changes(size: &str) -> ResourceChanges {
    let mut changes = ResourceChanges::default();
    for (resource, text) in Resource::ALL.into_iter().zip(size.split(' ')) {
        let (request, limit) = text.split_once('/').unwrap_or((text, text));
        let change = |text| match text {
            "=" => Change::Keep,
            "-" => Change::Remove,
            _ => Change::Set(Quantity::parse(resource, text).unwrap().amount),
        };
        changes.requests[resource] = change(request);
        changes.limits[resource] = change(limit);
    }
    changes
}

pub fn change(container: &str, size: &str) -> SizingChange {
    SizingChange { containers: vec![(container.to_owned(), changes(size))], ..SizingChange::default() }
}

pub fn resources(size: &str) -> Resources {
    let changes = changes(size);
    let amounts = |changes: PerResource<Change>| {
        PerResource::from_fn(|resource| match changes[resource] {
            Change::Set(amount) => Some(amount),
            _ => None,
        })
    };
    Resources { requests: amounts(changes.requests), limits: amounts(changes.limits) }
}

pub fn key(name: &str) -> PodKey {
    PodKey::new("", name).unwrap()
}

/// Returns a pod with the containers `c0`, `c1` and so on.
pub fn definition(name: &str, sizes: &[&str]) -> PodDefinition {
    let container = |index| ContainerSpec {
        name: format!("c{index}"),
        command: vec!["sleep".into(), "infinity".into()],
        ..ContainerSpec::default()
    };
    PodDefinition {
        key: key(name),
        labels: Default::default(),
        annotations: Default::default(),
        spec: PodSpec { containers: (0..sizes.len()).map(container).collect(), ..PodSpec::default() },
        sizing: Sizing {
            pod: Resources::default(),
            containers: sizes.iter().map(|size| resources(size)).collect(),
        },
    }
}

pub fn probe(period_seconds: u32) -> ReadinessProbe {
    ReadinessProbe::new(ProbeTest::Tcp { host: String::new(), port: 80 }, [0, period_seconds, 0, 0, 0])
}

impl PodDefinition {
    pub fn annotated(mut self, key: &str, value: &str) -> Self {
        self.annotations.insert(format!("resizelet/{key}"), value.to_owned());
        self
    }

    pub fn flexible(self) -> Self {
        self.annotated("qos", "flexible")
    }
}

/// Returns a workload with a reference such as `unit:db`.
pub fn running(reference: &str) -> RunningWorkload {
    let owner = crate::host::workload::parse_owner(reference).unwrap();
    RunningWorkload { cgroup: format!("/{}", owner.name).into(), owner, compose: None, is_listed: true }
}
