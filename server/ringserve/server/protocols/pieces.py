"""A reply as pieces of protobuf's encoding, to be joined once.

Protobuf merges messages that are written one after another. So whatever recurs is encoded once and
kept, and a large array is copied only by the join. Filling a message anew would cost a tenth of
a small event, and would copy each array four times.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_DELIMITED = 2
_CHEAP_COPY_BYTES = 16 << 10


@lru_cache(maxsize=4096)
def opening(field: int, length: int) -> bytes:
    """What precedes ``length`` bytes of a string, message or packed array: a tag, and a varint."""
    encoded = [field << 3 | _DELIMITED]
    while length > 127:
        encoded.append(length & 127 | 128)
        length >>= 7
    return bytes([*encoded, length])


def contents(values: NDArray[Any]) -> bytes | NDArray[Any]:
    """An array as a piece. To lend a small one's memory takes NumPy longer than to copy it."""
    return values.tobytes() if values.nbytes < _CHEAP_COPY_BYTES else np.ascontiguousarray(values)
