"""The kubelet alone and with the agent, and the agent's footprint."""

import os
import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cluster import CEILING, MI, TARGET, Pod, agent, call, spec_of, until, within

COUNT = 20
# An emulated guest takes ten seconds to start a pod, so each is used several times.
PODS_ON_EACH_SIDE = 10
WAYS = ["touch", "threads", "populate", "huge", "huge-threads"]
BASE, LOWER = 64, 16
# How long a decrease may take. The kubelet tries a refused one again within this time.
DECREASE_SECONDS = 90
SWING_SECONDS = 10


class Subject(Pod):
    """A pod whose shell runs what it is told. The kernel kills one process at a time, so the shell mostly lives on."""

    def __init__(self, number, has_agent):
        super().__init__(f"{'agent' if has_agent else 'alone'}-{number}")
        self.has_agent = has_agent
        self.start()

    def start(self):
        self.create(spec_of("busybox mkfifo /data/in; exec busybox sh <>/data/in", BASE, 8))
        until(f"{self.name} runs", lambda: self.data("in").exists(), 900)
        self.shell = min(self.pids())

    def data(self, name):
        return Path(f"/proc/{min(self.pids())}/root/data/{name}")

    def tell(self, line):
        self.data("in").write_text(f"{line}\n")

    def run(self, line):
        self.data("done").unlink(missing_ok=True)
        self.tell(f"{line} >/dev/null; : >/data/done")
        until(f"{self.name} has run {line}", lambda: self.data("done").exists())

    def kills(self):
        return int(
            dict(map(str.split, (self.cgroup() / "memory.events").read_text().splitlines()))["oom_kill"]
        )

    def has_lost_shell(self):
        if Path(f"/proc/{self.shell}/root").exists():
            return False
        until(f"{self.name} is reported as killed", lambda: "OOMKilled" in str(self.status()))
        return True

    def reset(self):
        if self.has_lost_shell():
            self.delete()
            Pod.__init__(self, f"{self.name}-again")
            self.start()
            return
        call("PATCH", self.path, {"metadata": {"annotations": {CEILING: None, TARGET: None}}})
        for pid in set(self.pids()) - {self.shell}:
            os.kill(pid, signal.SIGKILL)
        self.data("file").unlink(missing_ok=True)
        self.resize(8, BASE)

    def decrease(self):
        if self.has_agent:
            self.annotate(TARGET, f"{LOWER}Mi")
        else:
            self.resize(8, LOWER)
        if not within(DECREASE_SECONDS, lambda: self.read("memory.max") == LOWER):
            return "held"
        # A workload that does not fit its new limit needs one period to be killed.
        time.sleep(SWING_SECONDS + 2)
        return "applied"


def leap(pod, number):
    if pod.has_agent:
        pod.annotate(CEILING, "1Gi")
        pod.expect_files(BASE // 2, BASE)
    pod.run(f"workload take {WAYS[number % len(WAYS)]} 130")
    return "lived"


def through_cache(pod, _):
    pod.run("busybox dd if=/dev/zero of=/data/file bs=1M count=24 conv=fsync")
    assert pod.memory("file") >= 24
    # The kubelet judges by a usage that may be this old.
    time.sleep(20)
    return pod.decrease()


def while_swinging(pod, number):
    pod.tell(f"workload swing {LOWER + 2} {SWING_SECONDS * 1000} 1000 &")
    time.sleep(SWING_SECONDS + number % SWING_SECONDS)
    return pod.decrease()


def attempt(case, pod, number):
    pod.expect_files("max", BASE)
    kills = pod.kills()
    result = case(pod, number)
    result = "killed" if pod.has_lost_shell() or pod.kills() > kills else result
    print(time.strftime("%X"), case.__name__, number, pod.name, result)
    pod.reset()
    return pod.has_agent, result


def compare():
    # Pods that name their node need neither of these, and the guest is short of CPU.
    subprocess.run(["systemctl", "stop", "kube-scheduler", "kube-controller-manager"], check=True)
    with ThreadPoolExecutor(4) as pool:
        pods = list(pool.map(lambda index: Subject(index // 2, index % 2 == 1), range(2 * PODS_ON_EACH_SIDE)))
    rows = []
    # Leaps go one by one. Several would take so much of the guest's CPU that its kubelet could not keep the deadline.
    for title, case, at_once in [
        ("Leaps", leap, 1),
        ("Decreases through cache", through_cache, len(pods)),
        ("Decreases of a swinging workload", while_swinging, len(pods)),
    ]:
        results = []
        with ThreadPoolExecutor(at_once) as pool:
            for first in range(0, COUNT, PODS_ON_EACH_SIDE):
                numbers = (first + index // 2 for index in range(len(pods)))
                results += pool.map(attempt, [case] * len(pods), pods, numbers)
        sides = (
            sorted(Counter(result for side, result in results if side == own).items())
            for own in (False, True)
        )
        rows.append([title, *(", ".join(f"{count} {result}" for result, count in side) for side in sides)])
    print(f"\n| Of {COUNT} | The kubelet alone | With the agent |\n|---|---|---|")
    for row in rows:
        print(f"| {' | '.join(row)} |")


def footprint():
    """An emulated kubelet cannot keep up with 110 pods. So this plays the kubelet of another node, for a second agent."""
    count, top = 110, Path("/sys/fs/cgroup/kubepods-of-other-node")

    def make_cgroup(path, **files):
        (path.parent / "cgroup.subtree_control").write_text("+memory")
        path.mkdir()
        for name, value in files.items():
            (path / name.replace("_", ".")).write_text(str(value))
        return path

    make_cgroup(top)
    containers = []
    for number in range(count):
        pod = Pod(f"idle-{number}").create(spec_of("", 64, 1) | {"nodeName": "other"}, {CEILING: "1Gi"})
        status = {"name": "app", "containerID": f"containerd://{number:064}"}
        uid = call("PATCH", f"{pod.path}/status", {"status": {"containerStatuses": [status]}})["metadata"][
            "uid"
        ]
        parent = make_cgroup(top / f"pod{uid}")
        make_cgroup(parent / "sandbox")
        process = subprocess.Popen(["busybox", "sleep", "9999"])
        containers.append(make_cgroup(parent / f"{number:064}", memory_max=64 * MI, cgroup_procs=process.pid))

    # It runs from the files of its image, and with the first agent gone, so that it shares no page with another program.
    agent_path = agent().path
    call("DELETE", "/apis/apps/v1/namespaces/resizelet/daemonsets/resizelet-kube")
    call("DELETE", agent_path)
    until("the first agent is gone", lambda: not call("GET", "/api/v1/namespaces/resizelet/pods")["items"])
    own = make_cgroup(top / "agent")
    script = f"""
        mkdir -p image/proc image/cgroup image/cluster
        tar -xOf /job/programs/resizelet-kube.tar layer.tar | tar -x -C image
        mount --bind /proc image/proc; mount --bind /sys/fs/cgroup image/cgroup; mount --bind . image/cluster
        echo 0 >{own}/cgroup.procs
        exec chroot image /bin/resizelet-kube --kubeconfig /cluster/kubeconfig --node-name other --cgroups /cgroup"""
    guard = subprocess.Popen(["sh", "-ec", script])
    until(
        "each has its brake",
        lambda: all((path / "memory.high").read_text() != "max\n" for path in containers),
    )

    def cpu_seconds():
        return int((own / "cpu.stat").read_text().split()[1]) / 1e6

    def mebibytes(key):
        pids = (own / "cgroup.procs").read_text().split()
        rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
        return sum(int(text.partition(f"\n{key}:")[2].split()[0]) for text in rollups) / 1024

    before = cpu_seconds()
    time.sleep(60)
    print(f"With {count} pods, the agent and its guard have {mebibytes('Pss'):.1f} MiB of PSS.")
    print(
        f"{mebibytes('Pss_Anon'):.1f} MiB of it is anonymous. They use {(cpu_seconds() - before) / 60:.1%} of a core."
    )
    # The guest ends only when nothing holds its output open.
    (top / "cgroup.kill").write_text("1")
    guard.wait()
