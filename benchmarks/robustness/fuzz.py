"""Generated and mutated requests for every model on both protocols, with bounds checks on."""

import os
import tempfile
from collections import Counter
from typing import Any

import grpc
import numpy as np

from ringserve.batch import Arrays, InvalidArgumentError
from ringserve.bench.protocols import NativeWire, TritonWire, Wire
from ringserve.bench.script import is_short
from ringserve.bench.workload import usual_requests
from ringserve.client import Client
from ringserve.client.methods import FILTER_HITS, IDENTIFY, RUN
from ringserve.server.launch import ServerProcess
from ringserve.triton.inference_pb2 import ModelInferRequest

ODD_VALUES = np.array(
    [0, -0.0, 1e-45, 1e-30, 1e-3, -1, 0.5, 100, 600, -600, 650, 1727, 2**24, 2**31, 1e19, 3.4e38,
     -3.4e38, np.inf, -np.inf, np.nan],
    np.float32,
)  # fmt: skip
ODD_COUNTS = np.array([0, 1, 2, -1, 10_001, 2**31, 2**32, 2**62, 2**63 - 1, -(2**63)])
ODD_TYPES = ["FP16", "FP64", "INT32", "UINT64", "BYTES", "BOOL", ""]
ALLOWED = {"OK", "INVALID_ARGUMENT", "NOT_FOUND", "DEADLINE_EXCEEDED"}
HANG_S = 60
STREAMED = 20


def generated(example: Arrays, rng: np.random.Generator) -> Arrays:
    """A few rows of a real event, with odd values, counts and now and then shapes."""
    request, events = {}, rng.integers(0, 4)
    for name, rows in example.items():
        rows = rows[rng.integers(0, len(rows), rng.integers(0, 80 if name == "hits" else 5))]
        if rng.random() < 0.2:
            rows[:] = rows[:1]
        for _ in range(rng.integers(0, 3) if rows.size else 0):
            column = rng.integers(rows.shape[1])
            chosen = rng.integers(len(rows)) if rng.random() < 0.7 else slice(None)
            bits = rng.integers(0, 2**32, 1, np.uint32).view(np.float32)
            rows[chosen, column] = rng.choice(ODD_VALUES if rng.random() < 0.7 else bits)
        request[name] = rows[:, :-1].copy() if rng.random() < 0.02 else rows
        if events:
            counts = rng.multinomial(len(rows), np.full(events, 1 / events))
            if rng.random() < 0.05:
                counts[rng.integers(events)] = rng.choice(ODD_COUNTS)
            request[f"{name.removesuffix('s')}_counts"] = counts
    return request


def with_odd_tensor(data: bytes, rng: np.random.Generator) -> bytes:
    request = ModelInferRequest.FromString(data)
    tensor = request.inputs[rng.integers(len(request.inputs))]
    match rng.integers(6):
        case 0:
            tensor.shape[:] = rng.choice(ODD_COUNTS, rng.integers(4)).tolist()
        case 1:
            tensor.datatype = str(rng.choice(ODD_TYPES))
        case 2:
            del request.raw_input_contents[rng.integers(2) :]
        case 3:
            request.outputs.add(name=rng.choice(["status", "mask", "probabilities", "hits"]))
        case 4:
            request.parameters["efficiency"].double_param = float(rng.choice(ODD_VALUES))
        case _:
            name = str(rng.choice(["share_hits", "timeout", "priority"]))
            request.parameters[name].int64_param = int(rng.choice(ODD_COUNTS))
    return request.SerializeToString()


def mutated(data: bytes, rng: np.random.Generator) -> bytes:
    # Most of a message is numbers, so favour its ends, where the structure is.
    at = int(len(data) * rng.beta(0.3, 0.3))
    match rng.integers(4):
        case 0:
            return data[:at]
        case 1:
            return data[:at] + rng.bytes(1) + data[at + 1 :]
        case 2:
            return data[:at] + rng.bytes(int(rng.integers(1, 12))) + data[at:]
        case _:
            return data + data[:at]


def message(model: str, example: Arrays, wire: Wire, rng: np.random.Generator) -> bytes:
    try:
        data = wire.encode(model, generated(example, rng))
    except InvalidArgumentError:
        data = wire.encode(model, example)
    if isinstance(wire, TritonWire) and rng.random() < 0.2:
        data = with_odd_tensor(data, rng)
    return mutated(data, rng) if rng.random() < 0.3 else data


def statuses(channel: Any, wire: Wire, messages: list[bytes], stream: bool) -> list[str]:
    if stream:
        replies = channel.stream_stream(wire.stream)(iter(messages), timeout=HANG_S)
        return [wire.stream_outcome(reply)[1] for reply in replies]
    calls = [channel.unary_unary(wire.unary).future(m, HANG_S) for m in messages]
    timed_out = grpc.StatusCode.DEADLINE_EXCEEDED
    return [
        "HANG" if call.code() is timed_out and "refused" not in call.details() else call.code().name
        for call in calls
    ]


def main() -> None:
    total, rng = 2000 if is_short(__doc__) else 100_000, np.random.default_rng(0)
    seen: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as cache:
        # numba's cache does not record the setting, so checked kernels need a folder of their own.
        checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": cache}
        with (
            ServerProcess(
                environment={} if os.getenv("NUMBA_BOUNDSCHECK") == "1" else checked
            ) as server,
            Client(server.address) as client,
            grpc.insecure_channel(server.address) as channel,
        ):
            models = [(m.name, usual_requests(m.pipeline, 1)[0]) for m in client.models()]
            for _ in range(total // STREAMED):
                model, example = models[rng.integers(len(models))]
                typed = NativeWire(FILTER_HITS if "cluster" in example else IDENTIFY)
                wires: list[Wire] = [TritonWire(), typed, NativeWire(RUN)]
                wire = wires[rng.integers(len(wires))]
                messages = [message(model, example, wire, rng) for _ in range(STREAMED)]
                seen.update(statuses(channel, wire, messages, stream=rng.random() < 0.5))
    print(f"{seen.total():,} of {total:,} requests were answered: {dict(seen)}")
    faults = Counter(line["traceback"] for line in server.log if "traceback" in line)
    if seen.total() != total or set(seen) - ALLOWED or server.process.returncode:
        raise SystemExit("\n".join(["the server failed", *faults]))


if __name__ == "__main__":
    main()
