"""Requests as bytes, ahead of time, so that the generator spends its core on sending."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from ringserve.batch import Arrays
from ringserve.client.methods import RUN, Method
from ringserve.triton import inference_pb2 as triton
from ringserve.triton.config import DATATYPES
from ringserve.triton.config import SERVICE as TRITON_SERVICE
from ringserve.v1 import service_pb2 as v1
from ringserve.v1.raw import SERVICE

ProtocolName = Literal["ringserve", "triton"]
STAGES = ("queue_us", "features_us", "inference_us", "batch_size")


class Wire(Protocol):
    unary: str
    stream: str

    def encode(self, model: str, arrays: Arrays, stream_timeout: float | None = None) -> bytes: ...

    def numbered(self, request: bytes, number: int) -> bytes:
        """With an id. Protobuf merges messages that are written one after another."""

    def stream_outcome(self, reply: bytes) -> tuple[str, str]:
        """A streamed reply's id, if it has one, and the name of its status."""

    def stages(self, reply: bytes, streamed: bool) -> dict[str, float]:
        """What the server says of its own time, if anything."""


class NativeWire:
    def __init__(self, method: Method[Any], priority: int = 0) -> None:
        self._method, self._priority = method, priority
        self.unary = f"/{SERVICE}/{method.name}"
        self.stream = f"/{SERVICE}/{method.stream_name}"
        self._request = getattr(v1, f"{method.name}Request")
        self._reply = getattr(v1, f"{method.name}Reply")

    def encode(self, model: str, arrays: Arrays, stream_timeout: float | None = None) -> bytes:
        given = {**arrays, "priority": self._priority}
        return self._method.encode(model, None, given, stream_timeout)

    def numbered(self, request: bytes, number: int) -> bytes:
        return request + bytes(self._request(id=number).SerializeToString())

    def stream_outcome(self, reply: bytes) -> tuple[str, str]:
        message = self._reply.FromString(reply)
        return str(message.id or ""), message.error.code or "OK"

    def stages(self, reply: bytes, streamed: bool) -> dict[str, float]:
        timing = self._reply.FromString(reply).timing
        return {stage: getattr(timing, stage) for stage in STAGES}


class TritonWire:
    unary = f"/{TRITON_SERVICE}/ModelInfer"
    stream = f"/{TRITON_SERVICE}/ModelStreamInfer"

    def __init__(self, priority: int = 0) -> None:
        self._priority = priority

    def encode(self, model: str, arrays: Arrays, stream_timeout: float | None = None) -> bytes:
        request = triton.ModelInferRequest(model_name=model)
        for name, array in arrays.items():
            request.inputs.add(name=name, datatype=DATATYPES[array.dtype.name], shape=array.shape)
            request.raw_input_contents.append(array.tobytes())
        if stream_timeout:
            request.parameters["timeout"].int64_param = round(1e6 * stream_timeout)
        if self._priority:
            request.parameters["priority"].uint64_param = self._priority
        return request.SerializeToString()

    def numbered(self, request: bytes, number: int) -> bytes:
        return request + triton.ModelInferRequest(id=str(number)).SerializeToString()

    def stream_outcome(self, reply: bytes) -> tuple[str, str]:
        message = triton.ModelStreamInferResponse.FromString(reply)
        response = message.infer_response
        code = response.parameters["error_code"].string_param or "UNKNOWN"
        return response.id, code if message.error_message else "OK"

    def stages(self, reply: bytes, streamed: bool) -> dict[str, float]:
        if streamed:
            given = triton.ModelStreamInferResponse.FromString(reply).infer_response.parameters
        else:
            given = triton.ModelInferResponse.FromString(reply).parameters
        return {stage: given[stage].int64_param for stage in STAGES if stage in given}


@dataclass(frozen=True)
class Target:
    """One model's share of the load."""

    model: str
    wire: Wire
    requests: list[bytes]
    events_each: int = 1
    weight: float = 1.0

    @classmethod
    def of(
        cls,
        model: str,
        requests: Sequence[Arrays],
        protocol: ProtocolName = "ringserve",
        weight: float = 1.0,
        stream_timeout: float | None = None,
        priority: int = 0,
        method: Method[Any] = RUN,
    ) -> "Target":
        wire: Wire = TritonWire(priority) if protocol == "triton" else NativeWire(method, priority)
        counts = [array for name, array in requests[0].items() if name.endswith("_counts")]
        encoded = [wire.encode(model, request, stream_timeout) for request in requests]
        return cls(model, wire, encoded, len(counts[0]) if counts else 1, weight)


def write_perf_analyzer_input(requests: Sequence[Arrays], path: Path) -> None:
    """The file for perf_analyzer's ``--input-data``."""

    def tensors(request: Arrays) -> dict[str, Any]:
        return {n: {"content": a.ravel().tolist(), "shape": a.shape} for n, a in request.items()}

    path.write_text(json.dumps({"data": [tensors(request) for request in requests]}))
