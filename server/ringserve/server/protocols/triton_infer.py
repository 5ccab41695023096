"""Triton's ModelInfer messages."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from ringserve.batch import InvalidArgumentError, RingserveError, Signature, quoted
from ringserve.server.answer import Answer, Asked
from ringserve.server.model import Model
from ringserve.server.protocols.parsing import version_number
from ringserve.server.protocols.pieces import contents, opening
from ringserve.server.protocols.triton_tensors import read_inputs, read_outputs, value_of
from ringserve.triton import inference_pb2 as pb
from ringserve.triton.config import DATATYPES, float_copies

_LONGEST_ID = 8192
_MOST_FORMS, _LONGEST_DESCRIPTION = 1024, 1024
_CONDITION = "conditions."
_Reply = pb.ModelInferResponse
_FINAL = _Reply(
    parameters={"triton_final_response": pb.InferParameter(bool_param=True)}
).SerializeToString()


@dataclass(slots=True)
class _Form:
    """A request but for its id and numbers. Callers repeat a few, which are slow to read."""

    signature: Signature
    """Kept so that its id is never another's."""
    layouts: list[tuple[str, tuple[int, ...], np.dtype[Any], int]]
    options: dict[str, Any]
    wanted: list[str]

    def filled(self, raw: list[bytes]) -> dict[str, Any] | None:
        """The model's arguments, if the contents fit."""
        if len(raw) != len(self.layouts):
            return None
        given = self.options.copy()
        for index, (name, shape, dtype, nbytes) in enumerate(self.layouts):
            if len(raw[index]) != nbytes:
                return None
            given[name] = np.ndarray(shape, dtype, raw[index])
        return given


class TritonCodec:
    request_type = pb.ModelInferRequest

    def __init__(self) -> None:
        self._forms: dict[tuple[int, bytes], _Form] = {}

    def target(self, request: pb.ModelInferRequest) -> tuple[str, int, int, int]:
        timeout_us = priority = 0
        if parameters := request.parameters:
            timeout_us, priority = _whole(parameters, "timeout"), _whole(parameters, "priority")
        return request.model_name, version_number(request.model_version), timeout_us, priority

    def read(
        self, request: pb.ModelInferRequest, signature: Signature
    ) -> tuple[dict[str, Any], Asked]:
        if len(request_id := request.id) > _LONGEST_ID:
            raise InvalidArgumentError(f"the id is too long; send at most {_LONGEST_ID} characters")
        raw = request.raw_input_contents[:]
        key = id(signature), _description(request, request_id) if raw else b""
        if (form := self._forms.get(key)) and (given := form.filled(raw)):
            return given, Asked(request_id, form.wanted)
        arrays = read_inputs(request.inputs, raw, signature)
        wanted = read_outputs(request.outputs, signature)
        options = _options(request.parameters, wanted, signature)
        if 0 < len(key[1]) <= _LONGEST_DESCRIPTION:
            if len(self._forms) >= _MOST_FORMS:
                self._forms.clear()
            layouts = [(name, a.shape, a.dtype, a.nbytes) for name, a in arrays.items()]
            self._forms[key] = _Form(signature, layouts, options, wanted)
        return arrays | options, Asked(request_id, wanted)

    def reply(self, asked: Asked, model: Model, answer: Answer) -> bytes:
        if (fixed := model.reply_heads.get(self)) is None:
            signature = model.pipeline.signature
            usual = [out.name for out in signature.outputs]
            fixed = model.reply_heads[self] = _head(model), usual, float_copies(signature)
        head, usual, copies = fixed
        # Whole microseconds, since clients older than `double_param` would see nothing.
        pieces: list[Any] = [
            head,
            _parameter("queue_us", int(1e6 * answer.queue_s)),
            _parameter("features_us", int(1e6 * answer.features_s)),
            _parameter("inference_us", int(1e6 * answer.inference_s)),
            _parameter("batch_size", answer.batch_size),
        ]
        if request_id := str(asked.id).encode():
            pieces += opening(_Reply.ID_FIELD_NUMBER, len(request_id)), request_id
        outputs = answer.outputs
        for name in asked.outputs or usual:
            values = outputs[name] if name in outputs else outputs[copies[name]].astype("f")
            description = _output(name, values.dtype, values.shape, values.nbytes)
            pieces += description, contents(values)
        return b"".join(pieces)

    def stream_reply(self, reply: bytes) -> bytes:
        field = pb.ModelStreamInferResponse.INFER_RESPONSE_FIELD_NUMBER
        return b"".join((opening(field, len(reply) + len(_FINAL)), reply, _FINAL))

    def stream_error(self, request: Any | None, error: RingserveError) -> bytes:
        request_id = "" if request is None else request.id
        # tritonclient passes on an error's text alone, so the id goes there too, as in Triton.
        text = f"[request id: {quoted(request_id)}] {error}" if request_id else str(error)
        reply = _Reply(id=request_id)
        reply.parameters["error_code"].string_param = error.code
        failure = pb.ModelStreamInferResponse(error_message=text).SerializeToString()
        return failure + self.stream_reply(reply.SerializeToString())


def _description(request: pb.ModelInferRequest, request_id: str) -> bytes:
    """``request`` encoded with no id and no raw contents. It loses the contents."""
    request.ClearField("raw_input_contents")
    request.id = ""
    description = request.SerializeToString()
    request.id = request_id
    return description


def _options(
    parameters: Mapping[str, pb.InferParameter], wanted: list[str], signature: Signature
) -> dict[str, Any]:
    """The model's arguments that are no arrays."""
    given: dict[str, Any] = {}
    for detail in signature.details if wanted else ():
        if detail.name in wanted:
            given["details"] = True
    if not parameters:
        return given
    for spec in signature.inputs:
        if spec.shareable and spec.share_flag in parameters:
            given[spec.share_flag] = value_of(parameters[spec.share_flag])
    for option in signature.options:
        if option.name in parameters:
            given[option.name] = _number(value_of(parameters[option.name]))
    if not signature.tensors:
        given["conditions"] = {
            name.removeprefix(_CONDITION): _number(value_of(parameters[name]))
            for name in parameters
            if name.startswith(_CONDITION)
        }
    return given


def _whole(parameters: Mapping[str, pb.InferParameter], name: str) -> int:
    if name not in parameters:
        return 0
    return max(parameters[name].int64_param, parameters[name].uint64_param)


def _number(value: Any) -> Any:
    """Clients older than `double_param` can send a fraction only as text."""
    if isinstance(value, str):
        with suppress(ValueError):
            return float(value)
    return value


def _head(model: Model) -> bytes:
    reply = _Reply(model_name=model.name, model_version=str(model.version))
    for key, text in model.provenance.items():
        reply.parameters[key].string_param = text
    return reply.SerializeToString()


@lru_cache(maxsize=4096)
def _parameter(name: str, value: int) -> bytes:
    reply = _Reply()
    reply.parameters[name].int64_param = value
    return reply.SerializeToString()


@lru_cache(maxsize=4096)
def _output(name: str, dtype: Any, shape: tuple[int, ...], nbytes: int) -> bytes:
    """An output's description, and all of its raw contents but the values."""
    reply = _Reply()
    reply.outputs.add(name=name, datatype=DATATYPES[dtype.name], shape=shape)
    return reply.SerializeToString() + opening(_Reply.RAW_OUTPUT_CONTENTS_FIELD_NUMBER, nbytes)
