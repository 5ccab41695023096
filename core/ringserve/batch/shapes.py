"""Arrays from a caller's bytes. A shape is only ever compared, and never allocated."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.batch.errors import InvalidArgumentError, quoted

MOST_AXES = 16
_MOST_ELEMENTS = 1 << 40
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = {name: np.dtype(name) for name in ("bool", *_INTEGERS, "float16", "float32", "float64")}
"""The types that can cross the wire."""


@lru_cache(maxsize=4096)
def elements(shape: tuple[int, ...]) -> int | None:
    """How many an array of ``shape`` has, or None if there can be no such array."""
    if len(shape) > MOST_AXES or not all(0 <= size < 1 << 31 for size in shape):
        return None
    # NumPy refuses a huge shape even where another axis is empty.
    return math.prod(shape) if math.prod(filter(None, shape)) < _MOST_ELEMENTS else None


def array_of(name: str, dtype: np.dtype[Any], shape: tuple[int, ...], data: Any) -> NDArray[Any]:
    """``data`` as an array, with no copy."""
    if (count := elements(shape)) is None:
        raise InvalidArgumentError(f"{quoted(name)} has the impossible shape {list(shape)}")
    if len(data) != count * dtype.itemsize:
        raise InvalidArgumentError(
            f"{quoted(name)} has shape {list(shape)} of {dtype} but {len(data):,} bytes; "
            f"send {count * dtype.itemsize:,}"
        )
    return np.ndarray(shape, dtype, data)
