//! Memory decreases on a machine that has swap, or charges huge pages.

use std::process::Stdio;

use nix::sys::signal::{SIGKILL, SIGUSR1};

use super::Machine;
use crate::harness::*;

/// Runs a script when it is dropped, so that a failed test leaves the machine as it was.
struct Cleanup(String);

impl Drop for Cleanup {
    fn drop(&mut self) {
        shell(&self.0);
    }
}

#[test]
fn huge_pages_are_named_and_not_taken_for_cache() {
    let _machine = Machine::take();
    let options = shell("findmnt --noheadings --output OPTIONS /sys/fs/cgroup");
    let set_up = |options: &str, pages: u32| {
        format!(
            "mount --options-mode ignore -o remount,{options} /sys/fs/cgroup; echo {pages} >/proc/sys/vm/nr_hugepages"
        )
    };
    let _cleanup = Cleanup(set_up(&options, 0));
    shell(&set_up(&format!("{options},memory_hugetlb_accounting"), 20));
    let node = Node::start();
    let db = node.run("db --memory 256Mi -- workload huge-pages 40");
    eventually("it has its pages", || node.ok("logs db").contains("ready"));
    // With 42Mi the usage is under the limit, and only the margin is missing.
    for limit in ["16Mi", "42Mi"] {
        assert_mentions(&node.exits(5, &format!("resize db --memory {limit}")), &["40Mi huge pages"]);
    }
    node.ok("resize db --memory 48Mi --wait 2m");
    assert!(is_alive(db.pid()));
}

#[test]
fn a_trial_swaps_no_unit_out_and_outlasts_a_change_through_systemd() {
    let swap = tempfile::NamedTempFile::new().unwrap();
    let _machine = Machine::take();
    shell(&format!("fallocate --length 256M {0}; mkswap --quiet {0}; swapon {0}", swap.path().display()));
    let _cleanup =
        Cleanup("systemctl stop test-swap; rm -rf /run/systemd/system.control/test-swap.service.d".into());
    shell(
        "systemd-run --quiet --unit test-swap -p MemoryMax=256M -p MemorySwapMax=200M $(command -v workload) leap 80",
    );
    let unit = Cgroup("/sys/fs/cgroup/system.slice/test-swap.service".into());
    let mut node = Node::start();
    node.ok("adopt db --unit test-swap --cpu 1 --memory 256Mi");
    let start_resize = |node: &Node, flags: &str| {
        node.command(&format!("resize db {flags}"))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap()
    };
    let settings = || ["memory.high", "memory.swap.max"].map(|file| unit.read(file));
    let (own, on_trial) = (settings(), [(32 * MI).to_string(), "0".to_owned()]);
    let pid = unit.pids()[0];
    eventually("it listens for the signal", || {
        procfs::process::Process::new(pid).unwrap().status().unwrap().sigcgt & (1 << (SIGUSR1 as u64 - 1))
            != 0
    });
    let mut decrease = start_resize(&node, "--memory 32Mi --trial 1h");
    eventually("the trial has begun", || unit.read("memory.high") != "max");

    // With the daemon gone, the workload runs into the trial's limit and stays there.
    node.daemon.stop(SIGKILL);
    decrease.wait().unwrap();
    signal(pid, SIGUSR1);
    eventually("the kernel has reclaimed", || unit.stat("memory.events", "high") > 2);
    assert_eq!(unit.read("memory.swap.current"), "0");
    shell("resizelet undo-trials");
    assert_eq!(settings(), own);
    unit.wait_for_memory("anon", 80);

    signal(pid, SIGUSR1);
    node.start_again();
    eventually("the trial has begun again", || settings() == on_trial);
    let mut cpu = start_resize(&node, "--cpu 2");
    eventually("the CPU is resized", || unit.read("cpu.max") == "200000 100000");
    // systemd answers only after it has rewritten all the files.
    shell("systemctl is-active test-swap");
    eventually("the trial goes on", || settings() == on_trial);
    node.ok("cancel db");
    cpu.wait().unwrap();
    assert_eq!(settings(), own);

    let mut both = start_resize(&node, "--cpu 1 --memory 32Mi --trial 1h");
    eventually("the CPU is resized beside the trial", || unit.read("cpu.max") == "100000 100000");
    shell("systemctl is-active test-swap");
    eventually("that trial has no swap either", || settings() == on_trial);
    node.ok("cancel db");
    both.wait().unwrap();
}

#[test]
fn a_unit_that_lives_by_swapping_outlasts_a_decrease_of_its_slice() {
    let swap = tempfile::NamedTempFile::new().unwrap();
    let _machine = Machine::take();
    shell(&format!("fallocate --length 256M {0}; mkswap --quiet {0}; swapon {0}", swap.path().display()));
    let _cleanup =
        Cleanup("systemctl stop swapping.slice; rm -rf /run/systemd/system.control/swapping.*".into());
    shell(
        "systemd-run --quiet --collect --unit swaps --slice swapping -p MemoryMax=16M $(command -v workload) swing 24 10 0",
    );
    let unit = Cgroup("/sys/fs/cgroup/swapping.slice/swaps.service".into());
    eventually("it swaps", || unit.read("memory.swap.current") != "0");
    let (node, pids) = (Node::start(), unit.pids());
    // Whether the decrease is applied or held does not matter here.
    node.output("adopt slice --unit swapping.slice --memory 100Mi", "");
    assert_eq!((node.pod("slice").phase(), unit.pids()), ("Running", pids));
}
