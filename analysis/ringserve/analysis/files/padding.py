"""Arrays of a fixed length, of which a counter says how much each event uses."""

import re

import numpy as np

from ringserve.analysis.files.columns import Column, Table, filled, whole_columns
from ringserve.batch import Input, Ints, UsageError, quoted

EVERY_ROW = "all"
"""As an input's counter, it says that no row is padding, or that a flat file is one event."""

_COUNTER = re.compile(
    r"^f?n|^m_n|(^|[_.])n($|[_A-Z])|count|size|num(?!ber)|mult|len", re.IGNORECASE
)


def may_be_padded(column: Column) -> bool:
    """Whether all the events have lists of one length."""
    return column.counts is not None and bool((column.counts == column.counts[:1]).all())


def trimmed(column: Column, counts: Ints) -> Column:
    """Without its padding, if it has any."""
    return column.leading(np.minimum(counts, column.lengths)) if may_be_padded(column) else column


def check_no_counter(spec: Input, branch: str, table: Table, taken: set[str]) -> None:
    """Refuse a fixed-length ``branch`` if a number, not yet ``taken``, seems to count it."""
    likely = [
        name
        for name, field in table.fields.items()
        if field.depth == 0 and field.dtype.kind in "iu" and _COUNTER.search(name)
    ]
    if not (likely := [name for name in likely if name not in taken]):
        return
    length = int(next(table.blocks([branch]))[branch].lengths.max(initial=0))
    counters = [
        name
        for name, column in whole_columns(table, likely).items()
        if 0 <= column.values.min() < length and 0 < column.values.max() <= length
    ]
    if counters:
        evidence = f"{' or '.join(map(quoted, counters))} may count the rows in use"
        raise _ambiguous(spec, branch, length, evidence)


def check_no_filler(spec: Input, branch: str, columns: list[Column], fixed: bool) -> None:
    """Refuse lists of one length of which some end in a repeated row.

    Unless the length is ``fixed`` by their type, that row must be all one number, such as 0 or NaN.
    """
    first = columns[0]
    if not may_be_padded(first) or (length := int(first.lengths.max(initial=0))) < 2:
        return
    last, before = (
        np.column_stack([filled(each.values[first.starts[1:] - back]) for each in columns])
        for back in (1, 2)
    )
    same = np.isclose(last, before, 0, 0, equal_nan=True).all(axis=1)
    if not fixed:
        uniform = np.isclose(last, last[:, :1], 0, 0, equal_nan=True).all(axis=1)
        same &= uniform & (last.shape[1] > 1) & (first.events > 1)
    if same.any():
        raise _ambiguous(spec, branch, length, f"some end in rows of {last[same][0, 0]:g}")


def _ambiguous(spec: Input, branch: str, length: int, evidence: str) -> UsageError:
    return UsageError(
        f"{quoted(branch)} has {length:,} rows in every event, and {evidence}; name its counter "
        f"with --branch {spec.counts}=NAME, or pass --branch {spec.counts}={EVERY_ROW} if none of "
        "it is padding"
    )
