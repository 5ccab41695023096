"""The tensors of a ModelInfer request. A shape is only ever compared, and never allocated."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Arrays, InvalidArgumentError, Signature, quoted
from ringserve.batch.shapes import MOST_AXES, elements
from ringserve.triton import inference_pb2 as pb
from ringserve.triton.config import float_copies

_Input = pb.ModelInferRequest.InferInputTensor
_Output = pb.ModelInferRequest.InferRequestedOutputTensor

_SHARED = "shared_memory_region"
# Each datatype's raw form, and the field of its typed form.
_TYPES: dict[str, tuple[np.dtype[Any], str]] = {
    "BOOL": (np.dtype("?"), "bool_contents"),
    "FP16": (np.dtype("<f2"), "fp32_contents"),
    "FP32": (np.dtype("<f4"), "fp32_contents"),
    "FP64": (np.dtype("<f8"), "fp64_contents"),
    **{f"INT{8 * n}": (np.dtype(f"<i{n}"), "int_contents") for n in (1, 2, 4)},
    **{f"UINT{8 * n}": (np.dtype(f"<u{n}"), "uint_contents") for n in (1, 2, 4)},
    "INT64": (np.dtype("<i8"), "int64_contents"),
    "UINT64": (np.dtype("<u8"), "uint64_contents"),
}
_FIELD_TYPES = {field: dtype for dtype, field in _TYPES.values()}
"""The widest type that each field carries, which is the field's own."""


def value_of(parameter: pb.InferParameter) -> Any:
    choice = parameter.WhichOneof("parameter_choice")
    return getattr(parameter, choice) if choice else None


def read_inputs(tensors: Sequence[_Input], raw: list[bytes], signature: Signature) -> Arrays:
    """Each input's numbers, by name."""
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
    plain = signature.tensors is not None
    # By index, because protobuf's lists end a loop with an exception, which is slow.
    for index in range(count):
        tensor = tensors[index]
        if (name := tensor.name) in arrays or name not in signature.arrays:
            raise InvalidArgumentError(
                f"input {quoted(name)} is {'sent twice' if name in arrays else 'unknown'}; "
                f"this model takes {', '.join(signature.arrays)}"
            )
        shape = tuple(tensor.shape[: MOST_AXES + 1])
        dtype, field, size = _layout(name, tensor.datatype, shape, plain)
        if raw:
            arrays[name] = _raw(tensor, shape, dtype, size, raw[index])
        else:
            arrays[name] = _typed(tensor, shape, field, size)
    return arrays


@lru_cache(maxsize=4096)
def _layout(
    name: str, datatype: str, shape: tuple[int, ...], plain: bool
) -> tuple[np.dtype[Any], str, int]:
    """The tensor's type, the field of its typed form, and its number of elements."""
    if (known := _TYPES.get(datatype)) is None or (datatype == "BOOL" and not plain):
        remedy = "the type in the model's metadata" if plain else "FP32 rows and INT64 counts"
        raise InvalidArgumentError(f"{name} has datatype {quoted(datatype)}; send {remedy}")
    if (size := elements(shape)) is None or not (plain or 1 <= len(shape) <= 2):
        remedy = "[rows, columns], or [events] for counts, with no batch dimension"
        raise InvalidArgumentError(
            f"{name} has shape {list(shape[:8])}; "
            f"send {'the shape in the metadata' if plain else remedy}"
        )
    return *known, size


def _raw(
    tensor: _Input, shape: tuple[int, ...], dtype: np.dtype[Any], size: int, raw: bytes
) -> NDArray[Any]:
    if tensor.HasField("contents") and tensor.contents.ListFields():
        raise InvalidArgumentError(f"{tensor.name} has both raw and typed contents; send only one")
    if len(raw) != (needed := size * dtype.itemsize):
        raise InvalidArgumentError(
            f"{tensor.name} has shape {list(shape)} of {tensor.datatype} but {len(raw):,} bytes; "
            f"send {needed:,}"
        )
    return np.ndarray(shape, dtype, raw)


def _typed(tensor: _Input, shape: tuple[int, ...], field: str, size: int) -> NDArray[Any]:
    contents = getattr(tensor.contents, field)
    if len(contents) != size:
        raise InvalidArgumentError(
            f"{tensor.name} has shape {list(shape)} but {len(contents):,} values in {field}; "
            f"send {size:,}"
        )
    return np.asarray(contents, _FIELD_TYPES[field]).reshape(shape)


def read_outputs(outputs: Sequence[_Output], signature: Signature) -> list[str]:
    """The names asked for. Refuses what the model lacks, or is wanted in another form."""
    names: list[str] = []
    for index in range(len(outputs)):
        output = outputs[index]
        name = output.name
        if name in names or not (name in signature.every_output or name in float_copies(signature)):
            offered = [*signature.every_output, *float_copies(signature)]
            raise InvalidArgumentError(
                f"output {quoted(name)} is {'asked for twice' if name in offered else 'unknown'}; "
                f"this model gives {', '.join(offered)}"
            )
        names.append(name)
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
    return names
