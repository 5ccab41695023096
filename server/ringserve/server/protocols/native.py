"""The ``ringserve.v1`` protocol."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Arrays, InvalidArgumentError, RingserveError, Signature, quoted
from ringserve.server.answer import Answer
from ringserve.server.model import Model
from ringserve.v1 import service_pb2 as pb
from ringserve.v1.raw import REVISION, chunked_message, columns_field, raw_message
from ringserve.v1.signatures import described
from ringserve.v1.tensors import read_inputs, write_tensor

_FLOAT32, _INT64 = np.dtype(np.float32), np.dtype(np.int64)


class _Codec(ABC):
    """What the messages of every method have in common."""

    def __init__(self, method: str, classes_field: str) -> None:
        self.request_type = chunked_message(f"{method}Request")
        self._method = method
        self._classes_field = classes_field
        self._reply_type = raw_message(f"{method}Reply")

    def target(self, request: Any) -> tuple[str, int, int, int]:
        return request.model, request.version, request.timeout_us, request.priority

    def arguments(self, request: Any, signature: Signature) -> dict[str, Any]:
        given = read_inputs(tensors, signature.arrays) if (tensors := request.arrays) else {}
        self._read_own_fields(request, signature, given)
        if conditions := request.conditions:
            given["conditions"] = conditions
        if request.details:
            given["details"] = True
        return given

    def without_rows(self, request: Any) -> Any:
        return self.request_type(id=request.id)

    def reply(self, request: Any, model: Model, answer: Answer) -> bytes:
        signature = model.pipeline.signature
        if (head := model.reply_heads.get(self)) is None:
            head = model.reply_heads[self] = self._head(model).SerializeToString()
        reply = self._reply_type()
        reply.id = request.id
        timing = reply.timing
        timing.queue_us = 1e6 * answer.queue_s
        timing.features_us = 1e6 * answer.features_s
        timing.inference_us = 1e6 * answer.inference_s
        timing.batch_size = answer.batch_size
        timing.batch_requests = answer.batch_requests
        self._write_outputs(reply, signature, answer.outputs)
        # Protobuf merges messages that follow one another.
        encoded: bytes = head + reply.SerializeToString()
        return encoded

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
    def _write_outputs(self, reply: Any, signature: Signature, outputs: Arrays) -> None: ...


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

    def _write_outputs(self, reply: Any, signature: Signature, outputs: Arrays) -> None:
        for name, values in outputs.items():
            write_tensor(reply.arrays.add(name=name, per=signature.every_output[name].per), values)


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
                values = _numbers(name, getattr(request, name), _FLOAT32)
                width = getattr(request, width_name) or usual_width
                # Values that fill no whole rows stay flat, for validation to name.
                given[name] = values if len(values) % width else values.reshape(-1, width)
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

    def _write_outputs(self, reply: Any, signature: Signature, outputs: Arrays) -> None:
        for spec in signature.outputs:
            setattr(reply, spec.name, outputs[spec.name].tobytes())
        if len(outputs) > len(signature.outputs):
            for spec in signature.details:
                write_tensor(reply.details.add(name=spec.name, per=spec.per), outputs[spec.name])

    def _head(self, model: Model) -> Any:
        reply = super()._head(model)
        for output in model.pipeline.signature.outputs:
            if hasattr(reply, flag := f"has_{output.name}"):
                setattr(reply, flag, True)
        return reply


def _numbers(name: str, chunks: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    data = chunks[0] if len(chunks) == 1 else b"".join(chunks)
    if len(data) % dtype.itemsize:
        raise InvalidArgumentError(f"{name} has {len(data):,} bytes, which are no whole numbers")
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
