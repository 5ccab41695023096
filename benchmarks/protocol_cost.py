"""The server's time for an event by Triton's protocol, over its time by ringserve.v1.

python benchmarks/protocol_cost.py [MODEL ...]
"""

import argparse
from collections.abc import Sequence
from statistics import median
from time import perf_counter
from typing import Any

import grpc

from ringserve.bench.protocols import Target
from ringserve.bench.table import table
from ringserve.bench.workload import usual_requests
from ringserve.runtime.registry import pipeline_class, shipped_models
from ringserve.server.launch import ServerProcess
from ringserve.triton import inference_pb2 as pb
from ringserve.triton.config import SERVICE

Wanted = pb.ModelInferRequest.InferRequestedOutputTensor
EVENTS = 16


def compare(channel: grpc.Channel, model: str, seconds: float) -> list[float]:
    """Each protocol's time from message to reply in the server, their ratio, and that of calls."""
    events = usual_requests(model, EVENTS)
    ours, theirs = (Target.of(model, events, protocol) for protocol in ("ringserve", "triton"))
    # As the experiments' clients do, give an id and name every output.
    outputs = [Wanted(name=out.name) for out in pipeline_class(model).signature.outputs]
    extra = pb.ModelInferRequest(id="1", outputs=outputs).SerializeToString()
    statistics: Any = channel.unary_unary(
        f"/{SERVICE}/ModelStatistics",
        pb.ModelRequest.SerializeToString,
        pb.ModelStatisticsResponse.FromString,
    )

    def server_ns() -> int:
        return int(
            statistics(pb.ModelRequest(name=model)).model_stats[0].inference_stats.success.ns
        )

    def turn(method: str, requests: Sequence[bytes]) -> tuple[float, float]:
        call: Any = channel.unary_unary(method)
        before, began = server_ns(), perf_counter()
        for request in requests:
            call(request)
        elapsed = perf_counter() - began
        return 1e-3 * (server_ns() - before) / EVENTS, elapsed

    named = [request + extra for request in theirs.requests]
    pairs, end = [], perf_counter() + seconds
    while perf_counter() < end:
        our_us, our_calls = turn(ours.wire.unary, ours.requests)
        us, calls = turn(theirs.wire.unary, named)
        pairs.append((our_us, us, us / our_us, calls / our_calls))
    return list(map(median, zip(*pairs, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(shipped_models()))
    parser.add_argument("--seconds", type=float, default=3.0, help="for each model")
    args = parser.parse_args()
    with (
        ServerProcess("--only", *args.models) as server,
        grpc.insecure_channel(server.address) as c,
    ):
        rows = [[model, *compare(c, model, args.seconds)] for model in args.models]
    head = ["model", "ringserve.v1 us", "Triton's us", "ratio (goal: 1.1)", "ratio of round trips"]
    print(table([head, *rows]))


if __name__ == "__main__":
    main()
