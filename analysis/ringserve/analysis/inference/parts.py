"""Each input's answers, kept on disk until those of all the inputs can be joined in order."""

import json
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ringserve.analysis.files import whole
from ringserve.analysis.files.columns import Block, Column, events_in
from ringserve.analysis.files.formats import blaming
from ringserve.batch import UsageError, quoted

_INDEX = "index.json"


class _Kind(NamedTuple):
    """All that an output must know of a column before its first row."""

    dtype: str
    is_list: bool
    has_nulls: bool
    counter: str
    parts: Sequence[str]


def write_part(path: Path, blocks: Iterable[Block], facts: Callable[[], Mapping[str, Any]]) -> None:
    """Store ``blocks``, of which there is at least one, just as they are."""
    with whole(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        events = []
        for number, block in enumerate(blocks):
            kinds = {name: _kind(column) for name, column in block.items()}
            events.append(events_in(block))
            with archive.open(str(number), "w", force_zip64=True) as member:
                for column in block.values():
                    arrays = [np.asarray(column.values), column.lengths]
                    if np.ma.isMA(column.values):
                        arrays.append(np.ma.getmaskarray(column.values))
                    for array in arrays:
                        npy.write_array(member, array)
        archive.writestr(_INDEX, json.dumps({"kinds": kinds, "events": events, "facts": facts()}))


def facts_of(path: Path) -> dict[str, Any] | None:
    """What `write_part` was told, or None unless the part is there and sound."""
    try:
        with blaming(str(path)), zipfile.ZipFile(path) as archive:
            facts: dict[str, Any] = json.loads(archive.read(_INDEX))["facts"]
            return None if archive.testzip() else facts
    except UsageError:
        return None


def joined(paths: Sequence[Path]) -> Iterator[Block]:
    """The blocks of all the parts with the same columns. One that a part lacks is null there."""
    filled = [path for path in paths if any(_index(path)[1])] or paths[:1]
    common: dict[str, _Kind] = {}
    for number, path in enumerate(filled):
        kinds = _index(path)[0]
        for name in {**common, **kinds}:
            if name in common and name in kinds:
                common[name] = _widest(common[name], kinds[name])
            else:
                kind = kinds.get(name) or common[name]
                common[name] = kind._replace(
                    has_nulls=kind.has_nulls or (number > 0 and not kind.is_list)
                )
    for path in filled:
        for block in _blocks(path):
            events = events_in(block)
            yield {name: _as(name, block.get(name), kind, events) for name, kind in common.items()}


def _kind(column: Column) -> _Kind:
    values, is_list = column.values, column.counts is not None
    return _Kind(values.dtype.str, is_list, np.ma.isMA(values), column.counter, column.parts)


def _index(path: Path) -> tuple[dict[str, _Kind], list[int]]:
    with zipfile.ZipFile(path) as archive:
        index = json.loads(archive.read(_INDEX))
    return {name: _Kind(*kind) for name, kind in index["kinds"].items()}, index["events"]


def _blocks(path: Path) -> Iterator[Block]:
    kinds, events = _index(path)
    with blaming(str(path)), zipfile.ZipFile(path) as archive:
        for number in range(len(events)):
            with archive.open(str(number)) as member:
                block = {}
                for name, kind in kinds.items():
                    values, counts = npy.read_array(member), npy.read_array(member)
                    if kind.has_nulls:
                        values = np.ma.MaskedArray(values, npy.read_array(member))
                    block[name] = Column(values, counts if kind.is_list else None)
            yield block


def _widest(one: _Kind, other: _Kind) -> _Kind:
    dtype = np.promote_types(one.dtype, other.dtype)
    # NumPy would join signed and unsigned 64-bit integers as floats, which lose digits.
    if dtype.kind == "f" and "<u8" in (one.dtype, other.dtype):
        dtype = np.dtype(np.uint64) if "f" not in one.dtype + other.dtype else dtype
    return one._replace(
        dtype=dtype.str,
        is_list=one.is_list or other.is_list,
        has_nulls=one.has_nulls or other.has_nulls,
    )


def _as(name: str, column: Column | None, kind: _Kind, events: int) -> Column:
    if column is None:
        nulls = np.ma.MaskedArray(np.zeros(0 if kind.is_list else events, kind.dtype), True)
        column = Column(nulls, np.zeros(events, np.int64) if kind.is_list else None)
    stored = column.values
    values: NDArray[Any] = stored.astype(str if "U" in kind.dtype else kind.dtype, copy=False)
    if stored.dtype.kind in "iu" and "U" not in kind.dtype and not _is_exact(values, stored):
        raise UsageError(
            f"the inputs store {quoted(name)} in types that no one column can hold exactly; "
            "give --output a folder, for one output each"
        )
    values = np.ma.asarray(values) if kind.has_nulls else np.asarray(values)
    return Column(values, column.lengths if kind.is_list else None, kind.counter, tuple(kind.parts))


def _is_exact(converted: NDArray[Any], integers: NDArray[Any]) -> bool:
    if converted.dtype == integers.dtype:
        return True
    with np.errstate(invalid="ignore"):
        wrong = (converted.astype(integers.dtype) != integers) | ((converted < 0) != (integers < 0))
    return not wrong.any()
