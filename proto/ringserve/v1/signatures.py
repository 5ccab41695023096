"""A `Signature` to and from the ``Model`` message of ``ListModels``."""

from typing import Any

from ringserve.batch import Condition, Input, Option, Output, Signature
from ringserve.batch.signature import Tensor, Tensors
from ringserve.v1 import service_pb2 as pb


def described(signature: Signature) -> pb.Model:
    if tensors := signature.tensors:
        return pb.Model(
            plain=True,
            max_batch_size=tensors.max_batch_size,
            inputs=[pb.Array(**vars(tensor)) for tensor in tensors.inputs],
            outputs=[pb.Array(**vars(tensor)) for tensor in tensors.outputs],
        )
    return pb.Model(
        inputs=[_input_message(spec) for spec in signature.inputs],
        outputs=[pb.Array(**vars(out)) for out in signature.outputs],
        details=[pb.Array(**vars(out)) for out in signature.details],
        truth=pb.Array(**vars(signature.truth)),
        options=[
            pb.Range(name=o.name, low=o.low, high=o.high, default_value=o.default)
            for o in signature.options
        ],
        conditions=[pb.Range(**vars(condition)) for condition in signature.conditions],
        time_origin=signature.time_origin or "",
    )


def signature_of(model: pb.Model) -> Signature:
    if model.plain:
        inputs, outputs = (
            tuple(Tensor(each.name, each.dtype, tuple(each.shape)) for each in arrays)
            for arrays in (model.inputs, model.outputs)
        )
        return Tensors(inputs, outputs, model.max_batch_size).signature()
    return Signature(
        tuple(map(_input, model.inputs)),
        tuple(map(_output, model.outputs)),
        _output(model.truth),
        tuple(Option(o.name, o.default_value, o.low, o.high) for o in model.options),
        tuple(Condition(c.name, c.low, c.high, c.unit) for c in model.conditions),
        tuple(map(_output, model.details)),
        model.time_origin or None,
    )


_INPUT_NUMBERS = ("max_per_event", "min_per_event", "finite", "shareable")


def _input_message(spec: Input) -> pb.Array:
    fields = ("name", "counts", "columns", "units", *_INPUT_NUMBERS)
    return pb.Array(dtype="float32", **{field: getattr(spec, field) for field in fields})


def _input(array: pb.Array) -> Input:
    numbers = {field: getattr(array, field) for field in _INPUT_NUMBERS}
    return Input(array.name, array.counts, tuple(array.columns), tuple(array.units), **numbers)


def _output(array: Any) -> Output:
    return Output(array.name, array.per, tuple(array.columns), array.dtype)
