"""The kubelet alone and with the agent, and the agent's footprint."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cluster import CEILING, TARGET, Pod, agent, metrics, spec_of, until, within

COUNT = 20
WAYS = ["touch", "threads", "populate", "huge", "huge-threads"]
# How long a decrease may take. The kubelet tries a refused one again within this time.
DECREASE_SECONDS = 100


def leap(pod, number, has_agent):
    """Half of the workloads leap as they start, and the others later."""
    script = f"busybox sleep {number % 2 * 10}; exec workload take {WAYS[number % len(WAYS)]} 200"
    pod.create(spec_of(script, 96, 16), {CEILING: "384Mi"} if has_agent else None)
    return {"Completed": "lived"}.get(until(f"{pod.name} has ended", pod.exit_reason, 600), "killed")


def decrease(pod, has_agent):
    if has_agent:
        pod.annotate(TARGET, "64Mi")
    else:
        pod.resize(16, 64)
    cgroup = pod.cgroup()
    within(DECREASE_SECONDS, lambda: not cgroup.exists() or pod.read("memory.max") == 64)
    # A workload that does not fit its new limit needs one period to be killed.
    if within(10, lambda: not cgroup.exists()):
        return {"OOMKilled": "killed"}.get(until(f"{pod.name} has ended", pod.exit_reason), "failed")
    return "applied" if pod.read("memory.max") == 64 else "held"


def through_cache(pod, _, has_agent):
    pod.create(
        spec_of(
            "busybox dd if=/dev/zero of=/data/file bs=1M count=70 conv=fsync; exec workload hold 4", 256, 16
        )
    )
    until(f"{pod.name} has its cache", lambda: pod.memory() >= 4 and pod.memory("file") >= 70, 600)
    # The kubelet judges by a usage that may be this old.
    time.sleep(20)
    return decrease(pod, has_agent)


def while_swinging(pod, number, has_agent):
    pod.create(spec_of("exec workload swing 70 6000 500", 256, 16))
    until(f"{pod.name} has swung", lambda: pod.read("memory.peak") >= 70, 600)
    time.sleep(number % 6)
    return decrease(pod, has_agent)


def compare():
    def attempt(job):
        case, number, has_agent = job
        pod = Pod(f"{case.__name__.replace('_', '-')}-{number}-{'agent' if has_agent else 'alone'}")
        result = case(pod, number, has_agent)
        print(pod.name, result, flush=True)
        pod.delete()
        return has_agent, result

    rows = []
    # The two sides take turns, as many at once as the guest has memory for.
    for title, case, at_once in [
        ("Leaps", leap, 6),
        ("Decreases through cache", through_cache, 16),
        ("Decreases of a swinging workload", while_swinging, 14),
    ]:
        jobs = [(case, number, has_agent) for number in range(COUNT) for has_agent in (False, True)]
        with ThreadPoolExecutor(at_once) as pool:
            results = list(pool.map(attempt, jobs))
        sides = (Counter(result for own, result in results if own == side) for side in (False, True))
        rows.append(
            [
                title,
                *(", ".join(f"{count} {result}" for result, count in sorted(side.items())) for side in sides),
            ]
        )
        print(rows[-1], flush=True)
    print(f"\n| Of {COUNT} | The kubelet alone | With the agent |\n|---|---|---|")
    for row in rows:
        print(f"| {' | '.join(row)} |")


def footprint():
    own, pods = agent(), 110
    for number in range(pods):
        Pod(f"idle-{number}").create(spec_of("exec busybox sleep 99999", 64, 1), {CEILING: "1Gi"})
    until("every pod has its brake", lambda: metrics(own)["containers"] == pods, 1800)

    def cpu_seconds():
        return int((own.cgroup() / "cpu.stat").read_text().split()[1]) / 1e6

    def kibibytes(key):
        rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in own.pids())
        return sum(int(text.partition(f"\n{key}:")[2].split()[0]) for text in rollups)

    before = cpu_seconds()
    time.sleep(60)
    print(
        f"With {pods} pods, the agent and its guard have {kibibytes('Pss') / 1024:.1f} MiB of PSS,", end=" "
    )
    print(
        f"{kibibytes('Pss_Anon') / 1024:.1f} MiB of it anonymous, and use {(cpu_seconds() - before) / 60:.1%} of a core."
    )
