"""The one gate between a request and a pipeline, whichever way the request came."""

import math
from collections.abc import Mapping
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.batch.convert import as_counts, as_rows
from ringserve.batch.errors import InvalidArgumentError, quoted
from ringserve.batch.jagged import Ragged
from ringserve.batch.limits import DEFAULT_LIMITS, Limits
from ringserve.batch.ragged import Batch, Floats, Ints, read_only
from ringserve.batch.signature import Input, Option, Signature
from ringserve.batch.tensors import tensor_batch
from ringserve.batch.times import rebased


def validate(
    signature: Signature, given: Mapping[str, Any], limits: Limits = DEFAULT_LIMITS
) -> Batch:
    """Check ``given`` against ``signature``. A value of None counts as left out.

    Raises
    ------
    InvalidArgumentError
        With the array, the row and the remedy.
    """
    if not signature.arguments.issuperset(given):
        unknown = min(set(given) - signature.arguments)
        raise InvalidArgumentError(
            f"this model takes no {quoted(unknown)}; it takes "
            + ", ".join(sorted(signature.arguments))
        )
    if signature.tensors:
        return tensor_batch(signature.tensors, given, limits)
    arrays: dict[str, Floats] = {}
    counts: dict[str, Ints] = {}
    shared, nbytes = [], 0
    for spec in signature.inputs:
        if type(value := given.get(name := spec.name)) is Ragged:
            given = _with_rows_and_counts(given, spec, value)
            value = given[name]
        rows = arrays[name] = _rows(spec, value)
        counts[name] = _counts(spec, given.get(spec.counts), len(rows), limits)
        nbytes += rows.nbytes
        if spec.shareable and _flag(spec.share_flag, given.get(spec.share_flag)):
            shared.append(spec)

    events = _event_count(signature, counts, shared)
    for spec in shared:
        nbytes += arrays[spec.name].nbytes * (events - 1)
    limits.check_bytes(nbytes)
    for spec in shared:
        arrays[spec.name] = read_only(np.tile(arrays[spec.name], (events, 1)))
        counts[spec.name] = read_only(np.repeat(counts[spec.name], events))

    if signature.time_origin:
        arrays = rebased(signature, given, arrays, counts)

    options = {}
    for option in signature.options:
        options[option.name] = _option(option, given.get(option.name), events)
    conditions = _conditions(signature, given.get("conditions"), events)
    details = "details" in given and _flag("details", given["details"])
    return Batch(events, arrays, counts, options, conditions, details)


def _with_rows_and_counts(given: Mapping[str, Any], spec: Input, ragged: Ragged) -> dict[str, Any]:
    flat = {**given, spec.name: ragged.table(spec)}
    if ragged.counts is not None:
        if given.get(spec.counts) is not None:
            raise InvalidArgumentError(f"{spec.name} is split into events; leave {spec.counts} out")
        flat[spec.counts] = ragged.counts
    return flat


def _rows(spec: Input, value: Any) -> Floats:
    if value is None:
        raise InvalidArgumentError(f"{spec.name} is missing; send {_layout(spec)}")
    rows = as_rows(spec.name, value)
    if rows.ndim != 2 or rows.shape[1] != len(spec.columns):
        if rows.shape not in ((0,), (0, 0)):
            raise InvalidArgumentError(
                f"{spec.name} has shape {list(rows.shape)}; send {_layout(spec)}"
            )
        rows = rows.reshape(0, len(spec.columns))
    if spec.finite and np.count_nonzero(finite := np.isfinite(rows)) != rows.size:
        row, column = divmod(int(finite.argmin()), len(spec.columns))
        raise InvalidArgumentError(
            f"{spec.name} row {row} has {spec.columns[column]} = {rows[row, column]}; "
            "drop that row, or send a finite float32"
        )
    return read_only(rows)


def _layout(spec: Input) -> str:
    return f"an array [N, {len(spec.columns)}] of {', '.join(spec.columns)}"


@lru_cache(maxsize=4096)
def _one_event(rows: int) -> Ints:
    return read_only(np.array([rows], np.int64))


def _counts(spec: Input, value: Any, rows: int, limits: Limits) -> Ints:
    if value is None:
        if not spec.min_per_event <= rows <= spec.max_per_event:
            raise _event_size_error(spec, 0, rows)
        return _one_event(rows)
    counts = as_counts(spec.counts, value)
    if len(counts) > limits.events:
        raise InvalidArgumentError(
            f"{spec.counts} lists {len(counts):,} events and the limit is {limits.events:,}; "
            "send fewer events at a time"
        )
    # Python's integers cannot overflow, and beat NumPy's reductions on the usual short list.
    sizes = counts.tolist()
    if sizes and (min(sizes) < spec.min_per_event or max(sizes) > spec.max_per_event):
        event = int(((counts < spec.min_per_event) | (counts > spec.max_per_event)).argmax())
        raise _event_size_error(spec, event, sizes[event])
    if sum(sizes) != rows:
        raise InvalidArgumentError(
            f"{spec.counts} sums to {sum(sizes):,} but {spec.name} has {rows:,} rows; "
            "give each event's number of rows, or leave the counts out for one event"
        )
    return read_only(counts)


def _event_size_error(spec: Input, event: int, rows: int) -> InvalidArgumentError:
    if rows < 0:
        return InvalidArgumentError(f"{spec.counts} row {event} is {rows}; send counts from 0 up")
    if rows < spec.min_per_event:
        return InvalidArgumentError(
            f"{spec.name} {'is empty' if rows == 0 else 'is too short'} in event {event}; "
            f"send at least {spec.min_per_event} row an event"
        )
    return InvalidArgumentError(
        f"{spec.name} has {rows:,} rows in event {event} and the limit is {spec.max_per_event:,}; "
        f"if these are several events, list them in {spec.counts}"
    )


def _event_count(signature: Signature, counts: dict[str, Ints], shared: list[Input]) -> int:
    for spec in shared:
        if len(counts.get(spec.name, ())) != 1:
            raise InvalidArgumentError(f"with {spec.share_flag}, leave {spec.counts} out")
    own = [spec for spec in signature.inputs if spec not in shared] if shared else signature.inputs
    events = len(counts[own[0].name])
    for spec in own:
        if len(counts[spec.name]) != events:
            raise InvalidArgumentError(
                f"{own[0].counts} describes {events:,} event(s) and {spec.counts} "
                f"{len(counts[spec.name]):,}; send both with one count an event, or neither"
            )
    return events


def _flag(name: str, value: Any) -> bool:
    if value is not None and not isinstance(value, (int, np.bool_)):
        raise InvalidArgumentError(f"{name} is {quoted(str(value))}; send a boolean")
    return bool(value)


def _option(option: Option, value: Any, events: int) -> Floats:
    number = _within(
        option.name, option.default if value is None else value, option.low, option.high
    )
    return read_only(np.full(events, number, np.float32))


def _within(name: str, value: Any, low: float, high: float, unit: str = "") -> float:
    if isinstance(value, bool) or not (isinstance(value, Real) and math.isfinite(value)):
        raise InvalidArgumentError(f"{name} is {quoted(str(value))}; send a finite number")
    if not low <= float(value) <= high:
        raise InvalidArgumentError(
            f"{name} is {value}; send a value from {low} to {high} {unit}".rstrip()
        )
    return float(value)


@lru_cache(maxsize=64)
def _none_stated(conditions: int) -> NDArray[np.float64]:
    return read_only(np.full((1, conditions), np.nan))


def _conditions(signature: Signature, stated: Any, events: int) -> NDArray[np.float64]:
    row = _none_stated(len(signature.conditions))
    if stated is None and events == 1:
        return row
    if stated is not None and not isinstance(stated, Mapping):
        raise InvalidArgumentError("conditions must be a dictionary from names to numbers")
    if stated:
        row, names = row.copy(), [condition.name for condition in signature.conditions]
        for name, value in stated.items():
            if name not in names:
                raise InvalidArgumentError(
                    f"this model has no condition {quoted(str(name))}; "
                    f"it has {', '.join(names) or 'none'}"
                )
            spec = signature.conditions[column := names.index(name)]
            row[0, column] = _within(f"condition {name}", value, spec.low, spec.high, spec.unit)
    return read_only(row if events == 1 else row.repeat(events, axis=0))
