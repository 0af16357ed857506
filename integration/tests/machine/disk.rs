//! A state folder on a disk that is full.

use rusqlite::Connection;

use super::*;

const FILL: &str = "cat /dev/zero >>/var/lib/resizelet/filler 2>/dev/null || true";
/// It prints 1.5Mi, and then stays.
const TALKER: &str = "talker -- sh -c 'head -c 1536K /dev/zero; echo the end; exec sleep infinity'";

fn start_on_small_disk() -> (Ctl, Daemon) {
    mount_small_disk();
    start()
}

fn mount_small_disk() {
    shell("mkdir -p /var/lib/resizelet; mount -t tmpfs -o size=6M,mode=700 none /var/lib/resizelet");
}

fn start() -> (Ctl, Daemon) {
    (Ctl("timeout 120 resizectl".into()), Daemon::start("exec resizelet"))
}

fn free_kibibytes() -> u64 {
    shell("df --output=avail /var/lib/resizelet | tail -n 1").parse().unwrap()
}

fn run_talker(ctl: &Ctl) {
    ctl.run(TALKER);
    eventually("its output is logged", || ctl.ok("logs talker --tail 1").ends_with("the end\n"));
}

#[test]
fn a_pods_log_leaves_room_on_the_disk() {
    let _machine = Machine::take();
    let (ctl, _daemon) = start_on_small_disk();
    ctl.ok("run flood -- sh -c 'head -c 12M /dev/zero; echo; echo the end'");
    ctl.ended("flood");
    assert!(free_kibibytes() >= 512, "{}Ki is free", free_kibibytes());
    assert_mentions(&ctl.ok("logs flood --tail 1"), &["the end"]);
    run_and_resize_web(&ctl);
    ctl.ok("delete pod flood");
}

#[test]
fn on_a_disk_that_something_else_has_filled_pods_are_resized_and_deleted() {
    let _machine = Machine::take();
    let (ctl, _daemon) = start_on_small_disk();
    let web = run_and_resize_web(&ctl);
    run_talker(&ctl);
    let annotate = |round: u8| {
        let metadata = json!({"name": "notes", "annotations": {"note": round.to_string().repeat(200_000)}});
        ctl.apply(0, metadata, &json!({"containers": [{"name": "empty", "image": "none"}]}));
    };
    annotate(0);
    shell(FILL);
    ctl.ok("resize web --memory 300Mi");
    assert_mentions(&ctl.exits(1, "doctor"), &["FAIL  disk", "/var/lib/resizelet"]);

    // Together these are more than the store's log can hold, so its space must be used again.
    for round in 1..=6 {
        shell(FILL);
        annotate(round);
    }
    ctl.ok("resize web --memory 320Mi");
    assert_eq!(web.cgroup().mebibytes("memory.max"), 320);
    ctl.ok("delete pod talker");
    assert!(free_kibibytes() >= 1024);
}

#[test]
fn a_reserve_that_did_not_fit_at_the_start_is_made_once_there_is_room() {
    let _machine = Machine::take();
    mount_small_disk();
    shell("head -c 4608K /dev/zero >/var/lib/resizelet/filler");
    let (ctl, _daemon) = start();
    let log_bytes = || std::fs::metadata("/var/lib/resizelet/state.db-wal").unwrap().len();
    assert!(log_bytes() < 1 << 20);
    shell("rm /var/lib/resizelet/filler");
    ctl.ok("create namespace first");
    assert_eq!(log_bytes(), 2 << 20);
}

#[test]
fn a_full_disk_fails_the_call_and_changes_nothing() {
    let _machine = Machine::take();
    let (ctl, mut daemon) = start_on_small_disk();
    let web = run_and_resize_web(&ctl);
    let crashing = ctl.run("crashing --restart Always -- sleep infinity");
    run_talker(&ctl);
    shell(FILL);
    // While a reader such as a backup is at work, the store's log cannot be used again, and fills its reserve.
    let [reader, writer] = [(); 2].map(|()| Connection::open("/var/lib/resizelet/state.db").unwrap());
    let mut count = 0;
    let mut write_one_page = || {
        count += 1;
        writer.pragma_update(None, "application_id", count)
    };
    write_one_page().unwrap();
    reader.execute_batch("BEGIN").unwrap();
    reader.query_row("SELECT count(*) FROM pods", [], |_| Ok(())).unwrap();
    while write_one_page().is_ok() {}

    for call in ["resize web --cpu 1 --memory 64Mi", "run other -- true", "delete pod web"] {
        assert_mentions(&ctl.exits(1, call), &["nothing was changed", "disk is full"]);
    }
    assert_undisturbed(&web);
    assert_eq!(ctl.pod("web").0["metadata"]["generation"], 2);
    signal(crashing.pid(), SIGKILL);
    eventually("it starts again all the same", || {
        crashing.cgroup().pids().iter().any(|&pid| pid != crashing.pid())
    });

    daemon.stop(SIGKILL);
    let _daemon = Daemon::start("exec resizelet");
    assert_eq!(ctl.pod("web").pid(), web.pid());
    // This pod has a log, whose space lets its deletion be stored.
    ctl.ok("delete pod talker");
    ctl.ok("resize web --cpu 1");
    assert_eq!(web.cgroup().read("cpu.max"), "100000 100000");
}
