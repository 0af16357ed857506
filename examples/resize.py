"""Sets a pod's CPU through resizelet's gRPC API, and prints the outcome.

From the top of the checkout, or from /usr/share/doc/resizelet if the package is installed:

    pip install grpcio grpcio-tools
    mkdir generated
    python -m grpc_tools.protoc -I proto \\
        --python_out=generated --grpc_python_out=generated proto/resizelet/v1/*.proto
    sudo PYTHONPATH=generated python examples/resize.py web 1500
"""

import argparse
import sys

import grpc
from resizelet.v1 import pod_pb2, service_pb2, service_pb2_grpc


def resize(socket: str, name: str, millicores: int) -> pod_pb2.Verdict:
    cpu = service_pb2.ResourceListChanges(cpu_millis=service_pb2.Change(set=millicores))
    container = service_pb2.ContainerResize(resources=service_pb2.ResourceChanges(requests=cpu, limits=cpu))
    # Without the authority, gRPC sends the socket's path in its place, which the server refuses.
    with grpc.insecure_channel(f"unix://{socket}", [("grpc.default_authority", "localhost")]) as channel:
        reply: service_pb2.ResizePodResponse = service_pb2_grpc.ResizeletServiceStub(channel).ResizePod(
            service_pb2.ResizePodRequest(name=name, containers=[container])
        )
    return reply.verdict


def main() -> int:
    parser = argparse.ArgumentParser(description="Sets a pod's CPU request and limit.")
    parser.add_argument("name")
    parser.add_argument("millicores", type=int)
    parser.add_argument("--socket", default="/run/resizelet/resizelet.sock")
    arguments = parser.parse_args()
    try:
        verdict = resize(arguments.socket, arguments.name, arguments.millicores)
    except grpc.RpcError as error:
        print(error.details(), file=sys.stderr)
        return 1
    # The generated types leave out an enum's methods.
    print(pod_pb2.Outcome.Name(verdict.outcome), verdict.message)  # type: ignore[attr-defined]
    return 0 if verdict.outcome == pod_pb2.OUTCOME_APPLIED else 1


if __name__ == "__main__":
    sys.exit(main())
