"""What the agent does with a real kubelet."""

import os
import signal
import subprocess
from pathlib import Path

from cluster import CEILING, TARGET, Pod, agent, call, metrics, spec_of, until


def a_deployments_pod_grows_keeps_its_class_and_gives_back_after_a_restart():
    template = {
        "metadata": {"labels": {"app": "web"}, "annotations": {CEILING: "1Gi"}},
        "spec": spec_of("exec workload leap 120", 96, restart="Always"),
    }
    deployment = {
        "metadata": {"name": "web"},
        "spec": {"selector": {"matchLabels": {"app": "web"}}, "template": template},
    }
    call("POST", "/apis/apps/v1/namespaces/default/deployments", deployment)
    listing = "/api/v1/namespaces/default/pods?labelSelector=app=web"
    pod = Pod(until("it has a pod", lambda: call("GET", listing)["items"][0]["metadata"]["name"]))
    pod.expect_files(64, 96)
    pod.toggle()
    pod.expect_memory(120)
    pod.expect_files(192, 224)
    assert (pod.desired(), pod.get()["status"]["qosClass"]) == (("224Mi", "224Mi"), "Guaranteed")
    os.kill(pod.pids()[0], signal.SIGKILL)
    until("it has started again", lambda: pod.status()["restartCount"] == 1)
    pod.expect_files(64, 96)
    pod.expect_event("MemoryLowered", "from 224Mi to 96Mi")


def a_target_goes_through_cache_and_a_hold_is_described():
    script = "busybox dd if=/dev/zero of=/data/file bs=1M count=100 conv=fsync; exec workload hold 40"
    pod = Pod("cache").create(spec_of(script, 256, 128))
    pod.expect_memory(40)
    assert pod.memory("file") >= 100
    pod.annotate(TARGET, "32Mi")
    pod.expect_event("MemoryDecreaseHeld", "cannot go down to 32Mi")
    assert "anonymous" in subprocess.check_output(["kubectl", "describe", "pod", "cache"], text=True)
    pod.annotate(TARGET, "64Mi")
    pod.expect_files("max", 64)
    assert (pod.desired(), pod.status()["restartCount"]) == (("63Mi", "64Mi"), 0)


def a_quota_is_named_and_growth_goes_on_once_it_is_raised():
    call("POST", "/api/v1/namespaces", {"metadata": {"name": "team"}})
    quotas = "/api/v1/namespaces/team/resourcequotas"
    call("POST", quotas, {"metadata": {"name": "total"}, "spec": {"hard": {"limits.memory": "128Mi"}}})
    pod = Pod("bounded", "team").create(spec_of("exec workload leap 110", 128, 16), {CEILING: "1Gi"})
    pod.expect_files(96, 128)
    pod.toggle()
    pod.expect_event("MemoryThrottled", "exceeded quota")
    pod.expect_event("MemoryThrottleLifted", "exceeded quota")
    pod.expect_memory(110)
    call("PATCH", f"{quotas}/total", {"spec": {"hard": {"limits.memory": "1Gi"}}})
    pod.expect_event("MemoryGrown", "from 128Mi")


def a_bad_annotation_changes_nothing_and_a_resize_by_hand_is_followed():
    pod = Pod("typo").create(spec_of("exec workload leap 80", 96, 16), {CEILING: "1GB"})
    pod.expect_event("InvalidMemoryAnnotation", "1GB")
    pod.expect_files("max", 96)
    pod.annotate(CEILING, "1Gi")
    pod.expect_files(64, 96)
    pod.annotate(CEILING, "lots")
    pod.expect_event("InvalidMemoryAnnotation", "lots")
    pod.resize(16, 128)
    pod.expect_files(96, 128)
    pod.annotate(CEILING, None)
    pod.expect_files("max", 128)


def the_agent_may_do_no_more_than_it_needs():
    pod = Pod("foreign").create(spec_of("exec workload hold 1", 96, 16), {CEILING: "1Gi"})
    resize = {"spec": {"containers": [{"name": "app", "resources": {"limits": {"memory": "1Gi"}}}]}}
    for path, patch, cause in [
        (f"{pod.path}/resize", resize, "only the pods of its own node"),
        (pod.path, {"metadata": {"labels": {"a": "b"}}}, "cannot patch"),
    ]:
        try:
            answer = call("PATCH", path, patch, as_user="system:serviceaccount:resizelet:resizelet-kube")
        except OSError as refusal:
            answer = refusal
        assert cause in str(answer), answer
    assert "CapEff:\t0000000000000000" in Path(f"/proc/{agent().pids()[0]}/status").read_text()


def a_leap_at_a_containers_start_is_met():
    pod = Pod("eager").create(spec_of("exec workload take touch 130", 64, 16), {CEILING: "1Gi"})
    assert until("it has ended", pod.exit_reason) == "Completed"
    pod.delete()


def a_growth_without_room_is_deferred_until_there_is_some():
    pod = Pod("late").create(spec_of("exec workload leap 110", 128, 16), {CEILING: "1Gi"})
    pod.expect_files(96, 128)
    for other in call("GET", "/api/v1/pods")["items"]:
        if other["metadata"]["namespace"] != "resizelet" and other["metadata"]["name"] != "late":
            Pod(other["metadata"]["name"], other["metadata"]["namespace"]).annotate(CEILING, None)
    pods = call("GET", "/api/v1/pods")["items"]
    requested = sum(
        int(own["spec"]["containers"][0]["resources"]["requests"]["memory"].removesuffix("Mi"))
        for own in pods
    )
    free = (
        int(call("GET", "/api/v1/nodes/guest")["status"]["allocatable"]["memory"].removesuffix("Ki")) // 1024
        - requested
    )
    filler = Pod("filler").create(spec_of("exec workload hold 1", free, free))
    filler.expect_memory(1)
    pod.toggle()
    pod.expect_event("MemoryThrottled", "Deferred")
    filler.delete()
    pod.expect_event("MemoryGrown", "from 128Mi")
    pod.expect_memory(110)


def no_brake_outlasts_the_api_server_or_the_agent():
    pod = Pod("alone").create(spec_of("exec workload leap 110", 128, 16), {CEILING: "1Gi"})
    pod.expect_files(96, 128)
    subprocess.run(["systemctl", "kill", "--signal=STOP", "kube-apiserver"], check=True)
    pod.toggle()
    pod.expect_files("max", 128)
    pod.expect_memory(110)
    subprocess.run(["systemctl", "kill", "--signal=CONT", "kube-apiserver"], check=True)
    pod.expect_event("MemoryGrown", "from 128Mi")
    assert metrics(agent())['events_total{reason="MemoryThrottleLifted"}'] >= 1
    limit = pod.read("memory.max")

    for victims, with_signal in [
        (slice(1, 2), signal.SIGKILL),
        (slice(1, 2), signal.SIGSTOP),
        (slice(1), signal.SIGTERM),
    ]:
        pod.expect_files(limit - 32, limit)
        guard_and_agent = sorted(agent().pids())
        # Without the kubelet, no new agent starts.
        subprocess.run(["systemctl", "kill", "--signal=STOP", "kubelet"], check=True)
        for pid in guard_and_agent[victims]:
            os.kill(pid, with_signal)
        pod.expect_files("max", limit)
        subprocess.run(["systemctl", "kill", "--signal=CONT", "kubelet"], check=True)
    pod.toggle()
    pod.expect_files(96, 128)


SIDE_BY_SIDE = [
    a_deployments_pod_grows_keeps_its_class_and_gives_back_after_a_restart,
    a_target_goes_through_cache_and_a_hold_is_described,
    a_quota_is_named_and_growth_goes_on_once_it_is_raised,
    a_bad_annotation_changes_nothing_and_a_resize_by_hand_is_followed,
    the_agent_may_do_no_more_than_it_needs,
]
ONE_BY_ONE = [
    a_leap_at_a_containers_start_is_met,
    a_growth_without_room_is_deferred_until_there_is_some,
    no_brake_outlasts_the_api_server_or_the_agent,
]
