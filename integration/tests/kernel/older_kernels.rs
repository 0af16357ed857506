//! The paths for a kernel that lacks `memory.reclaim`, `memory.peak` or pressure files. The kernel is the
//! machine's own, with those files hidden.

use nix::sys::signal::SIGUSR1;

use crate::harness::*;

const NEWER_FILES: [&str; 5] =
    ["memory.reclaim", "memory.peak", "memory.pressure", "io.pressure", "cpu.pressure"];
const WRITE_DATA: &str = "dd if=/dev/zero of=data bs=1M count=100 conv=fsync";

#[test]
fn without_memory_reclaim_cache_does_not_stand_in_the_way() {
    with_own_mounts(|mounts| {
        let node = Node::start();
        for (name, then, flags) in
            [("clean", "sleep infinity", "--trial 0"), ("streaming", "workload stream-reads data", "")]
        {
            let db = node
                .run(&format!("{name} --memory 256Mi -- sh -c '{WRITE_DATA}; touch {name}; exec {then}'"));
            let cgroup = db.cgroup();
            hide(mounts, &cgroup, &NEWER_FILES);
            hide(mounts, &cgroup.parent(), &NEWER_FILES);
            eventually("the file is written", || node.file(name).exists());
            assert!(cgroup.mebibytes("memory.current") >= 100);
            node.ok(&format!("resize {name} --memory 24Mi {flags} --wait 1m"));
            assert_eq!(
                (cgroup.mebibytes("memory.max"), &*cgroup.read("memory.high"), is_alive(db.pid())),
                (24, "max", true)
            );
            std::fs::remove_file(node.file("data")).unwrap();
        }
    });
}

#[test]
fn without_memory_peak_or_pressure_a_spike_and_thrashing_are_held() {
    with_own_mounts(|mounts| {
        let node = Node::start();
        let leaping = node.run("leaping --memory 256Mi -- workload leap 60");
        hide(mounts, &leaping.cgroup(), &NEWER_FILES);
        eventually("it listens for the signal", || node.ok("logs leaping").contains("ready"));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                eventually("the trial has begun", || leaping.cgroup().read("memory.high") != "max");
                signal(leaping.pid(), SIGUSR1);
            });
            assert_mentions(&node.exits(5, "resize leaping --memory 32Mi --trial 1h"), &["swung up"]);
        });

        let db = node.run(&format!(
            "db --memory 256Mi -- sh -c '{WRITE_DATA}; touch done; exec workload random-reads --mapped data'"
        ));
        hide(mounts, &db.cgroup(), &NEWER_FILES);
        eventually("the file is written", || node.file("done").exists());
        assert_mentions(&node.exits(5, "resize db --memory 32Mi --trial 1m"), &["thrashed"]);
        assert_mentions(&node.ok("top"), &["db"]);
        assert!(is_alive(leaping.pid()) && is_alive(db.pid()));
    });
}

#[test]
fn doctor_names_the_files_that_the_kernel_lacks() {
    with_own_mounts(|mounts| {
        let node = Node::start();
        hide(mounts, &node.root, &NEWER_FILES);
        assert_mentions(&node.ok("doctor"), &["warn  kernel", "no memory.reclaim", "no memory.peak"]);
    });
}
