"""Times on a clock that started long ago, brought near zero before they are rounded to float32."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ringserve.batch.errors import InvalidArgumentError
from ringserve.batch.ragged import Floats, Ints, offsets, read_only
from ringserve.batch.signature import Signature

NEAR_NS = 4096.0
"""Up to here float32 keeps half a picosecond, and times are left as they are."""
_FLOAT32_REACH_NS = 1e6
_FLOAT64_REACH_NS = _FLOAT32_REACH_NS * 2.0**29


def rebased(
    signature: Signature,
    given: Mapping[str, Any],
    arrays: dict[str, Floats],
    counts: dict[str, Ints],
) -> dict[str, Floats]:
    """``arrays``, with each event's times counted from its first row of the ``time_origin``.

    ``given`` has the same rows in the caller's precision, and shared rows only once.
    """
    timed = [
        (spec.name, column)
        for spec in signature.inputs
        for column, unit in enumerate(spec.units)
        if unit == "ns" and len(arrays[spec.name])
    ]
    if all(np.abs(arrays[name][:, column]).max() <= NEAR_NS for name, column in timed):
        return arrays
    exact = {
        (name, column): np.resize(_exact_times(name, given[name], column), len(arrays[name]))
        for name, column in timed
    }
    reference = next(key for key in timed if key[0] == signature.time_origin)
    origins = exact[reference][offsets(counts[reference[0]])[:-1]]
    origins = np.where(np.abs(origins) > NEAR_NS, np.round(origins), 0.0)
    moved = {name: rows.copy() for name, rows in arrays.items()}
    for (name, column), times in exact.items():
        moved[name][:, column] = times - np.repeat(origins, counts[name])
    return {name: read_only(rows) for name, rows in moved.items()}


def _exact_times(name: str, rows: Any, column: int) -> Any:
    given = np.asarray(rows)[:, column]
    coarse = given.dtype.kind == "f" and given.dtype.itemsize < 8
    times = given.astype(np.float64)
    row = int(np.abs(times).argmax())
    if abs(times[row]) > (_FLOAT32_REACH_NS if coarse else _FLOAT64_REACH_NS):
        remedy = "send float64, or subtract" if coarse else "subtract"
        raise InvalidArgumentError(
            f"{name} row {row} has the time {times[row]:.6g} ns, too large for "
            f"{'float32' if coarse else 'float64'} to keep 0.1 ns; {remedy} the event's own time"
        )
    return times
