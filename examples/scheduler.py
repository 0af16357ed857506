"""A small resizelet scheduler, written from scheduler.proto alone. It ignores disruption budgets.

From the top of the checkout, or from /usr/share/doc/resizelet if the package is installed:

    pip install grpcio grpcio-tools
    mkdir -p generated /run/resizelet-scheduler
    python -m grpc_tools.protoc -I proto/resizelet/scheduler/v1 \\
        --python_out=generated --grpc_python_out=generated scheduler.proto
    PYTHONPATH=generated python examples/scheduler.py unix:///run/resizelet-scheduler/scheduler.sock
"""

import argparse
import logging
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc
import scheduler_pb2 as pb
import scheduler_pb2_grpc

RESOURCES = ("cpu_millis", "memory_bytes")
MAX_NODES = 32

log = logging.getLogger("scheduler")


def amount(amounts: pb.Amounts, resource: str) -> int:
    return int(getattr(amounts, resource))


def reservation_order(pod: pb.Pod) -> tuple[int, float]:
    """Returns a sort key. A reservation binds the pods that sort after its own pod."""
    return -pod.priority, pod.deferred.reservation or float("inf")


class Node:
    """A node's state, built from the messages of its stream."""

    def __init__(self) -> None:
        self.version = 0
        self.info = pb.Node()
        self.pods: dict[str, pb.Pod] = {}
        self.decided_at = 0
        self.awaits_answer = False
        self.waits_sent: set[tuple[str, int]] = set()

    def handle(self, request: pb.ScheduleRequest) -> None:
        kind = request.WhichOneof("kind")
        if kind == "answer":
            self.awaits_answer = False
            log.info("the node says: %s", request.answer.message or "accepted")
        elif kind is not None:
            update = request.snapshot if kind == "snapshot" else request.change
            self.version = update.version
            self.info = update.node
            self.pods.update((pod.uid, pod) for pod in update.pods)
            for uid in request.change.removed_uids:
                self.pods.pop(uid, None)

    def fits(self, pod: pb.Pod, victims: Iterable[pb.Pod]) -> bool:
        gone = {victim.uid for victim in victims} | {pod.uid}

        def claim(other: pb.Pod, resource: str) -> int:
            binds = other.deferred.reservation and reservation_order(other) < reservation_order(pod)
            return max(amount(other.keeps, resource), amount(other.deferred.wanted, resource) if binds else 0)

        def has_room(resource: str) -> bool:
            wanted = amount(pod.deferred.wanted, resource)
            claims = sum(claim(other, resource) for other in self.pods.values() if other.uid not in gone)
            return wanted <= amount(pod.keeps, resource) or wanted + claims <= amount(
                self.info.allocatable, resource
            )

        return all(map(has_room, RESOURCES))

    def victims_for(self, pod: pb.Pod) -> list[pb.Pod] | None:
        """Starts from every pod of a lower priority, and spares each that it can, the most important first."""
        victims = [other for other in self.pods.values() if other.evictable and other.priority < pod.priority]
        if not self.fits(pod, victims):
            return None
        for spared in sorted(victims, key=lambda other: (-other.priority, other.create_time.ToNanoseconds())):
            rest = [other for other in victims if other is not spared]
            if self.fits(pod, rest):
                victims = rest
        return victims

    def responses(self) -> Iterator[pb.ScheduleResponse]:
        if self.awaits_answer or self.decided_at == self.version or self.info.preemption_disabled:
            return
        waiting = [pod for pod in self.pods.values() if pod.deferred.may_preempt]
        previous_waits = self.waits_sent
        self.waits_sent = set()
        waiting.sort(key=lambda pod: (reservation_order(pod), pod.deferred.defer_time.ToNanoseconds()))
        for pod in waiting:
            resize = pod.deferred
            victims = self.victims_for(pod)
            if victims is None:
                self.waits_sent.add((pod.uid, resize.generation))
                if (pod.uid, resize.generation) not in previous_waits:
                    reason = pb.WAIT_REASON_NOT_ENOUGH_VICTIMS
                    yield pb.ScheduleResponse(
                        wait=pb.Wait(pod_uid=pod.uid, generation=resize.generation, reason=reason)
                    )
            elif victims or not (resize.reservation or resize.reservation_expired):
                log.info("preempting %s for %s", [victim.name for victim in victims], pod.name)
                self.awaits_answer = True
                self.decided_at = self.version
                decision = pb.Decision(
                    id=self.version,
                    version=self.version,
                    pod_uid=pod.uid,
                    generation=resize.generation,
                    victim_uids=[victim.uid for victim in victims],
                )
                yield pb.ScheduleResponse(decision=decision)
                return


class Scheduler(scheduler_pb2_grpc.SchedulerServiceServicer):
    def Schedule(
        self, requests: Iterator[pb.ScheduleRequest], context: grpc.ServicerContext
    ) -> Iterator[pb.ScheduleResponse]:
        context.send_initial_metadata(())
        node = Node()
        for request in requests:
            node.handle(request)
            yield from node.responses()


def main() -> None:
    parser = argparse.ArgumentParser(description="A small resizelet scheduler.")
    parser.add_argument("listen", metavar="unix:///PATH")
    address = parser.parse_args().listen
    if not address.startswith("unix:///"):
        parser.error("it has no TLS, so it listens only on unix:///PATH")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    os.umask(0o077)

    # Nodes ping after 5 s of silence. Zero strikes means that any number is tolerated.
    options = [("grpc.http2.max_ping_strikes", 0)]
    server = grpc.server(ThreadPoolExecutor(MAX_NODES), options=options, maximum_concurrent_rpcs=MAX_NODES)
    scheduler_pb2_grpc.add_SchedulerServiceServicer_to_server(Scheduler(), server)
    server.add_insecure_port(address)
    server.start()
    log.info("ready on %s", address)
    server.wait_for_termination()


if __name__ == "__main__":
    main()
