"""What every file format is to the rest of ringserve: named columns, in blocks of events."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Ints, UsageError, edges_within, offsets, quoted

# About how many numbers are read, answered or written at once: enough to hide each library's cost
# a call, and few enough that memory does not depend on the size of the file.
BLOCK_VALUES = 1 << 20
# The name under which a file keeps its stamp.
NOTE = "ringserve"


@dataclass(frozen=True)
class Column:
    """The rows of some events. Without ``counts``, each event has one."""

    values: NDArray[Any]
    """Straight from a file, a masked array if some are missing."""
    counts: Ints | None = None
    counter: str = ""
    """The name under which a file stores ``counts``, if it needs to."""
    parts: tuple[str, ...] = ()
    """The names of the second axis of ``values``."""

    @cached_property
    def starts(self) -> Ints:
        return np.arange(len(self.values) + 1) if self.counts is None else offsets(self.counts)

    @property
    def events(self) -> int:
        return len(self.values if self.counts is None else self.counts)

    @property
    def sizes(self) -> Ints:
        """How many numbers each event holds."""
        return self.lengths * int(np.prod(self.values.shape[1:]))

    @property
    def lengths(self) -> Ints:
        """How many rows each event has."""
        return np.ones(len(self.values), np.int64) if self.counts is None else self.counts

    def of_events(self, chosen: NDArray[np.bool_]) -> "Column":
        return replace(
            self,
            values=self.values[np.repeat(chosen, self.lengths)],
            counts=None if self.counts is None else self.counts[chosen],
        )

    def leading(self, counts: Ints) -> "Column":
        """The first ``counts`` rows of each event."""
        place = np.arange(len(self.values)) - np.repeat(self.starts[:-1], self.lengths)
        return replace(
            self, values=self.values[place < np.repeat(counts, self.lengths)], counts=counts
        )

    def between(self, first: int, last: int) -> "Column":
        return replace(
            self,
            values=self.values[self.starts[first] : self.starts[last]],
            counts=None if self.counts is None else self.counts[first:last],
        )


Block = dict[str, Column]


class Field(NamedTuple):
    """A column of numbers. ``depth`` is 0 for one an event, 1 for a list, 2 for a list of lists."""

    dtype: np.dtype[Any]
    depth: int
    fixed: bool = False
    """Whether every event's list has the same length by its type, so that it may be padded."""


TEXT = Field(np.dtype(str), 0)
"""One string an event. It can only identify the event, or be copied."""


class Table(Protocol):
    """An open file."""

    events: int | None
    """None where the columns are flat, and only their counts arrays tell the events apart."""
    fields: dict[str, Field]
    unreadable: dict[str, str]
    """The other columns, each with the reason, worded to follow its name."""
    note: str
    """What the file holds under `NOTE`."""

    def blocks(self, names: Collection[str]) -> Iterator[Block]:
        """The named columns, in the pieces that suit the file."""


def unknown_type(kind: str) -> str:
    """A reason for `Table.unreadable`."""
    return (
        f"has the type {quoted(kind)}, which ringserve does not read; "
        "store it as numbers or as flat lists of numbers"
    )


def events_in(block: Block) -> int:
    return next(iter(block.values())).events


def whole_columns(table: Table, names: Collection[str]) -> Block:
    """The named columns, of all the events at once."""
    return join(list(table.blocks(names)))


def filled(values: NDArray[Any]) -> NDArray[Any]:
    """A missing number is NaN."""
    if np.ma.is_masked(values):
        return np.where(np.ma.getmaskarray(values), np.nan, np.asarray(values))
    return np.asarray(values)


def between(block: Block, first: int, last: int) -> Block:
    return {name: column.between(first, last) for name, column in block.items()}


def join(blocks: Sequence[Block]) -> Block:
    """One block with the events of ``blocks`` in order."""
    if len(blocks) == 1:
        return blocks[0]
    joined = {}
    for name, first in blocks[0].items():
        columns = [block[name] for block in blocks]
        counts = [column.counts for column in columns if column.counts is not None]
        # A piece without rows may not know how wide a row is.
        values = [column.values for column in columns if len(column.values)] or [first.values]
        together: Any = np.ma.concatenate if any(map(np.ma.isMA, values)) else np.concatenate
        joined[name] = replace(
            first, values=together(values), counts=np.concatenate(counts) if counts else None
        )
    return joined


def regroup(blocks: Iterable[Block], cost: Callable[[Block], Ints]) -> Iterator[Block]:
    """The same events in blocks that cost up to `BLOCK_VALUES`, however they were cut before."""
    held: list[Block] = []
    spent = 0
    for block in blocks:
        if held and not events_in(block):
            continue
        costs = np.append(spent, cost(block))
        # The events that are held over stand in front as one.
        edges = [max(edge - 1, 0) for edge in edges_within(costs.astype(float), BLOCK_VALUES)]
        for first, last in pairwise(edges[:-1]):
            if held or last > first:
                yield join([*held, between(block, first, last)])
            held, spent = [], 0
        held.append(between(block, edges[-2], edges[-1]))
        spent += int(costs[1 + edges[-2] :].sum())
    if held:
        yield join(held)


def split_parts(block: Block) -> Block:
    """One column for each part, as ``hits_x`` and ``hits_y``: the form that ROOT users expect."""
    split = {}
    for name, column in block.items():
        if column.values.ndim == 1:
            split[name] = column
            continue
        for index, part in enumerate(column.parts or range(column.values.shape[1])):
            values = column.values[:, index].copy()
            split[f"{name}_{part}"] = replace(column, values=values, parts=())
    return split


def flag_nulls(block: Block) -> Block:
    """For a format without nulls: each is 0, NaN or empty, and false in a column ``NAME_valid``."""
    flagged = {}
    for name, column in block.items():
        flagged[name] = column
        if isinstance(values := column.values, np.ma.MaskedArray):
            blank: Any = {"f": np.nan, "U": ""}.get(values.dtype.kind, 0)
            flagged[name] = replace(column, values=np.ma.filled(values, blank))
            flag = free_name(f"{name}_valid", block, "{}_")
            flagged[flag] = replace(column, values=~np.ma.getmaskarray(values))
    return flagged


def free_name(name: str, taken: Collection[str], pattern: str) -> str:
    """``name``, put into ``pattern`` until it is none of those that are ``taken``."""
    while name in taken:
        name = pattern.format(name)
    return name


def as_table(name: str, values: NDArray[Any], widths: Ints) -> NDArray[Any]:
    """The inner lists of a list of lists, as rows."""
    width = int(widths[0]) if len(widths) else 0
    if (widths != width).any():
        raise UsageError(f"the rows of {quoted(name)} differ in length")
    return values.reshape(len(widths), width)
