//! The steps that an adoption rule calls for, carried out on a node.

use super::*;
use crate::host::workload::{Inventory, Names};
use crate::model::{AdoptionRule, Author, CEILING_ANNOTATION, Pattern};
use crate::node::rule_steps::{Planner, Step};
use crate::node::{Node, RequestOptions};
use crate::sim::owner::{adopting, limits};

struct Ruled {
    sim: Sim,
    planner: Planner,
}

fn rule(size: &str) -> AdoptionRule {
    AdoptionRule {
        namespace: "default".into(),
        name: "web".into(),
        pattern: Pattern::unchecked("unit:web-*.service"),
        excluded: vec![Pattern::unchecked("unit:web-0.service")],
        resources: resources(size),
        ..AdoptionRule::default()
    }
}

impl Ruled {
    /// Each unit starts with 500m and 2Gi.
    fn new(size: &str, units: &[&str]) -> Self {
        let mut ruled = Self { sim: Sim::new("cpu=4"), planner: Planner::default() };
        for unit in units {
            ruled.sim.host.owner.install(&format!("{unit}.service"), limits(500, 2048 * MI));
        }
        ruled.apply(rule(size));
        ruled
    }

    fn apply(&mut self, rule: AdoptionRule) {
        self.sim.request(|node, _| node.apply_rule(rule)).unwrap();
    }

    /// Takes the steps once a second, and returns the names of the pods.
    fn run(&mut self, seconds: u64) -> Vec<String> {
        let Self { sim, planner } = self;
        for _ in 0..seconds {
            let rules: Vec<_> = sim.node().catalog().rules.of_or_all("").cloned().collect();
            let pods: Vec<_> = sim.node().pods().cloned().collect();
            let running = sim.host.owner.list(Names::Cached).workloads;
            for step in planner.plan(&rules, &pods, &running, sim.now.steady) {
                match step {
                    Step::Adopt(matched) => sim.create(matched.definition),
                    Step::Update(matched) => {
                        let options = RequestOptions { author: Author::node("a rule"), ..Default::default() };
                        sim.request(|node, now| node.update(matched.definition, options, now)).unwrap();
                    }
                    Step::Release(uid) => {
                        let release = move |node: &mut Node, now| {
                            node.release_for_rule(uid, now);
                            Ok(())
                        };
                        sim.request(release).unwrap();
                    }
                }
            }
            sim.wait(1);
        }
        sim.node().pods().map(|pod| pod.key.name.clone()).collect()
    }

    fn cpu(&self, unit: &str) -> u64 {
        self.sim.file(&format!("{unit}.service"), CpuMax).parse::<u64>().unwrap() / 100
    }
}

#[test]
fn it_adopts_only_what_matches_and_has_no_pod() {
    let mut ruled = Ruled::new("1 1Gi", &["web-0", "web-1", "web-2", "db"]);
    ruled.sim.create(adopting("web-2", "2 -"));
    assert_eq!(ruled.run(3), ["web-1", "web-2"]);
    assert_eq!(["web-0", "web-1", "web-2", "db"].map(|unit| ruled.cpu(unit)), [500, 1000, 2000, 500]);
}

#[test]
fn a_workload_that_restarts_keeps_its_pod_and_one_that_is_gone_gives_its_room_back() {
    let mut ruled = Ruled::new("1 1Gi", &["web-1"]);
    ruled.run(1);
    let uid = ruled.sim.pod("web-1").uid;
    for _ in 0..3 {
        ruled.sim.host.owner.stop("web-1.service");
        ruled.run(8);
        ruled.sim.host.owner.start("web-1.service");
        ruled.run(3);
    }
    assert_eq!(ruled.sim.pod("web-1").uid, uid);

    ruled.sim.host.owner.stop("web-1.service");
    assert_eq!((ruled.run(15).len(), ruled.sim.node().charged().cpu), (0, 0));
    ruled.sim.host.owner.start("web-1.service");
    assert_eq!(ruled.cpu("web-1"), 500);
}

#[test]
fn a_size_that_was_given_by_hand_comes_back_until_the_rule_changes() {
    let mut ruled = Ruled::new("1 1Gi", &["web-1"]);
    ruled.run(1);
    ruled.sim.resize("web-1", "3 =");
    ruled.sim.host.owner.stop("web-1.service");
    assert_eq!(ruled.run(15).len(), 0);
    ruled.sim.restart(policy("cpu=4"));
    ruled.sim.host.owner.start("web-1.service");
    ruled.run(1);
    assert_eq!(ruled.cpu("web-1"), 3000);

    ruled.apply(rule("2 1Gi"));
    ruled.run(1);
    assert_eq!(ruled.cpu("web-1"), 2000);
}

#[test]
fn a_workload_that_a_changed_rule_leaves_out_gets_its_own_limits_back() {
    let mut ruled = Ruled::new("1 1Gi", &["web-1", "web-2"]);
    ruled.run(1);
    ruled.apply(AdoptionRule { excluded: vec![Pattern::unchecked("unit:web-2.service")], ..rule("1 1Gi") });
    assert_eq!((ruled.run(3), ruled.cpu("web-2")), (vec!["web-1".to_owned()], 500));
}

#[test]
fn a_change_of_a_rule_without_limits_leaves_a_pod_its_ceiling() {
    let mut ruled = Ruled::new("- -", &["web-1"]);
    let with_ceiling = [(CEILING_ANNOTATION.to_owned(), "4Gi".to_owned())].into();
    ruled.run(1);
    ruled.apply(AdoptionRule { annotations: with_ceiling, ..rule("- -") });
    ruled.run(1);
    ruled.sim.resize("web-1", "= 100Mi");
    ruled.apply(AdoptionRule { excluded: Vec::new(), ..rule("- -") });
    ruled.run(1);
    assert_eq!(
        (ruled.sim.pod("web-1").ceiling(), ruled.sim.file("web-1.service", MemoryMax)),
        (Some(4096 * MI), mi(100))
    );
}
