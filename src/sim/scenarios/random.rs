//! Seeded runs of arbitrary requests and faults. `Sim::settle` checks that nothing is ever killed.

use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::model::fixtures::seeded;
use crate::model::{ContainerState, ResizePolicy, Resource, RestartPolicy, Role, Value};
use crate::node::NodePolicy;

const NAMES: [&str; 3] = ["a", "b", "c"];
const SIZES: [&str; 9] =
    ["1 =", "2 =", "3/- =", "9 =", "= 100Mi", "= 400Mi", "= 100Mi/900Mi", "500m 200Mi", "- -"];

#[derive(Debug, Clone)]
enum Step {
    Create { first: Role, policy: RestartPolicy, restarts_on: Option<Resource> },
    Resize(usize, &'static str),
    Cancel,
    Delete,
    Exit(usize, i32),
    Use(usize, u64),
    Stall(bool),
    FailWrite(usize),
    Restart,
    Reboot,
    Wait(u64),
}

fn step() -> impl Strategy<Value = Step> {
    let roles = select(&[Role::App, Role::Init, Role::Sidecar][..]);
    let policies = select(&[RestartPolicy::Always, RestartPolicy::OnFailure, RestartPolicy::Never][..]);
    let resources = proptest::option::of(select(&Resource::ALL[..]));
    prop_oneof![
        4 => (roles, policies, resources).prop_map(|(first, policy, restarts_on)| Step::Create { first, policy, restarts_on }),
        10 => (0..2_usize, select(&SIZES[..])).prop_map(|(container, size)| Step::Resize(container, size)),
        2 => (0..2_usize, 0..2).prop_map(|(container, code)| Step::Exit(container, code)),
        4 => (0..2_usize, 0..500_u64).prop_map(|(container, mebibytes)| Step::Use(container, mebibytes)),
        2 => any::<bool>().prop_map(Step::Stall),
        1 => (0..4_usize).prop_map(Step::FailWrite),
        2 => (1..40_u64).prop_map(Step::Wait),
        3 => select(vec![Step::Cancel, Step::Delete, Step::Restart, Step::Reboot]),
    ]
}

/// A request that the node refuses is a step like any other.
fn take(sim: &mut Sim, name: &'static str, step: Step) {
    let running = |sim: &Sim, container: usize| {
        sim.node.find(&key(name)).is_ok_and(|pod| pod.containers[container].is_running())
    };
    match step {
        Step::Create { first, policy, restarts_on } => {
            let mut pod = definition(name, &["500m 300Mi"; 2]).flexible();
            (pod.spec.containers[0].role, pod.spec.restart_policy) = (first, policy);
            restarts_on.into_iter().for_each(|resource| {
                pod.spec.containers[1].resize_policy[resource] = ResizePolicy::RestartContainer
            });
            drop(sim.try_create(pod));
        }
        Step::Resize(container, size) => drop(sim.try_resize(&format!("{name}/c{container}"), size)),
        Step::Cancel => drop(sim.node.cancel(&key(name), Default::default(), sim.now)),
        Step::Delete => drop(sim.node.delete(&key(name), None, Default::default(), sim.now)),
        Step::Exit(container, code) if running(sim, container) => sim.exit(name, container, code),
        Step::Use(container, mebibytes) if running(sim, container) => {
            // No more than the limits in force would let it take, whatever its neighbour has.
            let mut kernel = sim.kernel.state();
            let cgroup = format!("{name}/c{container}");
            let room = [&cgroup, name]
                .map(|cgroup| kernel.cgroup(cgroup).values[MemoryMax].number().unwrap_or(u64::MAX));
            let neighbour = kernel.cgroup(&format!("{name}/c{}", 1 - container)).anonymous;
            kernel.cgroup(&cgroup).anonymous =
                (mebibytes * MI).min(room[0]).min(room[1].saturating_sub(neighbour));
        }
        Step::Exit(..) | Step::Use(..) => {}
        Step::Stall(stall) => sim.stalled = stall.then_some(name),
        Step::FailWrite(after) => sim.kernel.state().writes_until_failure = Some(after),
        Step::Restart => sim.restart(*sim.node.policy()),
        Step::Reboot => sim.reboot(),
        Step::Wait(seconds) => sim.wait(seconds),
    }
    sim.settle();
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, ..seeded() })]

    #[test]
    fn the_node_never_overcommits_and_settles_once_faults_stop(
        throttles in any::<bool>(),
        steps in prop::collection::vec((select(&NAMES[..]), step()), 1..80),
    ) {
        let policy = NodePolicy { throttling_factor: "0.8".parse().ok().filter(|_| throttles), tiered_reservation: throttles, ..policy("cpu=5,memory=2Gi") };
        let mut sim = Sim::with_policy(policy);
        for (name, step) in steps {
            take(&mut sim, name, step);
            prop_assert!(Resource::ALL.iter().all(|&resource| sim.node.charged()[resource] <= policy.allocatable[resource]));
        }

        sim.stalled = None;
        sim.kernel.state().writes_until_failure = None;
        for name in NAMES {
            (0..2).for_each(|container| sim.kernel.state().cgroup(&format!("{name}/c{container}")).anonymous = 0);
        }
        sim.settle();
        sim.wait(310);
        for name in NAMES {
            if sim.node.find(&key(name)).is_ok_and(|pod| pod.awaited_init().is_some()) {
                take(&mut sim, name, Step::Exit(0, 0));
            }
        }
        sim.wait(310);
        for pod in sim.node.pods().filter(|pod| pod.finished_at.is_none()) {
            prop_assert!(!pod.is_ending() && pod.in_progress.is_none() && pod.actuated == pod.allocated, "{:?}", pod.in_progress);
            let due = &pod.containers[..=pod.awaited_init().unwrap_or(1)];
            prop_assert!(due.iter().all(|status| status.state != ContainerState::Waiting), "{due:?}");
            prop_assert_eq!(pod.charged, pod.allocated.requests(&pod.spec));
            let limit = pod.allocated.containers[1].limits.memory.map_or(Value::Max, Value::Number);
            prop_assert_eq!(sim.file(&format!("{}/c1", pod.key.name), MemoryMax), limit.to_string());
            let wanted = pod.desired.requests(&pod.spec);
            let is_short = |&resource: &Resource| sim.node.charged()[resource] - pod.charged[resource] + wanted[resource] > policy.allocatable[resource];
            prop_assert_eq!(pod.pending.is_some(), Resource::ALL.iter().any(is_short));
            prop_assert_eq!(pod.pending.is_none(), pod.desired == pod.allocated);
        }
        sim.kernel.take_writes();
        sim.wait(60);
        prop_assert_eq!(sim.kernel.take_writes(), [""; 0]);
    }
}
