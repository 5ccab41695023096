"""The ``ringserve.v1`` protocol. Fields are matched to a signature's arrays by name."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ringserve.batch import InvalidArgumentError, RingserveError, Signature
from ringserve.server.answer import Answer
from ringserve.server.model import Model
from ringserve.v1 import service_pb2 as pb
from ringserve.v1.raw import columns_field, raw_message


class NativeCodec:
    """The messages of one method, such as ``Identify``."""

    def __init__(self, method: str, classes_field: str) -> None:
        self.request_type = getattr(pb, f"{method}Request")
        self._method = method
        self._classes_field = classes_field
        self._reply_type = raw_message(f"{method}Reply")
        self._fields = frozenset(self.request_type.DESCRIPTOR.fields_by_name)

    def target(self, request: Any) -> tuple[str, int, int, int]:
        return request.model, request.version, request.timeout_us, request.priority

    def arguments(self, request: Any, signature: Signature) -> dict[str, Any]:
        if not signature.arguments - {"conditions", "details"} <= self._fields:
            takes = " and ".join(spec.name for spec in signature.inputs)
            raise InvalidArgumentError(
                f"model {request.model} takes {takes}, which {self._method} does not carry; "
                "use the call that does"
            )
        given: dict[str, Any] = {}
        for spec in signature.inputs:
            values = np.asarray(getattr(request, spec.name), np.float32)
            width = getattr(request, columns_field(spec.counts)) or len(spec.columns)
            # Values that fill no whole rows stay flat, for validation to name.
            given[spec.name] = values if len(values) % width else values.reshape(-1, width)
            if len(counts := getattr(request, spec.counts)) or request.no_events:
                given[spec.counts] = np.asarray(counts, np.int64)
            if spec.shareable:
                given[spec.share_flag] = getattr(request, spec.share_flag)
        for option in signature.options:
            if request.HasField(option.name):
                given[option.name] = getattr(request, option.name)
        return given

    def without_rows(self, request: Any) -> Any:
        return self.request_type(id=request.id)

    def reply(self, request: Any, model: Model, answer: Answer) -> bytes:
        if (head := model.reply_heads.get(self)) is None:
            head = model.reply_heads[self] = self._head(model)
        reply = self._reply_type.FromString(head)
        reply.id = request.id
        timing = reply.timing
        timing.queue_us = 1e6 * answer.queue_s
        timing.features_us = 1e6 * answer.features_s
        timing.inference_us = 1e6 * answer.inference_s
        timing.batch_size = answer.batch_size
        timing.batch_requests = answer.batch_requests
        for name, values in answer.outputs.items():
            setattr(reply, name, values.tobytes())
        encoded: bytes = reply.SerializeToString()
        return encoded

    def stream_reply(self, reply: bytes) -> bytes:
        return reply

    def stream_error(self, request: Any | None, error: RingserveError) -> bytes:
        failure = {"code": error.code, "message": str(error)}
        reply = self._reply_type(id=0 if request is None else request.id, error=failure)
        return bytes(reply.SerializeToString())

    def _head(self, model: Model) -> bytes:
        signature = model.pipeline.signature
        reply = self._reply_type(
            model=_provenance(model), **{self._classes_field: signature.classes}
        )
        for output in signature.outputs:
            if hasattr(reply, flag := f"has_{output.name}"):
                setattr(reply, flag, True)
        return bytes(reply.SerializeToString())


def _provenance(model: Model) -> dict[str, Any]:
    return {"name": model.name, "version": model.version, **model.provenance}


def list_models(models: Iterable[Model]) -> pb.ListModelsReply:
    reply = pb.ListModelsReply()
    for model in models:
        signature = model.pipeline.signature
        reply.models.add(
            model=_provenance(model),
            pipeline=model.pipeline.bundle.manifest.pipeline,
            inputs=[pb.Array(name=spec.name, columns=spec.columns) for spec in signature.inputs],
            outputs=[pb.Array(name=spec.name, columns=spec.columns) for spec in signature.outputs],
        )
    return reply


CODECS = {
    "Identify": NativeCodec("Identify", "species"),
    "FilterHits": NativeCodec("FilterHits", "labels"),
}
"""By method. Each also has a streaming form, whose name ends in ``Stream``."""
