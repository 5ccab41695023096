"""Parquet: one row an event, with list columns. A struct's members are named ``hits.x``."""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ringserve.analysis.files.columns import (
    BLOCK_VALUES,
    NOTE,
    TEXT,
    Block,
    Column,
    Field,
    as_table,
    split_parts,
    unknown_type,
)

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
# A column of lists that are all empty is written with the type null.
_NUMBERS = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null)


class ParquetTable:
    """Streams page by page, so one huge row group needs no more memory than many small ones."""

    def __init__(self, file: BinaryIO, tree: str | None) -> None:
        self._file = pq.ParquetFile(
            file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
        self.events: int | None = self._file.metadata.num_rows
        stored = self._file.metadata.metadata or {}
        self.note: str = stored.get(NOTE.encode(), b"").decode(errors="replace")
        self.fields: dict[str, Field] = {}
        self.unreadable: dict[str, str] = {}
        self._paths: dict[str, tuple[str, ...]] = {}
        for column in self._file.schema_arrow:
            self._describe((column.name,), column.type, ())

    def _describe(self, path: tuple[str, ...], kind: Any, lists: tuple[bool, ...]) -> None:
        """``lists`` says of each enclosing list whether its length is fixed."""
        kind, name = getattr(kind, "storage_type", kind), ".".join(path)
        if isinstance(kind, pa.StructType):
            for member in kind:
                self._describe((*path, member.name), member.type, lists)
        elif isinstance(kind, _LISTS):
            self._describe(path, kind.value_type, (*lists, isinstance(kind, pa.FixedSizeListType)))
        elif len(lists) <= 2 and any(is_kind(kind) for is_kind in _NUMBERS):
            dtype = np.dtype(float if pa.types.is_null(kind) else kind.to_pandas_dtype())
            self.fields[name], self._paths[name] = Field(dtype, len(lists), any(lists[:1])), path
        elif not lists and _is_text(kind):
            self.fields[name], self._paths[name] = TEXT, path
        else:
            self.unreadable[name] = unknown_type(f"{'list of ' * len(lists)}{kind}")

    def blocks(self, names: Collection[str]) -> Iterator[Block]:
        columns = list(dict.fromkeys(self._paths[name][0] for name in names))
        metadata = self._file.metadata
        leaves = [
            index
            for index in range(metadata.num_columns)
            if any(f"{metadata.schema.column(index).path}.".startswith(f"{c}.") for c in columns)
        ]
        for index in range(metadata.num_row_groups):
            group = metadata.row_group(index)
            values = sum(group.column(leaf).num_values for leaf in leaves)
            step = max(1, BLOCK_VALUES * group.num_rows // max(values, 1))
            for batch in self._file.iter_batches(step, [index], columns, use_threads=False):
                yield {name: self._column(name, batch) for name in names}

    def _column(self, name: str, batch: Any) -> Column:
        top, *members = self._paths[name]
        array, lengths = batch.column(top), []
        while True:
            array = getattr(array, "storage", array)
            if isinstance(array.type, pa.StructType):
                array = array.flatten()[array.type.get_field_index(members.pop(0))]
            elif isinstance(array.type, _LISTS):
                lengths.append(_lengths(array))
                array = array.flatten()
            else:
                break
        if pa.types.is_null(array.type):
            array = array.cast(pa.float64())
        values = array.drop_null().to_numpy(zero_copy_only=False)
        if _is_text(array.type):
            values = values.astype(str)
        if array.null_count:
            present, values = values, np.ma.MaskedArray(np.zeros(len(array), values.dtype), True)
            values[array.is_valid().to_numpy(zero_copy_only=False)] = present
        if len(lengths) == 2:
            values = as_table(name, values, lengths[1])
        return Column(values, lengths[0] if lengths else None)


def _is_text(kind: Any) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _lengths(lists: Any) -> Any:
    """The length of each list. A null one is empty."""
    if isinstance(lists.type, pa.FixedSizeListType):
        lengths = lists.type.list_size
    else:
        lengths = np.diff(lists.offsets.to_numpy())
    return (lengths * lists.is_valid().to_numpy(zero_copy_only=False)).astype(np.int64)


def write(path: Path, blocks: Iterable[Block], note: Callable[[], str]) -> None:
    tables = (pa.table({n: _array(c) for n, c in split_parts(b).items()}) for b in blocks)
    first = next(tables)
    # Measured numbers seldom repeat, so a dictionary only costs time.
    with pq.ParquetWriter(
        path, first.schema, use_dictionary=False, write_page_checksum=True
    ) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
        writer.add_key_value_metadata({NOTE: note()})


def _array(column: Column) -> Any:
    nulls = np.ma.getmaskarray(column.values) if np.ma.is_masked(column.values) else None
    values = pa.array(np.asarray(column.values), mask=nulls)
    if column.counts is None:
        return values
    return pa.ListArray.from_arrays(column.starts.astype(np.int32), values)
