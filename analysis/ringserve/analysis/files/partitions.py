"""Columns that a partitioned data set keeps in its folders' names, as in ``run=7/part.parquet``."""

import re
from collections.abc import Collection, Iterator

import numpy as np

from ringserve.analysis.files import locations
from ringserve.analysis.files.columns import Block, Column, Field, Table, events_in

_PARTITION = re.compile(r"(\w+)=(-?[0-9]{1,18})")


def with_partition_columns(table: Table, location: str) -> Table:
    """``table``, with a column of whole numbers for each such folder above it."""
    matches = map(_PARTITION.fullmatch, locations.as_path(location).parent.parts)
    own = {*table.fields, *table.unreadable}
    numbers = {match[1]: int(match[2]) for match in matches if match and match[1] not in own}
    return _Partition(table, numbers) if numbers else table


class _Partition:
    def __init__(self, table: Table, numbers: dict[str, int]) -> None:
        self._table, self._numbers = table, numbers
        self.events, self.unreadable, self.note = table.events, table.unreadable, table.note
        self.fields = table.fields | dict.fromkeys(numbers, Field(np.dtype(np.int64), 0))

    def blocks(self, names: Collection[str]) -> Iterator[Block]:
        if not (stored := [name for name in names if name not in self._numbers]):
            yield self._constants(names, self.events or 0)
            return
        for block in self._table.blocks(stored):
            yield block | self._constants(names, events_in(block))

    def _constants(self, names: Collection[str], events: int) -> Block:
        return {n: Column(np.full(events, each)) for n, each in self._numbers.items() if n in names}
