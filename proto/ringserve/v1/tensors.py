"""Arrays of any type and shape, to and from ``Tensor`` messages."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import InvalidArgumentError, quoted
from ringserve.batch.convert import as_counts, as_numbers
from ringserve.batch.jagged import Ragged
from ringserve.batch.shapes import DTYPES, MOST_AXES, array_of

_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def sendable(array: NDArray[Any]) -> tuple[str, NDArray[Any]]:
    """The name of a type that can cross the wire, and ``array`` in that type."""
    if name := _NAMES.get(array.dtype):
        return name, array
    # In another byte order, or a long double.
    return sendable(array.astype(DTYPES.get(array.dtype.name, np.float64)))


def write_tensor(tensor: Any, array: NDArray[Any]) -> None:
    tensor.dtype, array = sendable(array)
    tensor.data = array.tobytes()
    tensor.shape.extend(array.shape)


def read_tensor(tensor: Any, writable: bool = False) -> NDArray[Any]:
    if (dtype := DTYPES.get(tensor.dtype)) is None:
        raise InvalidArgumentError(
            f"{quoted(tensor.name)} has the dtype {quoted(tensor.dtype)}; "
            f"send one of {', '.join(DTYPES)}"
        )
    data = bytearray(tensor.data) if writable else tensor.data
    return array_of(tensor.name, dtype, tuple(tensor.shape[: MOST_AXES + 1]), data)


def write_input(tensors: Any, name: str, value: Any) -> None:
    """Add an input to a request's ``arrays``, in the caller's own precision."""
    if type(value) is not Ragged:
        write_tensor(tensors.add(name=name), as_numbers(name, value, "biuf"))
        return
    if not (columns := value.rows if isinstance(value.rows, dict) else {"": value.rows}):
        raise InvalidArgumentError(f"{name} has no field of numbers")
    for column, array in columns.items():
        write_tensor(tensor := tensors.add(name=name, column=column), array)
    if value.counts is not None:
        write_tensor(tensor.counts, value.counts)


def read_inputs(tensors: Any, known: tuple[str, ...]) -> dict[str, Any]:
    """Undo `write_input`, for a model that takes the arrays named ``known``."""
    given: dict[str, Any] = {}
    # By index, because protobuf's lists end a loop with an exception, which is slow.
    for index in range(len(tensors)):
        tensor = tensors[index]
        name, column, has_counts = tensor.name, tensor.column, tensor.HasField("counts")
        if name not in known:
            raise InvalidArgumentError(
                f"this model takes no {quoted(name)}; it takes {', '.join(known)}"
            )
        before, array = given.get(name), read_tensor(tensor)
        columns = before.rows if type(before) is Ragged and type(before.rows) is dict else None
        if before is not None and (not column or columns is None or column in columns):
            raise InvalidArgumentError(f"{name} is sent twice")
        if column or has_counts:
            counts = getattr(before, "counts", None)
            if has_counts:
                counts = as_counts(f"the counts of {name}", read_tensor(tensor.counts))
            if column:
                (columns := {} if columns is None else columns)[column] = array
            given[name] = Ragged(columns or array, counts)
        else:
            given[name] = array
    return given
