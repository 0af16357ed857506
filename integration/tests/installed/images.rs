//! Pods that run images, with real Podman, crun and a registry. `integration/lib/registry.sh` has set that up.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::Stdio;

use serde_json::{Value, json};

use super::*;

const BUSYBOX: &str = "busybox:1.37";
/// A container's first process gets only the signals that it handles.
const IDLE: &str = "trap exit TERM; sleep infinity & wait";

/// Builds an image of BusyBox, with the lines of a Dockerfile.
fn build(name: &str, lines: &[&str]) {
    let changes: String = lines.iter().map(|line| format!("--change '{line}' ")).collect();
    shell(&format!("tar -C /var/tmp/busybox -c . | podman import --quiet {changes} - {name}"));
}

#[track_caller]
fn apply(ctl: &Ctl, code: i32, name: &str, spec: Value) -> String {
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec});
    ctl.feed(code, "apply --run-images -f -", &pod.to_string())
}

fn pods(names: &str) -> Cleanup {
    Cleanup(format!("resizectl delete pod --ignore-not-found --grace-period 0 {names}"))
}

#[track_caller]
fn assert_nothing_is_left() {
    let left = shell(
        "podman ps --all --quiet --filter name=resizelet-; podman pod ps --quiet; ls /run/resizelet/crun; \
         grep -e overlay/.*/merged -e /var/lib/resizelet /proc/1/mountinfo || true",
    );
    assert_eq!(left, "");
}

#[test]
fn the_tutorial_prints_what_it_shows() {
    let ctl = Ctl(format!("cd /usr/share/doc/resizelet && {}", ctl().0));
    let page = fs::read_to_string("/usr/share/doc/resizelet/tutorial.md").unwrap();
    let blocks = page.split("```console").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let transcript = blocks.map(|block| block.trim_end().replace("\\\n", "")).collect::<String>();
    let steps: Vec<_> =
        transcript.split("\n$ resizectl ").skip(1).map(|step| step.split_once('\n').unwrap()).collect();
    for (arguments, shown) in &steps {
        // The progress of the pull depends on its speed.
        let said = ctl.ok(arguments);
        let lines: Vec<_> = said.lines().filter(|line| !line.contains(" pulling ")).collect();
        assert_eq!(lines.join("\n"), *shown, "{arguments}");
        // The first run must have printed its line before the tutorial restarts it.
        if arguments.starts_with("wait") {
            eventually("it has logged", || !ctl.ok("logs -n demo resize-demo").is_empty());
        }
    }
    assert_eq!((steps.len(), ctl.ok("get pods -A -o name")), (11, String::new()));
    assert_nothing_is_left();
}

#[test]
fn an_image_runs_as_it_says_and_outlives_the_daemon_and_a_prune() {
    let (ctl, _pods) = (ctl(), pods("app"));
    let settings = [r#"ENTRYPOINT ["sh", "-c"]"#, "USER app", "ENV A=image", "ENV B=image", "WORKDIR /tmp"];
    build("localhost/app", &[&settings[..], &["STOPSIGNAL SIGWINCH"]].concat());
    let script = "trap \"exit 9\" WINCH; echo $(id) $PWD $A $B $(C) $$; sleep infinity & wait";
    let pod = ctl.run(&format!("app --image localhost/app --env B=pod --env 'C=$(B)!' -- '{script}'"));
    eventually("it has logged", || !ctl.ok("logs app").is_empty());
    assert_eq!(
        ctl.ok("logs app"),
        "uid=700(app) gid=701(app) groups=701(app),702(extra) /tmp image pod pod! 1\n"
    );

    shell("systemctl kill --signal KILL --kill-whom main resizelet; podman system prune --all --force");
    shell("systemctl restart resizelet");
    ctl.ok("resize app --memory 50Mi");
    let inside =
        "exec app -- sh -c 'read line; echo $line $(id -u) $B; cat /sys/fs/cgroup/memory.max; exit 4'";
    assert_eq!(ctl.feed(4, inside, "in\n"), format!("in 700 pod\n{}\n", 50 * MI));
    assert_eq!(ctl.pod("app").pid(), pod.pid());

    ctl.ok("delete pod app");
    assert_mentions(&ctl.ok("events --for pod/app"), &["exited with code 9"]);
    assert_nothing_is_left();
}

#[test]
fn containers_share_volumes_and_are_confined_probed_and_hooked_inside() {
    let (ctl, _pods) = (ctl(), pods("shared"));
    shell("mkdir -p /var/tmp/shared; echo host >/var/tmp/shared/file; mknod /var/tmp/shared/zero c 1 5");
    let mounts = json!([
        {"name": "disk", "mountPath": "/disk"},
        {"name": "memory", "mountPath": "/memory", "subPath": "part"},
        {"name": "host", "mountPath": "/host", "readOnly": true},
    ]);
    let container = |name: &str, script: &str, more: Value| {
        let mut all =
            json!({"name": name, "image": BUSYBOX, "command": ["sh", "-c", script], "volumeMounts": mounts});
        all.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        all
    };
    let app = json!({
        "resources": {"limits": {"memory": "64Mi"}},
        "readinessProbe": {"exec": {"command": ["cat", "/memory/sidecar"]}, "timeoutSeconds": 60},
        "resizeHook": {"command": ["sh", "-c", "echo $RESIZELET_NEW_MEMORY_LIMIT >/disk/told"], "timeoutSeconds": 60},
        "securityContext": {
            "runAsUser": 1234, "runAsGroup": 99, "readOnlyRootFilesystem": true, "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]},
        },
    });
    let spec = json!({
        "securityContext": {"fsGroup": 55},
        "volumes": [
            {"name": "disk", "emptyDir": {}},
            {"name": "memory", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}},
            {"name": "host", "hostPath": {"path": "/var/tmp/shared"}},
        ],
        "initContainers": [
            container("init", "echo init >/disk/init", json!({})),
            container("sidecar", &format!("echo sidecar >/memory/sidecar; {IDLE}"), json!({"restartPolicy": "Always"})),
        ],
        "containers": [container("app", IDLE, app)],
    });
    apply(&ctl, 0, "shared", spec);
    ctl.ok("wait --for=condition=Ready pod/shared --timeout 2m");
    ctl.ok("resize shared -c app --memory 80Mi");
    let inside = "cat /disk/init /memory/sidecar /host/file /disk/told; id; stat -c %g /disk/init; cat /proc/1/status; \
        touch /tmp/a /host/a; cat /dev/zero >/memory/a; head -c 1 /host/zero";
    let said = ctl.exits(1, &format!("exec shared -c app -- sh -c '{inside}'"));
    assert_mentions(
        &said,
        &[&format!("init\nsidecar\nhost\n{}\nuid=1234 gid=99 groups=55,99\n55\n", 80 * MI)],
    );
    assert_mentions(&said, &["CapBnd:\t0000000000000400", "NoNewPrivs:\t1", "Seccomp:\t2"]);
    assert_mentions(
        &said,
        &["/tmp/a: Read-only", "/host/a: Read-only", "No space", "/host/zero: Permission denied"],
    );

    // A killed container cannot clean up after itself.
    ctl.ok("delete pod shared --grace-period 0");
    assert_nothing_is_left();
}

#[test]
fn a_job_of_an_image_gets_its_input_its_ceiling_and_its_exit_code() {
    let (ctl, run) =
        (Ctl(format!("exec {}", ctl().0)), format!("run --image {BUSYBOX} --stdin --rm --memory 16Mi"));
    let leap = "-- dd if=/dev/zero of=/dev/null bs=64M count=1";
    assert_mentions(&ctl.exits(137, &format!("{run} {leap}")), &["OOMKilled"]);
    ctl.ok(&format!("{run} --memory-ceiling 1Gi {leap}"));
    assert_eq!(ctl.feed(7, &format!("{run} -- sh -c 'cat >/dev/stderr; exit 7'"), "in\n"), "in\n");
    assert_mentions(&ctl.exits(125, &format!("{run} -v /no/such:/a:ro")), &["does not exist"]);

    // This first process handles no signal.
    let mut deaf = ctl.command(&format!("{run} -- sh -c 'echo up >&2; exec sleep infinity'"));
    let mut deaf = deaf.stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(deaf.stderr.take().unwrap()).lines();
    for line in ["up", "next Ctrl-C"] {
        assert_mentions(&said.next().unwrap().unwrap(), &[line]);
        signal(deaf.id().cast_signed(), nix::sys::signal::SIGINT);
    }
    assert_eq!(deaf.wait().unwrap().code(), Some(137));
    assert_mentions(&ctl.exits(125, &format!("{run} -- nothing")), &["`nothing` not found"]);
    assert_nothing_is_left();
}

#[test]
fn a_pull_follows_its_policy_and_a_failed_one_names_its_cause() {
    let (ctl, name) = (ctl(), "127.0.0.1:5000/versions:1");
    let publish = |version: u32| {
        build("localhost/new", &[&format!(r#"CMD ["echo", "version {version}"]"#)]);
        shell(&format!("podman push --quiet localhost/new {name}; podman rmi localhost/new"));
    };
    let run = |code, image: &str, policy: &str| {
        ctl.exits(code, &format!("run --image {image} --image-pull-policy {policy} --attach --rm"))
    };
    publish(1);
    assert_mentions(&run(125, name, "Never"), &["ErrImageNeverPull"]);
    assert_mentions(&run(0, name, "IfNotPresent"), &["version 1"]);
    publish(2);
    assert_mentions(&run(0, name, "IfNotPresent"), &["version 1"]);
    assert_mentions(&run(0, name, "Always"), &["version 2"]);
    assert_mentions(&run(125, "127.0.0.1:5000/versions:2", "Always"), &["ErrImagePull", "manifest unknown"]);
    assert_eq!(ctl.ok("get pods -o name"), "");
    assert_nothing_is_left();
}

#[test]
fn a_pull_that_hangs_shows_and_delays_neither_another_pod_nor_its_own_deletion() {
    let (ctl, _pods, silent) = (ctl(), pods("slow"), TcpListener::bind("127.0.0.1:0").unwrap());
    let image = format!("{}/slow:1", silent.local_addr().unwrap());
    let mut slow = ctl.command(&format!("run slow --image {image}")).stderr(Stdio::piped()).spawn().unwrap();
    let mut progress = BufReader::new(slow.stderr.take().unwrap()).lines();
    let _connection = silent.accept().unwrap();
    assert_mentions(&progress.next().unwrap().unwrap(), &["pulling", &image]);
    assert_mentions(&ctl.ok("get pod slow"), &["Pulling"]);
    ctl.ok(&format!("run --image {BUSYBOX} --attach --rm"));
    ctl.ok("delete pod slow");
    assert!(!slow.wait().unwrap().success());
    assert_nothing_is_left();
}

#[test]
fn a_manifest_runs_its_image_only_when_asked_and_a_missing_program_is_named() {
    let (ctl, _pods) = (ctl(), pods("plain real"));
    let spec = json!({"containers": [{"name": "app", "image": BUSYBOX, "command": ["sh", "-c", IDLE]}]});
    assert_mentions(&ctl.apply(0, json!({"name": "plain"}), &spec), &["--run-images", "runImages"]);
    assert_eq!(ctl.pod("plain").cgroup().pids(), [0; 0]);

    let config = "/etc/resizelet/config.yaml";
    let _config = Cleanup(format!("sed -i /^runImages/d {config}; systemctl reload resizelet"));
    shell(&format!("echo 'runImages: true' >>{config}; systemctl reload resizelet"));
    assert_mentions(&ctl.apply(0, json!({"name": "plain"}), &spec), &["unchanged"]);
    ctl.apply(0, json!({"name": "real"}), &spec);
    assert_eq!(ctl.ok("exec real -- hostname"), "real\n");

    let _crun = Cleanup("mv /usr/bin/crun.away /usr/bin/crun".into());
    shell("mv /usr/bin/crun /usr/bin/crun.away");
    assert_mentions(&apply(&ctl, 2, "other", spec), &["apt install crun"]);
}

#[test]
fn a_podman_that_does_not_answer_keeps_no_pod_and_no_room() {
    let (ctl, config) = (ctl(), "/etc/resizelet/config.yaml");
    let _config = Cleanup(format!("sed -i /^podmanSocket/d {config}; systemctl restart resizelet"));
    let service = "systemd-run --quiet --collect --unit test-podman podman system service --time 0 unix:///run/test-podman";
    shell(&format!(
        "{service}; echo 'podmanSocket: /run/test-podman' >>{config}; systemctl restart resizelet"
    ));
    let (run, is_up) = (format!("run job --image {BUSYBOX}"), || fs::exists("/run/test-podman").unwrap());
    eventually("Podman listens", is_up);
    ctl.ok(&format!("{run} -- sleep infinity"));
    shell("systemctl stop test-podman; rm -f /run/test-podman");
    ctl.ok("delete pod job --grace-period 0");
    assert_mentions(&ctl.exits(2, &run), &["ErrImagePull", "/run/test-podman"]);

    let _service = Cleanup("systemctl stop test-podman".into());
    shell(service);
    eventually("Podman listens again", is_up);
    ctl.ok(&format!("{run} --attach --rm"));
    assert_nothing_is_left();
}
