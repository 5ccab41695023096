"""Inputs that come split into events, as awkward arrays or lists, and answers in the same form.

awkward is never imported for its own sake: a caller who holds such an array has imported it.
"""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.batch.convert import as_numbers
from ringserve.batch.errors import InvalidArgumentError
from ringserve.batch.ragged import Arrays, Ints, offsets
from ringserve.batch.signature import Input

_LISTS = (list, tuple)


@dataclass(slots=True)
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
        columns, dtype = [], np.dtype(np.float32)
        for name, unit in zip(spec.columns, spec.units, strict=True):
            columns.append(column := as_numbers(f"{spec.name}.{name}", self.rows[name]))
            if column.shape != (columns[0].size,):
                raise InvalidArgumentError(f"each field of {spec.name} needs one number a row")
            # Widened to join a column of another type, a float32 time would pass for an exact one.
            if unit == "ns":
                dtype = np.promote_types(dtype, column.dtype)
        table = np.empty((len(columns[0]), len(columns)), dtype)
        for index, column in enumerate(columns):
            table[:, index] = column
        return table


def flattened(given: Mapping[str, Any]) -> Mapping[str, Any]:
    """``given`` with a `Ragged` for each input that is split into events or has named fields."""
    changed = {}
    for name, value in given.items():
        if type(value) is np.ndarray or value is None:
            continue
        if isinstance(value, _LISTS):
            if _is_table(_first_filled(value)):
                changed[name] = _from_list(name, value)
        elif (ak := sys.modules.get("awkward")) and isinstance(value, ak.Array):
            changed[name] = _from_awkward(ak, name, value)
    if not changed:
        return given
    for name, value in given.items():
        # Only beside other jagged inputs is [[], []] two empty events, and not two empty rows.
        unsure = name not in changed and isinstance(value, list) and value
        if unsure and _first_filled(value) is None:
            changed[name] = _from_list(name, value)
    return {**given, **changed}


def nested(given: Mapping[str, Any], outputs: Arrays, per: Mapping[str, str]) -> dict[str, Any]:
    """``outputs`` split into events as the `flattened` inputs were. ``per`` names their inputs."""
    split = {n: v for n, v in given.items() if type(v) is Ragged and v.counts is not None}
    if not split:
        return outputs
    first = next(iter(split.values()))
    events = len(first.counts)  # type: ignore[arg-type]
    answers: dict[str, Any] = {}
    splitters: dict[str, Callable[[NDArray[Any]], Any]] = {}
    for name, rows in outputs.items():
        if (source := per[name]) not in splitters:
            counts = split[source].counts if source in split else None
            if counts is None:
                if not (events == 1 or given.get(f"share_{source}")):
                    raise InvalidArgumentError(f"split {source} into events too, or split no input")
                counts = np.full(events, len(rows) // max(events, 1))
            splitters[source] = _splitter(offsets(counts), first.awkward)
        answers[name] = splitters[source](rows)
    return answers


def _splitter(starts: Ints, awkward: bool) -> Callable[[NDArray[Any]], Any]:
    if not awkward:
        return lambda rows: [rows[a:b] for a, b in pairwise(starts.tolist())]
    # A reply may be unpickled in a process that has yet to import it.
    ak = sys.modules.get("awkward") or import_module("awkward")
    index = ak.index.Index64(starts)
    return lambda rows: ak.Array(ak.contents.ListOffsetArray(index, ak.contents.NumpyArray(rows)))


def without_rows(given: Mapping[str, Any]) -> dict[str, Any]:
    """What `nested` needs of ``given``."""
    split = {n: Ragged({}, v.counts, v.awkward) for n, v in given.items() if type(v) is Ragged}
    return split | {name: value for name, value in given.items() if name.startswith("share_")}


def _first_filled(items: Any) -> Any:
    """The first item that is not an empty list, or None."""
    for item in items:
        if not isinstance(item, _LISTS) or item:
            return item
    return None


def _is_table(item: Any) -> bool:
    if isinstance(item, _LISTS):
        return isinstance(item[0], (*_LISTS, np.ndarray))
    return getattr(item, "ndim", 0) == 2 or getattr(item, "shape", None) == (0,)


def _from_list(name: str, events: Any) -> Ragged:
    tables = [as_numbers(name, event) for event in events]
    filled = [table for table in tables if table.shape != (0,)]
    for table in filled:
        if table.ndim != 2 or table.shape[1] != filled[0].shape[-1]:
            raise InvalidArgumentError(f"each event of {name} must be rows of the same columns")
    rows = filled[0] if len(filled) == 1 else np.concatenate(filled or [np.empty(0)])
    return Ragged(rows, np.array([len(table) for table in tables], np.int64))


def _from_awkward(ak: Any, name: str, array: Any) -> Any:
    """Through the layout, since each of awkward's own functions costs as much as an event does."""
    layout = array.layout
    has_offsets = type(layout) is ak.contents.ListOffsetArray
    # Even to ask for the depth is slow, so the usual layouts are spared it.
    if not (has_offsets and (layout.content.is_regular or layout.content.is_record)):
        fields, (least_depth, depth) = layout.fields, layout.minmax_depth
        if depth < 3 and not fields:
            return _numpy(ak, name, layout, slice(None))
        if layout.is_record and least_depth > 1:
            layout = ak.zip(dict(zip(fields, ak.unzip(array), strict=True))).layout
        if layout.is_record or layout.purelist_depth == 1:
            return Ragged(_rows_or_columns(ak, name, layout, slice(None)), None, True)
        if not has_offsets:
            layout = _as_offsets(ak, name, layout)
    starts = np.asarray(layout.offsets.data, np.int64)
    rows = _rows_or_columns(ak, name, layout.content, slice(starts.item(0), starts.item(-1)))
    return Ragged(rows, starts[1:] - starts[:-1], True)


def _rows_or_columns(ak: Any, name: str, layout: Any, span: slice) -> Any:
    if not (fields := layout.fields):
        return _numpy(ak, name, layout, span)
    columns = {}
    contents = layout.contents if layout.is_record else [layout[field] for field in fields]
    for field, content in zip(fields, contents, strict=True):
        try:
            columns[field] = _numpy(ak, name, content, span)
        except InvalidArgumentError:
            continue  # The model may not need this field.
    return columns


def _as_offsets(ak: Any, name: str, layout: Any) -> Any:
    if layout.is_option and ak.any(ak.is_none(layout)):
        raise InvalidArgumentError(f"{name} has missing events; drop them, or make them empty")
    if not layout.is_list:
        layout = ak.from_regular(ak.to_packed(ak.drop_none(layout, axis=0)), axis=1).layout
    return layout.to_ListOffsetArray64(True)


def _numpy(ak: Any, name: str, layout: Any, span: slice) -> NDArray[Any]:
    if layout.is_numpy:
        rows = layout.data[span]
    elif layout.is_regular and (width := layout.size) and _is_flat(layout.content):
        numbers = np.asarray(layout.content.data)
        rows = numbers[: len(numbers) // width * width].reshape(-1, width)[span]
    else:
        try:
            rows = ak.to_numpy(layout[span])
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError(f"{name} must have the same numbers in each row") from error
    return as_numbers(name, rows, "biuf")


def _is_flat(layout: Any) -> bool:
    return bool(layout.is_numpy and layout.data.ndim == 1)
