"""Validate a request to a plain ONNX model."""

from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.batch.convert import as_numbers
from ringserve.batch.errors import InvalidArgumentError
from ringserve.batch.jagged import Ragged
from ringserve.batch.limits import Limits
from ringserve.batch.ragged import Arrays, Batch, Ints, read_only
from ringserve.batch.shapes import DTYPES
from ringserve.batch.signature import Tensor, Tensors


def tensor_batch(tensors: Tensors, given: Mapping[str, Any], limits: Limits) -> Batch:
    """Each row is an event if rows are independent. If not, the whole request is one row."""
    arrays: Arrays = {}
    nbytes = 0
    for spec in tensors.inputs:
        arrays[spec.name] = array = _array(spec, given.get(spec.name))
        nbytes += array.nbytes
    limits.check_bytes(nbytes)
    if given.get("conditions") and "conditions" not in arrays:
        raise InvalidArgumentError("a plain ONNX model takes no conditions")
    group: Hashable
    if tensors.independent_rows:
        shapes = tuple([array.shape for array in arrays.values()])
        rows, group = _rows_and_rest(shapes)
        if not (1 <= rows <= limits.events or 1 <= rows <= tensors.max_batch_size):
            raise _rows_error(arrays, rows, max(limits.events, tensors.max_batch_size))
    else:
        rows, group = 1, object()
        arrays = {name: array[np.newaxis] for name, array in arrays.items()}
    ones, no_conditions = _each_row(rows)
    return Batch(rows, arrays, dict.fromkeys(arrays, ones), {}, no_conditions, False, group)


@lru_cache(maxsize=256)
def _each_row(rows: int) -> tuple[Ints, NDArray[np.float64]]:
    return read_only(np.ones(rows, np.int64)), np.empty((rows, 0))


@lru_cache(maxsize=4096)
def _rows_and_rest(shapes: tuple[tuple[int, ...], ...]) -> tuple[int, Hashable]:
    """The length of the first axis, or -1 if the arrays differ in it, and their other axes."""
    lengths = {shape[0] for shape in shapes}
    return lengths.pop() if len(lengths) == 1 else -1, tuple(shape[1:] for shape in shapes)


def _rows_error(arrays: Arrays, rows: int, most: int) -> InvalidArgumentError:
    if rows >= 0:
        return InvalidArgumentError(f"the request has {rows:,} rows; send from 1 to {most:,}")
    sizes = ", ".join(f"{name} has {len(array):,}" for name, array in arrays.items())
    return InvalidArgumentError(f"the inputs differ in their rows ({sizes}); send as many of each")


@lru_cache(maxsize=4096)
def _fits(shape: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    return len(shape) == len(wanted) and all(
        w in (-1, n) for n, w in zip(shape, wanted, strict=True)
    )


def _array(spec: Tensor, value: Any) -> NDArray[Any]:
    usual = type(value) is np.ndarray and value.dtype is DTYPES.get(spec.dtype)
    if usual and _fits(value.shape, spec.shape):
        return value  # type: ignore[no-any-return]
    if value is None:
        raise InvalidArgumentError(f"{spec.name} is missing; send {spec.dtype} {list(spec.shape)}")
    if type(value) is Ragged:
        raise InvalidArgumentError(f"{spec.name} is split into events; send one NumPy array")
    array = as_numbers(spec.name, value, "biuf")
    if not _fits(array.shape, spec.shape):
        raise InvalidArgumentError(
            f"{spec.name} has shape {list(array.shape)}; send {list(spec.shape)}, "
            "where -1 is any size"
        )
    if array.dtype == spec.dtype:
        return array
    with np.errstate(invalid="ignore", over="ignore"):
        converted = array.astype(spec.dtype)
    if converted.dtype.kind != "f" and not np.array_equal(converted, array):
        raise InvalidArgumentError(f"{spec.name} has values that {spec.dtype} cannot hold")
    return converted
