//! What the keeper spends on a workload, and what it gives to one.

use crate::harness::*;

#[test]
fn endless_output_costs_the_keeper_less_than_the_pods_own_limit() {
    let node = Node::start();
    let cpu_micros = |cgroup: &Cgroup| cgroup.stat("cpu.stat", "usage_usec");
    // This pod shows how much CPU time a limit of 50m allows, however slow the machine is.
    let busy = node.run("busy --cpu 50m -- sh -c 'while :; do :; done'").cgroup();
    node.ok("run blocks --cpu 50m -- sh -c 'exec yes $(printf %0100d 0)'");
    node.ok("run lines --cpu 50m -- sh -c 'while :; do echo line; done'");
    for name in ["blocks", "lines"] {
        eventually("it prints", || !node.ok(&format!("logs {name} --tail 1")).is_empty());
    }

    let keeper = node.root.child("keeper");
    let (busy_before, keeper_before) = (cpu_micros(&busy), cpu_micros(&keeper));
    eventually("the busy pod has had 300 ms", || cpu_micros(&busy) - busy_before >= 300_000);
    let spent = cpu_micros(&keeper) - keeper_before;
    let allowed = cpu_micros(&busy) - busy_before;
    assert!(spent < allowed, "the keeper spent {spent} µs, and the busy pod {allowed} µs");

    let counted = node.ok("run count --cpu 200m --attach -- seq 30000");
    assert!(counted.lines().map(|line| line.parse::<u32>().unwrap()).eq(1..=30_000));
}

#[test]
fn a_command_of_another_user_gets_that_users_variables() {
    let node = Node::start();
    let socket = node.file("socket");
    let ctl = Ctl(format!(
        "cd / && HOME=/root USER=root LOGNAME=root XDG_RUNTIME_DIR=/run/user/0 KEPT=yes \
         RESIZELET_SOCKET={} exec resizectl",
        socket.display()
    ));
    let variables = |flags: &str| {
        let print = "echo $HOME,$USER,$LOGNAME,$XDG_RUNTIME_DIR,$KEPT";
        ctl.ok(&format!("run job --attach --rm {flags} -- sh -c '{print}'")).trim().to_owned()
    };
    let home = shell("getent passwd nobody | cut -d: -f6");
    assert_eq!(variables("--user nobody"), format!("{home},nobody,nobody,,yes"));
    assert_eq!(variables("--user nobody --env HOME=/srv"), "/srv,nobody,nobody,,yes");
    assert_eq!(variables("--user 54321"), "/,,,,yes");
    assert_eq!(variables(""), "/root,root,root,/run/user/0,yes");
}
