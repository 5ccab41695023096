"""Inputs that come split into events, as awkward arrays or lists, and answers in the same form.

awkward is never imported for its own sake: a caller who holds such an array has imported it.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.batch.convert import as_numbers
from ringserve.batch.errors import InvalidArgumentError
from ringserve.batch.ragged import Arrays, Ints, offsets
from ringserve.batch.signature import Input


@dataclass(frozen=True, slots=True)
class Ragged:
    """One input as flat rows, or as columns by name, with the rows that each event owns."""

    rows: NDArray[Any] | Arrays
    counts: Ints | None
    awkward: bool = False

    def table(self, spec: Input) -> NDArray[Any]:
        """The rows, with named columns put in the model's order."""
        if not isinstance(self.rows, dict):
            return self.rows
        if missing := [column for column in spec.columns if column not in self.rows]:
            raise InvalidArgumentError(
                f"{spec.name} has no field {missing[0]}; it needs {', '.join(spec.columns)}, "
                "each with a number in every row"
            )
        columns = [as_numbers(f"{spec.name}.{name}", self.rows[name]) for name in spec.columns]
        if any(column.shape != (columns[0].size,) for column in columns):
            raise InvalidArgumentError(f"each field of {spec.name} needs one number a row")
        # Widened to join a column of another type, a float32 time would pass for an exact one.
        times = [column for column, unit in zip(columns, spec.units, strict=True) if unit == "ns"]
        dtype = np.result_type(np.float32, *times)
        return np.stack(columns, axis=1, dtype=dtype, casting="unsafe")


def flattened(given: Mapping[str, Any]) -> Mapping[str, Any]:
    """``given`` with a `Ragged` for each input that is split into events or has named fields."""
    changed = {}
    for name, value in given.items():
        if type(value) is np.ndarray or value is None:
            continue
        if isinstance(value, list | tuple):
            if any(map(_is_table, _first_filled(value))):
                changed[name] = _from_list(name, value)
        elif (ak := sys.modules.get("awkward")) and isinstance(value, ak.Array):
            changed[name] = _from_awkward(ak, name, value)
    if not changed:
        return given
    for name, value in given.items():
        # Only beside other jagged inputs is [[], []] two empty events, and not two empty rows.
        if name not in changed and isinstance(value, list) and value and not _first_filled(value):
            changed[name] = _from_list(name, value)
    return {**given, **changed}


def nested(given: Mapping[str, Any], outputs: Arrays, per: Mapping[str, str]) -> dict[str, Any]:
    """``outputs`` split into events as the `flattened` inputs were. ``per`` names their inputs."""
    split = {n: v for n, v in given.items() if type(v) is Ragged and v.counts is not None}
    if not split:
        return outputs
    first = next(iter(split.values()))
    events, answers = len(first.counts), {}  # type: ignore[arg-type]
    for name, rows in outputs.items():
        counts = split[per[name]].counts if per[name] in split else None
        if counts is None:
            if not (events == 1 or given.get(f"share_{per[name]}")):
                raise InvalidArgumentError(f"split {per[name]} into events too, or split no input")
            counts = np.full(events, len(rows) // max(events, 1))
        starts = offsets(counts)
        if first.awkward:
            ak = import_module("awkward")
            content = ak.contents.NumpyArray(rows)
            answers[name] = ak.Array(ak.contents.ListOffsetArray(ak.index.Index64(starts), content))
        else:
            answers[name] = [rows[a:b] for a, b in pairwise(starts.tolist())]
    return answers


def without_rows(given: Mapping[str, Any]) -> dict[str, Any]:
    """What `nested` needs of ``given``."""
    split = {name: replace(v, rows={}) for name, v in given.items() if type(v) is Ragged}
    return split | {name: value for name, value in given.items() if name.startswith("share_")}


def _first_filled(items: Any) -> list[Any]:
    """The first item that is not an empty list, if there is one."""
    return next(([item] for item in items if not isinstance(item, list | tuple) or item), [])


def _is_table(item: Any) -> bool:
    if isinstance(item, list | tuple):
        return isinstance(item[0], list | tuple | np.ndarray)
    return getattr(item, "ndim", 0) == 2 or getattr(item, "shape", None) == (0,)


def _from_list(name: str, events: Any) -> Ragged:
    tables = [as_numbers(name, event) for event in events]
    filled = [table for table in tables if table.shape != (0,)]
    if any(table.ndim != 2 or table.shape[1] != filled[0].shape[-1] for table in filled):
        raise InvalidArgumentError(f"each event of {name} must be rows of the same columns")
    rows = np.concatenate(filled) if filled else np.empty(0)
    return Ragged(rows, np.array([len(table) for table in tables], np.int64))


def _from_awkward(ak: Any, name: str, array: Any) -> Any:
    """Through the layout, since each of awkward's own functions costs as much as an event does."""
    layout, counts = array.layout, None
    depth = layout.purelist_depth + bool(layout.fields)
    if depth < 3 and not layout.fields:
        return _numpy(ak, name, layout)
    if layout.is_record and layout.minmax_depth[0] > 1:
        layout, depth = ak.zip(dict(zip(array.fields, ak.unzip(array), strict=True))).layout, 3
    if depth >= 3:
        if not layout.is_list:
            if layout.is_option and ak.any(ak.is_none(array)):
                raise InvalidArgumentError(
                    f"{name} has missing events; drop them, or make them empty"
                )
            layout = ak.from_regular(ak.to_packed(ak.drop_none(array, axis=0)), axis=1).layout
        layout = layout.to_ListOffsetArray64(True)
        starts = np.asarray(layout.offsets.data)
        layout, counts = layout.content[: starts[-1]], np.diff(starts)
    if not layout.fields:
        return Ragged(_numpy(ak, name, layout), counts, True)
    # A field that is no column of numbers may be one that the model does not need.
    fields = [field for field in layout.fields if layout[field].minmax_depth == (1, 1)]
    columns = {field: ak.to_numpy(layout[field]) for field in fields}
    usable = {f: c for f, c in columns.items() if c.dtype.kind in "fiu" and not np.ma.is_masked(c)}
    return Ragged({field: np.asarray(column) for field, column in usable.items()}, counts, True)


def _numpy(ak: Any, name: str, layout: Any) -> NDArray[Any]:
    if layout.is_regular and layout.content.is_numpy:
        layout = layout.maybe_to_NumpyArray()
    try:
        rows = layout.data if layout.is_numpy else ak.to_numpy(layout)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"{name} must have the same numbers in each row") from error
    return as_numbers(name, rows, "biuf")
