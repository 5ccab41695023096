"""The tensors of a ModelInfer request. A shape is only ever compared, and never allocated."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Arrays, InvalidArgumentError, Signature, quoted
from ringserve.triton import inference_pb2 as pb

_Input = pb.ModelInferRequest.InferInputTensor
_Output = pb.ModelInferRequest.InferRequestedOutputTensor

_SHARED = "shared_memory_region"
# Each datatype's raw form, and the field of its typed form.
_TYPES: dict[str, tuple[np.dtype[Any], str]] = {
    "FP16": (np.dtype("<f2"), "fp32_contents"),
    "FP32": (np.dtype("<f4"), "fp32_contents"),
    "FP64": (np.dtype("<f8"), "fp64_contents"),
    **{f"INT{8 * n}": (np.dtype(f"<i{n}"), "int_contents") for n in (1, 2, 4)},
    **{f"UINT{8 * n}": (np.dtype(f"<u{n}"), "uint_contents") for n in (1, 2, 4)},
    "INT64": (np.dtype("<i8"), "int64_contents"),
    "UINT64": (np.dtype("<u8"), "uint64_contents"),
}


def value_of(parameter: pb.InferParameter) -> Any:
    choice = parameter.WhichOneof("parameter_choice")
    return getattr(parameter, choice) if choice else None


def read_inputs(request: pb.ModelInferRequest, signature: Signature) -> Arrays:
    """Each input's numbers, by name."""
    tensors, raw = request.inputs, request.raw_input_contents
    count = len(tensors)
    if len(raw) != count:
        # An input in shared memory is one that comes without raw contents.
        if shared := [t.name for t in tensors[: len(signature.arrays)] if _SHARED in t.parameters]:
            raise InvalidArgumentError(
                f"input {quoted(shared[0])} is in shared memory, which is not supported; "
                "send its contents"
            )
        if raw:
            raise InvalidArgumentError(
                f"{count} inputs come with {len(raw)} raw_input_contents; send one for each"
            )
    arrays: Arrays = {}
    # By index, because protobuf's lists end a loop with an exception, which is slow.
    for index in range(count):
        tensor = tensors[index]
        if (name := tensor.name) in arrays or name not in signature.arrays:
            raise InvalidArgumentError(
                f"input {quoted(name)} is {'sent twice' if name in arrays else 'unknown'}; "
                f"this model takes {', '.join(signature.arrays)}"
            )
        arrays[name] = _raw(tensor, raw[index]) if raw else _typed(tensor)
    return arrays


def _layout(tensor: _Input) -> tuple[list[int], np.dtype[Any], str]:
    if (known := _TYPES.get(tensor.datatype)) is None:
        raise InvalidArgumentError(
            f"{tensor.name} has datatype {quoted(tensor.datatype)}; send FP32 rows and INT64 counts"
        )
    shape = tensor.shape[:3]
    # The shift leaves something of a negative size, as of a huge one.
    if not 1 <= len(shape) <= 2 or (shape[0] | shape[-1]) >> 31:
        raise InvalidArgumentError(
            f"{tensor.name} has shape {tensor.shape[:8]}; send [rows, columns], or [events] for "
            "counts, with no batch dimension"
        )
    return shape, *known


def _raw(tensor: _Input, raw: bytes) -> NDArray[Any]:
    shape, dtype, _ = _layout(tensor)
    if tensor.HasField("contents") and tensor.contents.ListFields():
        raise InvalidArgumentError(f"{tensor.name} has both raw and typed contents; send only one")
    if len(raw) != (needed := math.prod(shape) * dtype.itemsize):
        raise InvalidArgumentError(
            f"{tensor.name} has shape {shape} of {tensor.datatype} but {len(raw):,} bytes; "
            f"send {needed:,}"
        )
    return np.ndarray(shape, dtype, raw)


def _typed(tensor: _Input) -> NDArray[Any]:
    shape, _, field = _layout(tensor)
    contents = getattr(tensor.contents, field)
    if len(contents) != (needed := math.prod(shape)):
        raise InvalidArgumentError(
            f"{tensor.name} has shape {shape} but {len(contents):,} values in {field}; "
            f"send {needed:,}"
        )
    return np.asarray(contents).reshape(shape)


def check_outputs(outputs: Sequence[_Output], signature: Signature) -> None:
    """Refuse requested outputs that the model lacks, or that are wanted in another form."""
    remaining = [out.name for out in signature.outputs]
    for index in range(len(outputs)):
        output = outputs[index]
        if (name := output.name) not in remaining:
            offered = [out.name for out in signature.outputs]
            raise InvalidArgumentError(
                f"output {quoted(name)} is {'asked for twice' if name in offered else 'unknown'}; "
                f"this model gives {', '.join(offered)}"
            )
        remaining.remove(name)
        if parameters := output.parameters:
            if _SHARED in parameters:
                raise InvalidArgumentError(
                    f"{name} is asked for in shared memory, which is not supported; "
                    "take it from the reply"
                )
            if "classification" in parameters and value_of(parameters["classification"]):
                raise InvalidArgumentError(
                    f"classification of {name} is not supported; "
                    "ask for the tensor and take its largest column"
                )
