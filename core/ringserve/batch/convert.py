"""Whatever numbers a caller holds, as the float32 rows and int64 counts of the data model."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.batch.errors import InvalidArgumentError
from ringserve.batch.ragged import Floats, Ints

_FLOAT32, _INT64 = np.dtype(np.float32), np.dtype(np.int64)


def as_rows(name: str, value: Any) -> Floats:
    """An aligned, C-ordered float32 array, which is ``value`` itself if it already is one."""
    if type(value) is np.ndarray and value.dtype == _FLOAT32:
        flags = value.flags
        if flags.c_contiguous and flags.aligned:
            return value
    # What float32 cannot hold becomes infinite, and is then refused or flagged as such.
    with np.errstate(over="ignore"):
        return np.array(as_numbers(name, value), _FLOAT32, order="C")


def as_counts(name: str, value: Any) -> Ints:
    """A 1-D int64 array. Floats are taken if they are whole."""
    given = as_numbers(name, value)
    if given.ndim != 1:
        raise InvalidArgumentError(
            f"{name} has shape {list(given.shape)}; send a flat list with one count an event"
        )
    if given.dtype == _INT64:
        return given.copy()
    with np.errstate(invalid="ignore"):
        counts = np.array(given, _INT64)
    if (wrong := np.flatnonzero(counts != given)).size:
        raise InvalidArgumentError(
            f"{name} row {wrong[0]} is {given[wrong[0]]}; send whole numbers of rows"
        )
    return counts


def as_numbers(name: str, value: Any, kinds: str = "fiu") -> NDArray[Any]:
    """An array in the caller's own type, which must be of one of NumPy's ``kinds``."""
    if type(value) is not np.ndarray and np.ma.is_masked(value):
        raise InvalidArgumentError(f"{name} has masked values; drop or fill those rows")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InvalidArgumentError(
            f"{name} has rows of unequal length; send one flat array, and counts for the events"
        ) from error
    if array.dtype.kind not in kinds:
        raise InvalidArgumentError(f"{name} holds {array.dtype}; send real numbers")
    return array
