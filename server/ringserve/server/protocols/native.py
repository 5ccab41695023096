"""The ``ringserve.v1`` protocol."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Arrays, InvalidArgumentError, RingserveError, Signature, quoted
from ringserve.server.answer import Answer, Asked
from ringserve.server.model import Model
from ringserve.server.protocols.pieces import contents, opening
from ringserve.v1 import service_pb2 as pb
from ringserve.v1.raw import REVISION, chunked_message, columns_field, raw_message
from ringserve.v1.signatures import described
from ringserve.v1.tensors import read_inputs, sendable

_FLOAT32, _INT64 = np.dtype(np.float32), np.dtype(np.int64)
_NO_ID = Asked(0)
# A `Timing`'s three floats, each after its tag.
_STAGES = struct.Struct("<BfBfBf")
_QUEUE, _FEATURES, _INFERENCE = (
    pb.Timing.DESCRIPTOR.fields_by_name[f"{stage}_us"].number << 3 | 5
    for stage in ("queue", "features", "inference")
)


class _Codec(ABC):
    """What the messages of every method have in common."""

    def __init__(self, method: str, classes_field: str) -> None:
        self.request_type = chunked_message(f"{method}Request")
        self._method = method
        self._classes_field = classes_field
        self._reply_type = raw_message(f"{method}Reply")
        self._field_numbers = {
            field.name: field.number for field in self._reply_type.DESCRIPTOR.fields
        }

    def target(self, request: Any) -> tuple[str, int, int, int]:
        return request.model, request.version, request.timeout_us, request.priority

    def read(self, request: Any, signature: Signature) -> tuple[dict[str, Any], Asked]:
        given = read_inputs(tensors, signature.arrays) if (tensors := request.arrays) else {}
        self._read_own_fields(request, signature, given)
        if conditions := request.conditions:
            given["conditions"] = conditions
        if request.details:
            given["details"] = True
        return given, Asked(number) if (number := request.id) else _NO_ID

    def reply(self, asked: Asked, model: Model, answer: Answer) -> bytes:
        if (head := model.reply_heads.get(self)) is None:
            head = model.reply_heads[self] = self._head(model).SerializeToString()
        stages = _STAGES.pack(
            _QUEUE, 1e6 * answer.queue_s,
            _FEATURES, 1e6 * answer.features_s,
            _INFERENCE, 1e6 * answer.inference_s,
        )  # fmt: skip
        timing = _timing(self._field_numbers["timing"], answer.batch_size, answer.batch_requests)
        pieces = [head, timing, stages]
        if asked.id:
            pieces.append(self._reply_type(id=asked.id).SerializeToString())
        self._add_outputs(pieces, model.pipeline.signature, answer.outputs)
        return b"".join(pieces)

    def stream_reply(self, reply: bytes) -> bytes:
        return reply

    def stream_error(self, request: Any | None, error: RingserveError) -> bytes:
        failure = {"code": error.code, "message": str(error)}
        reply = self._reply_type(id=0 if request is None else request.id, error=failure)
        return bytes(reply.SerializeToString())

    def _head(self, model: Model) -> Any:
        """The part of a reply that never changes."""
        classes = {self._classes_field: model.pipeline.signature.classes}
        return self._reply_type(model=_provenance(model), **classes)

    @abstractmethod
    def _read_own_fields(
        self, request: Any, signature: Signature, given: dict[str, Any]
    ) -> None: ...

    @abstractmethod
    def _add_outputs(self, pieces: list[Any], signature: Signature, outputs: Arrays) -> None: ...


class RunCodec(_Codec):
    """The generic call, which carries any signature."""

    def _read_own_fields(self, request: Any, signature: Signature, given: dict[str, Any]) -> None:
        if not (options := request.options):
            return
        flags = {spec.share_flag for spec in signature.inputs if spec.shareable}
        known = flags | {option.name for option in signature.options}
        for name, value in options.items():
            if name not in known:
                raise InvalidArgumentError(
                    f"this model takes no option {quoted(name)}; "
                    f"it takes {', '.join(sorted(known)) or 'none'}"
                )
            given[name] = bool(value) if name in flags and value in (0, 1) else value

    def _add_outputs(self, pieces: list[Any], signature: Signature, outputs: Arrays) -> None:
        for name, values in outputs.items():
            pieces += _tensor(
                self._field_numbers["arrays"], name, signature.every_output[name].per, values
            )


class TypedCodec(_Codec):
    """A method such as ``Identify``, whose fields are matched to a signature's arrays by name."""

    def __init__(self, method: str, classes_field: str, flags_field: str) -> None:
        super().__init__(method, classes_field)
        self._takes = frozenset(self.request_type.DESCRIPTOR.fields_by_name)
        self._needs = {"probabilities": "float32", flags_field: "int64"}
        self._gives = self._needs | ({"cherenkov_angle": "float32"} if method == "Identify" else {})
        self._checked: dict[int, tuple[Signature, list[tuple[str, str, str, int]]]] = {}

    def _fields(self, request: Any, signature: Signature) -> list[tuple[str, str, str, int]]:
        """Each input's fields for its rows, counts and width, and the model's own width."""
        if known := self._checked.get(id(signature)):
            return known[1]
        gives = {out.name: out.dtype for out in signature.outputs}.items()
        fits = self._needs.items() <= gives <= self._gives.items()
        if not (fits and signature.inputs and signature.arguments <= self._takes):
            takes = [spec.name for spec in signature.inputs] or signature.arrays
            raise InvalidArgumentError(
                f"model {request.model} takes {' and '.join(takes)} "
                f"and gives {' and '.join(out.name for out in signature.outputs)}, "
                f"which {self._method} does not carry; use the call that does, or Run"
            )
        fields = [
            (s.name, s.counts, columns_field(s.counts), len(s.columns)) for s in signature.inputs
        ]
        # With the signature itself, so that its id is never another's.
        self._checked[id(signature)] = signature, fields
        return fields

    def _read_own_fields(self, request: Any, signature: Signature, given: dict[str, Any]) -> None:
        for name, counts_name, width_name, usual_width in self._fields(request, signature):
            if name not in given:
                width = getattr(request, width_name) or usual_width
                given[name] = _numbers(name, getattr(request, name), _FLOAT32, width)
            elif getattr(request, name):
                raise InvalidArgumentError(f"{name} is sent twice")
            if (chunks := getattr(request, counts_name)) or request.no_events:
                counts = _numbers(counts_name, chunks, _INT64)
                if len(counts) or request.no_events:
                    given[counts_name] = counts
        for spec in signature.inputs:
            if spec.shareable:
                given[spec.share_flag] = getattr(request, spec.share_flag)
        for option in signature.options:
            if request.HasField(option.name):
                given[option.name] = getattr(request, option.name)

    def _add_outputs(self, pieces: list[Any], signature: Signature, outputs: Arrays) -> None:
        for spec in signature.outputs:
            values = outputs[spec.name]
            pieces += opening(self._field_numbers[spec.name], values.nbytes), contents(values)
        if len(outputs) > len(signature.outputs):
            for spec in signature.details:
                pieces += _tensor(
                    self._field_numbers["details"], spec.name, spec.per, outputs[spec.name]
                )

    def _head(self, model: Model) -> Any:
        reply = super()._head(model)
        for output in model.pipeline.signature.outputs:
            if hasattr(reply, flag := f"has_{output.name}"):
                setattr(reply, flag, True)
        return reply


@lru_cache(maxsize=4096)
def _timing(field: int, batch_size: int, batch_requests: int) -> bytes:
    """All of it but the stages. They follow in the same field, as some parsers merge no two."""
    sizes = pb.Timing(batch_size=batch_size, batch_requests=batch_requests).SerializeToString()
    return opening(field, len(sizes) + _STAGES.size) + sizes


def _tensor(field: int, name: str, per: str, values: NDArray[Any]) -> tuple[bytes, Any]:
    dtype, values = sendable(values)
    head = _tensor_head(field, name, per, dtype, values.shape, values.nbytes)
    return head, contents(values)


@lru_cache(maxsize=4096)
def _tensor_head(
    field: int, name: str, per: str, dtype: str, shape: tuple[int, ...], nbytes: int
) -> bytes:
    """All of a `Tensor` but its values."""
    described = pb.Tensor(name=name, per=per, dtype=dtype, shape=shape).SerializeToString()
    described += opening(pb.Tensor.DATA_FIELD_NUMBER, nbytes)
    return opening(field, len(described) + nbytes) + described


def _numbers(name: str, chunks: Any, dtype: np.dtype[Any], width: int = 0) -> NDArray[Any]:
    """In rows of ``width``. Values that fill no whole rows stay flat, for validation to name."""
    data = chunks[0] if len(chunks) == 1 else b"".join(chunks)
    nbytes, row_bytes = len(data), width * dtype.itemsize
    if row_bytes and not nbytes % row_bytes:
        return np.ndarray((nbytes // row_bytes, width), dtype, data)
    if nbytes % dtype.itemsize:
        raise InvalidArgumentError(f"{name} has {nbytes:,} bytes, which are no whole numbers")
    return np.frombuffer(data, dtype)


def _provenance(model: Model) -> dict[str, Any]:
    return {"name": model.name, "version": model.version, "revision": REVISION, **model.provenance}


def list_models(models: Iterable[Model]) -> pb.ListModelsReply:
    reply = pb.ListModelsReply()
    for model in models:
        listed = reply.models.add(
            model=_provenance(model), pipeline=model.pipeline.bundle.manifest.pipeline
        )
        listed.MergeFrom(described(model.pipeline.signature))
    return reply


CODECS = {
    "Identify": TypedCodec("Identify", "species", "status"),
    "FilterHits": TypedCodec("FilterHits", "labels", "mask"),
    "Run": RunCodec("Run", "classes"),
}
"""By method. Each also has a streaming form, whose name ends in ``Stream``."""
