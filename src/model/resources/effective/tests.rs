use super::LimitFile::{CpuMax, Cpuset, MemoryHigh, MemoryMax};
use super::*;
use crate::model::fixtures::{MI, definition};
use crate::model::{Creation, Credentials, QosClass, Uid};

fn limit(cgroup: &str, file: LimitFile, amount: u64) -> CgroupLimit {
    CgroupLimit { cgroup: cgroup.into(), file, amount }
}

fn leaf(limits: Vec<CgroupLimit>) -> Subtree {
    Subtree { limits, has_other_processes: true, children: Vec::new() }
}

fn with_children(children: Vec<Subtree>) -> LimitChain {
    LimitChain { own: Subtree { children, ..Subtree::default() }, ..LimitChain::default() }
}

fn effective(size: &str, chain: &LimitChain) -> Effective {
    let creation =
        Creation { creator: Credentials { uid: 0, gid: 0 }, request_id: None, at: Default::default() };
    let pod = Pod::new(Uid::nil(), definition("p", &[size]), QosClass::Burstable, creation, "boot".into());
    pod.effective_limits(&pod.status.actuated, 0, chain)
}

fn texts(effective: &Effective) -> Vec<String> {
    effective.tighter.iter().map(ToString::to_string).collect()
}

#[test]
fn the_lowest_limit_of_the_chain_counts_and_each_tighter_one_is_named() {
    let chain = LimitChain {
        above: vec![
            limit("/a", MemoryMax, 200 * MI),
            limit("/a", CpuMax, 2000),
            limit("/a/b", MemoryHigh, 80 * MI),
            limit("/a/b", MemoryMax, 300 * MI),
        ],
        own: leaf(vec![limit("/a/b/c", Cpuset, 1000)]),
    };
    let found = effective("2 300Mi", &chain);
    assert_eq!(found.limits, PerResource { cpu: Some(1000), memory: Some(80 * MI) });
    assert_eq!(
        texts(&found),
        [
            "it is confined to 1 cpu by cpuset.cpus of /a/b/c, its own cgroup",
            "it is stalled at 80Mi memory by memory.high of /a/b, a cgroup above it",
            "it is killed at 200Mi memory by memory.max of /a, a cgroup above it",
        ]
    );
    assert_eq!(effective("1 80Mi", &chain).tighter, []);
}

#[test]
fn the_kernels_rounding_makes_no_limit_tighter() {
    let rounded = 100_000_000 / 4096 * 4096;
    let chain = LimitChain {
        above: vec![limit("/a", MemoryMax, rounded)],
        ..with_children(vec![leaf(vec![limit("/a/b/c", MemoryMax, rounded)])])
    };
    let found = effective("1 100M", &chain);
    assert_eq!((found.limits.memory, texts(&found)), (Some(100_000_000), vec![]));
}

#[test]
fn children_bound_the_whole_only_if_they_hold_all_its_processes() {
    let limited = |name, mebibytes| leaf(vec![limit(name, MemoryMax, mebibytes * MI)]);
    let nested = Subtree { children: vec![limited("/c/x/y", 50)], ..Subtree::default() };
    let mut beside_others = with_children(vec![limited("/c/x", 80)]);
    beside_others.own.has_other_processes = true;
    for (chain, mebibytes, named) in [
        (with_children(vec![limited("/c/x", 80)]), 80, 1),
        (with_children(vec![nested, limited("/c/z", 80)]), 130, 2),
        (with_children(vec![limited("/c/x", 80), leaf(Vec::new())]), 300, 1),
        (beside_others, 300, 1),
        (with_children(vec![limited("/c/x", 20); 20]), 300, MAX_NAMED_BELOW),
    ] {
        let found = effective("1 300Mi", &chain);
        assert_eq!((found.limits.memory, found.tighter.len()), (Some(mebibytes * MI), named), "{chain:?}");
    }
}

#[test]
fn the_size_of_the_node_is_named_only_to_a_container_that_was_promised_more() {
    let chain = LimitChain { above: vec![limit("/root", MemoryMax, 200 * MI)], ..LimitChain::default() };
    for (size, named) in [("- -", 0), ("- 100Mi/-", 0), ("- 300Mi/-", 1), ("- 100Mi/300Mi", 1)] {
        assert_eq!(effective(size, &chain).tighter.len(), named, "{size}");
    }
}
