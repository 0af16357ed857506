//! LimitRanges and ResourceQuotas.

use std::time::Duration;

use super::*;
use crate::formats::manifest::{self, Object};
use crate::node::{RequestOptions, ResizeOptions};

fn with_rule(kind: &str, spec: &str) -> Sim {
    let mut sim = Sim::new("");
    add_rule(&mut sim, kind, spec);
    sim
}

pub(super) fn add_rule(sim: &mut Sim, kind: &str, spec: &str) {
    let yaml = format!("apiVersion: v1\nkind: {kind}\nmetadata: {{name: rule}}\nspec: {spec}");
    match manifest::read(yaml.as_bytes(), Default::default()).unwrap().remove(0).object {
        Object::LimitRange(range) => sim.request(move |node, _| node.apply_limit_range(*range)).unwrap(),
        Object::Quota(quota) => sim.request(move |node, _| node.apply_quota(&quota)).unwrap(),
        other => panic!("{other:?}"),
    };
    sim.restart(*sim.node().policy());
}

#[test]
fn upstream_18_a_resize_within_a_quota_or_a_limit_range_is_applied_and_one_outside_rejected() {
    let quota = ("ResourceQuota", "{hard: {cpu: 800m, memory: 800Mi}}");
    let range = (
        "LimitRange",
        "{limits: [{type: Container, min: {cpu: 50m, memory: 50Mi}, max: {cpu: 500m, memory: 500Mi}}]}",
    );
    let over_quota = [
        ("600m =", "requests.cpu is limited to 800m, other pods count for 300m, and this one would for 600m"),
        (
            "= 750Mi",
            "requests.memory is limited to 800Mi, other pods count for 300Mi, and this one would for 750Mi",
        ),
    ];
    let out_of_range = [
        ("600m =", "the cpu limit is 600m, and the LimitRange \"rule\" has a max of 500m"),
        ("= 10Mi", "the memory request is 10Mi, and the LimitRange \"rule\" has a min of 50Mi"),
    ];
    for ((kind, spec), breaches) in [(quota, over_quota), (range, out_of_range)] {
        let mut sim = with_rule(kind, spec);
        ["a", "b"].into_iter().for_each(|name| sim.create(definition(name, &["300m 300Mi"])));
        for (size, cause) in breaches {
            assert_refused(sim.try_resize("a", size), cause);
            assert_eq!(
                (sim.pod("a").intent.generation, cpus(&sim, ["a"]), sim.file("a/c0", MemoryMax)),
                (1, [300], mi(300))
            );
        }
        assert_eq!(sim.resize("a", "350m 350Mi"), Applied);
        assert_eq!((cpus(&sim, ["a"]), sim.file("a/c0", MemoryMax)), ([350], mi(350)));
        assert_refused(sim.try_create(definition("c", &["600m 100Mi"])), kind);
    }
}

#[test]
fn a_limit_range_fills_in_defaults_and_bounds_ratios_and_totals() {
    let mut sim = with_rule(
        "LimitRange",
        "{limits: [{type: Container, default: {cpu: 1}, defaultRequest: {cpu: 500m}, maxLimitRequestRatio: {cpu: 2.5}},
          {type: Pod, max: {cpu: 3}}]}",
    );
    sim.create(definition("p", &["- -", "-/2 -"]));
    assert_eq!(sim.pod("p").intent.desired.containers, [resources("500m/1 -"), resources("2 -")]);
    assert_refused(sim.try_resize("p/c0", "300m/= ="), "the cpu limit is 1 and the request 300m");
    assert_refused(sim.try_resize("p/c1", "=/2100m ="), "the pod as a whole: the cpu limit is 3100m");

    sim.resize("p/c0", "400m/800m =");
    sim.try_apply(definition("p", &["- -", "-/2 -"])).unwrap();
    assert_eq!(cpus(&sim, ["p"]), [800]);
}

#[test]
fn a_quota_counts_the_greatest_of_desired_allocated_and_actual() {
    let mut sim = Sim::new("cpu=4");
    add_rule(&mut sim, "ResourceQuota", "{hard: {requests.cpu: 6, limits.memory: 2Gi, pods: 3}}");
    ["a", "b"].into_iter().for_each(|name| sim.create(definition(name, &["2 1Gi"])));
    assert!(is_deferred(&sim.resize("a", "4 =")));
    assert_refused(sim.try_resize("b", "3 ="), "other pods count for 4,");
    sim.cancel("a");

    sim.kernel.state().cgroup("a/c0").anonymous = 900 * MI;
    holds(sim.resize("a", "= 512Mi"));
    assert_refused(sim.try_resize("b", "= 1536Mi"), "other pods count for 1Gi,");
    sim.kernel.state().cgroup("a/c0").anonymous = 0;
    sim.wait(10);
    assert_eq!(sim.resize("b", "= 1536Mi"), Applied);
    assert_refused(sim.try_create(definition("c", &["0/- -"])), "each container must state it");
}

#[test]
fn pods_that_are_older_than_a_rule_run_on_and_may_shrink() {
    let mut sim = node_with("", &[("a", 0, "4 1Gi")]);
    add_rule(&mut sim, "ResourceQuota", "{hard: {cpu: 1, pods: 1}}");
    add_rule(&mut sim, "LimitRange", "{limits: [{type: Container, max: {memory: 512Mi}}]}");
    assert_eq!(sim.resize("a", "3 ="), Applied);
    assert_refused(sim.try_resize("a", "4 ="), "ResourceQuota");
    assert_refused(sim.try_create(flexible("b", "0/- -")), "pods is limited to 1");
}

#[test]
fn loans_boosts_and_waking_keep_within_a_full_quota() {
    let mut sim = with_rule("ResourceQuota", "{hard: {cpu: 4}}");
    sim.create(flexible("a", "1 1Gi"));
    sim.create(flexible("b", "3 1Gi").annotated("startup-boost", "2x"));
    assert!(sim.messages(EventReason::BoostSkipped)[0].contains("ResourceQuota"));

    let loan =
        ResizeOptions { lasts: Some(Duration::from_secs(9)), lender: Some(key("b")), ..Default::default() };
    assert_eq!(sim.resize_on("a", "2 =", loan), Ok(Applied));
    sim.wait(10);
    assert_eq!(cpus(&sim, ["a", "b"]), [1000, 3000]);

    sim.request(move |node, now| node.park(&key("b"), &[None], RequestOptions::default(), now)).unwrap();
    sim.settle();
    assert_eq!(sim.resize("a", "2 ="), Applied);
    assert_refused(
        sim.request(move |node, now| node.wake(&key("b"), RequestOptions::default(), now)),
        "ResourceQuota",
    );
}
