"""Calls the API server, and reads the cgroups of its pods. It waits for conditions, never for a fixed time."""

import http.client
import json
import os
import signal
import ssl
import threading
import time
import urllib.request
from pathlib import Path

MI = 1 << 20
CEILING, TARGET = "resizelet/memory-ceiling", "resizelet/memory-target"
TLS = ssl.create_default_context(cafile="certificates/apiserver.crt")
# The certificate that the API server makes for itself lacks fields that Python would insist on.
TLS.verify_flags &= ~ssl.VERIFY_X509_STRICT
THREAD = threading.local()


def call(method, path, body=None, as_user=None):
    kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
    headers = {"Authorization": f"Bearer {os.environ['API_TOKEN']}", "Content-Type": kind}
    headers |= {"Impersonate-User": as_user} if as_user else {}
    data = None if body is None else json.dumps(body).encode()
    # A TLS handshake for each call would take most of an emulated guest's time.
    if not hasattr(THREAD, "connection"):
        THREAD.connection = http.client.HTTPSConnection("192.0.2.1", context=TLS)
    try:
        THREAD.connection.request(method, path, data, headers)
        response = THREAD.connection.getresponse()
    except (BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
        # The server has closed a connection that was idle.
        del THREAD.connection
        return call(method, path, body, as_user)
    text = response.read().decode()
    if response.status >= 300:
        raise OSError(text)
    return json.loads(text)


def within(seconds, condition):
    """Returns the condition's first true value, or None. A file or an object that is missing counts as false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if value := condition():
                return value
        except (OSError, LookupError, StopIteration):
            pass
        time.sleep(2)
    return None


def until(what, condition, seconds=300):
    value = within(seconds, condition)
    assert value, f"gave up waiting until {what}"
    return value


def spec_of(script, limit, request=None, restart="Never"):
    """Sizes are in mebibytes. Without a request, the pod is Guaranteed."""
    resources = {"limits": {"memory": f"{limit}Mi"}, "requests": {"memory": f"{request or limit}Mi"}}
    if request is None:
        resources["limits"]["cpu"] = "500m"
    container = {
        "name": "app",
        "image": "localhost/workload:1",
        "command": ["busybox", "sh", "-c", script],
        "resources": resources,
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    }
    return {
        "nodeName": "guest",
        "hostNetwork": True,
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 0,
        "restartPolicy": restart,
        "containers": [container],
        "volumes": [{"name": "data", "emptyDir": {}}],
    }


class Pod:
    def __init__(self, name, namespace="default"):
        self.name, self.namespace = name, namespace
        self.path = f"/api/v1/namespaces/{namespace}/pods/{name}"
        self.directory = None

    def create(self, spec, annotations=None):
        pod = {"metadata": {"name": self.name, "annotations": annotations}, "spec": spec}
        # A new namespace takes no pod until it has its service account.
        until("the pod is created", lambda: call("POST", self.path.rpartition("/")[0], pod))
        return self

    def get(self):
        return call("GET", self.path)

    def delete(self):
        call("DELETE", self.path)

    def annotate(self, key, value):
        call("PATCH", self.path, {"metadata": {"annotations": {key: value}}})

    def resize(self, request, limit):
        resources = {"requests": {"memory": f"{request}Mi"}, "limits": {"memory": f"{limit}Mi"}}
        call(
            "PATCH",
            f"{self.path}/resize",
            {"spec": {"containers": [{"name": "app", "resources": resources}]}},
        )

    def desired(self):
        resources = self.get()["spec"]["containers"][0]["resources"]
        return resources["requests"]["memory"], resources["limits"]["memory"]

    def status(self):
        return self.get()["status"]["containerStatuses"][0]

    def exit_reason(self):
        return self.status()["state"].get("terminated", {}).get("reason")

    def cgroup(self):
        if not (self.directory and self.directory.exists()):
            run = self.status()["containerID"].partition("://")[2]
            patterns = (f"kubepods*/{levels}*{run}*" for levels in ("*/", "*/*/"))
            self.directory = next(
                path for pattern in patterns for path in Path("/sys/fs/cgroup").glob(pattern)
            )
        return self.directory

    def read(self, file):
        text = (self.cgroup() / file).read_text().split()[0]
        return text if text == "max" else int(text) // MI

    def files(self):
        return self.read("memory.high"), self.read("memory.max")

    def memory(self, kind="anon"):
        return int(dict(map(str.split, (self.cgroup() / "memory.stat").read_text().splitlines()))[kind]) // MI

    def pids(self):
        return [int(pid) for pid in (self.cgroup() / "cgroup.procs").read_text().split()]

    def toggle(self):
        """Makes `workload leap` take its memory, or free it."""

        def listens():
            status = Path(f"/proc/{self.pids()[0]}/status").read_text()
            caught = int(status.partition("SigCgt:")[2].split()[0], 16)
            return "Name:\tworkload" in status and caught >> (signal.SIGUSR1 - 1) & 1

        until(f"{self.name} listens", listens)
        os.kill(self.pids()[0], signal.SIGUSR1)

    def events(self, reason):
        query = f"fieldSelector=involvedObject.name={self.name},reason={reason}"
        return [
            event["message"]
            for event in call("GET", f"/api/v1/namespaces/{self.namespace}/events?{query}")["items"]
        ]

    def expect_event(self, reason, part):
        until(
            f"{self.name} has {reason} with {part!r}",
            lambda: any(part in text for text in self.events(reason)),
        )

    def expect_files(self, high, limit):
        assert within(300, lambda: self.files() == (high, limit)), (
            f"{self.name} has {self.files()}, not {high, limit}"
        )

    def expect_memory(self, mebibytes):
        until(f"{self.name} has {mebibytes}Mi", lambda: self.memory() >= mebibytes)


def agent():
    def running():
        pods = call("GET", "/api/v1/namespaces/resizelet/pods")["items"]
        pod = Pod(pods[0]["metadata"]["name"], "resizelet")
        return len(pod.pids()) == 2 and metrics(pod) and pod

    return until("the agent runs", running, 600)


def metrics(pod):
    text = (
        urllib.request.urlopen(f"http://{pod.get()['status']['podIP']}:9465/metrics", timeout=20)
        .read()
        .decode()
    )
    lines = (line.removeprefix("resizelet_kube_").split() for line in text.splitlines() if line[0] != "#")
    return {name: float(value) for name, value in lines}
