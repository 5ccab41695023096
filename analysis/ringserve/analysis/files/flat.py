"""A file of flat arrays and their counts, seen as a table with one entry an event."""

from collections.abc import Collection, Iterator

import numpy as np

from ringserve.analysis.files import identifiers, npz
from ringserve.analysis.files.columns import TEXT, Block, Column, Field, Table, unknown_type
from ringserve.analysis.files.layout import (
    Layout,
    answer_input,
    branch_for,
    largest_input,
    named_branches,
    own_names,
    sources,
)
from ringserve.analysis.files.padding import EVERY_ROW
from ringserve.batch import Input, Ints, Signature, UsageError, quoted
from ringserve.batch.convert import as_counts


def by_event(table: npz.NpzTable, signature: Signature, layout: Layout) -> Table:
    """The events of a ``.npz`` file, told apart by their counts; or its rows, to be grouped."""
    branches = {s: [each.branch for each in sources(s, layout, table)] for s in signature.inputs}
    shapes = {table.shapes[name] for names in branches.values() for name in names}
    if () in shapes:
        raise UsageError("one of its inputs is a single number; store an array of rows")
    keys = named_branches(layout, "event") if "event" in layout.branches else table.fields
    numbered = "event" in layout.branches or any(map(identifiers.numbers_events, keys))
    counted = any(spec.counts in (*layout.branches, *table.fields) for spec in signature.inputs)
    if numbered and not counted and len({shape[0] for shape in shapes}) == 1:
        rows = next(iter(shapes))[0]
        if rows > 1 and all(len(shape) == 1 for shape in shapes):
            return _Rows(table, rows)
    return _Counted(table, signature, layout)


class _Rows:
    """The arrays that have one number for each of so many rows."""

    def __init__(self, table: npz.NpzTable, rows: int) -> None:
        self.events: int | None = rows
        self.fields = {n: field for n, field in table.fields.items() if table.shapes[n] == (rows,)}
        self.unreadable, self.note, self.blocks = table.unreadable, table.note, table.blocks


class _Counted:
    """Only an array's length says whether its rows are events, or which input they go with."""

    def __init__(self, table: npz.NpzTable, signature: Signature, layout: Layout) -> None:
        self._table, self._signature, self.note = table, signature, table.note
        self.unreadable = dict(table.unreadable)
        self.fields: dict[str, Field] = {}
        self._counts: dict[str, Ints | None] = {}
        self._padded: set[str] = set()
        found = {spec: sources(spec, layout, table) for spec in signature.inputs}
        self._inputs = {each.branch: spec for spec in found for each in found[spec]}
        counts = {}
        for spec, (first, *_) in found.items():
            is_padded = len(table.shapes[first.branch]) > 1 + (first.part is not None)
            counts[spec] = self._input_counts(spec, first.branch, is_padded, layout)
        if len({len(each) for each in counts.values()}) > 1:
            listed = " and ".join(spec.counts for spec in counts)
            raise UsageError(f"it needs {listed} of equal length, with one count an event")
        self.events: int | None = len(counts[signature.inputs[0]])
        for name in table.fields:
            self._place(name, counts, layout)

    def blocks(self, names: Collection[str]) -> Iterator[Block]:
        block = next(self._table.blocks(names))
        for name in names:
            values = block[name].values
            if not values.ndim:
                values = np.full(self.events or 0, values)
            elif name in self._padded:
                values = values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])
            block[name] = Column(values, self._counts[name])
        yield block

    def _input_counts(self, spec: Input, branch: str, is_padded: bool, layout: Layout) -> Ints:
        shape = self._table.shapes[branch]
        if is_padded:
            self._padded |= {name for name, owner in self._inputs.items() if owner == spec}
            return np.full(shape[0], shape[1], np.int64)
        if layout.branches.get(spec.counts) == EVERY_ROW:
            return np.array(shape[:1], np.int64)
        if spec.counts not in (*layout.branches, *self._table.fields, *self.unreadable):
            self._check_one_event(spec, shape[0])
            return np.array(shape[:1], np.int64)
        counter = branch_for(spec.counts, layout, self._table)
        counts = as_counts(counter, next(self._table.blocks([counter]))[counter].values)
        if counts.min(initial=0) < 0:
            raise UsageError(f"{quoted(counter)} has a negative count")
        if (rows := sum(counts.tolist())) != shape[0]:
            raise UsageError(
                f"{quoted(branch)} has {shape[0]:,} rows and {quoted(counter)} calls for {rows:,}"
            )
        return counts

    def _check_one_event(self, spec: Input, rows: int) -> None:
        """Without counts all the rows are one event, unless another array says otherwise."""
        truth = self._signature.truth
        is_largest = spec == largest_input(self._signature)
        lengths = {self._table.shapes[name][0] for name in self._inputs}
        for name, field in self._table.fields.items():
            shape = self._table.shapes[name]
            if len(shape) != 1 or shape[0] < 2 or name in (*self._inputs, truth.name):
                continue
            values = next(self._table.blocks([name]))[name].values
            if field == TEXT:
                values = np.unique(values, return_inverse=True)[1]
            if not rows or not (np.isfinite(values) & (values >= 0)).all() or (values % 1).any():
                continue
            its_own = shape[0] != rows and (is_largest or shape[0] not in lengths)
            if its_own and values.sum() == rows:
                raise UsageError(
                    f"it has no {spec.counts}, and {quoted(name)} adds up to the rows of "
                    f"{spec.name}; if it counts them, pass "
                    f"--branch {spec.counts}={ascii(name)[1:-1]}, and if the file is one event, "
                    f"--branch {spec.counts}={EVERY_ROW}"
                )
            rising = (values[1:] >= values[:-1]).all() and values[0] < values[-1] <= rows
            marks = rising and ((its_own and values[-1] == rows) or _is_offsets(name))
            if marks or (_is_event_index(name) and (values != values[0]).any()):
                raise UsageError(
                    f"{quoted(name)} suggests several events, but it has no {spec.counts}; "
                    "store each event's number of rows under that name"
                )

    def _place(self, name: str, counts: dict[Input, Ints], layout: Layout) -> None:
        shape, dtype = self._table.shapes[name], self._table.fields[name].dtype
        if not shape or (shape == (self.events,) and name.startswith(("event", "evt"))):
            self.fields[name], self._counts[name] = self._table.fields[name], None
            return
        owners = self._owners(name, layout)
        padded = {self._inputs[each] for each in self._padded if each in self._inputs}
        choices: list[Ints | None] = [] if owners or shape != (self.events,) else [None]
        for spec in owners or list(counts)[::-1]:
            if spec in padded and shape[:2] == (self.events, *counts[spec][:1].tolist()):
                self._padded.add(name)
                self.fields[name], self._counts[name] = (
                    Field(dtype, len(shape) - 1, True),
                    counts[spec],
                )
                return
            if spec not in padded and len(shape) < 3 and shape[0] == counts[spec].sum():
                choices.append(counts[spec])
        is_counter = any(name in (s.counts, layout.branches.get(s.counts)) for s in counts)
        if not choices and shape == (self.events,) and name not in self._inputs:
            choices = [None]
        ways = {
            np.ones(shape[0], np.int64).tobytes() if c is None else c.tobytes() for c in choices
        }
        if choices and choices[0] is not None and self._table.fields[name] == TEXT:
            self.unreadable[name] = unknown_type("list of string")
        elif not choices:
            self.unreadable[name] = (
                f"has the shape {list(shape)}, which fits neither the events nor "
                f"the rows of {' or '.join(spec.name for spec in owners or counts)}"
            )
        elif len(ways) > 1 and not (is_counter or identifiers.names_event(name)):
            self.unreadable[name] = (
                "has a length that fits more than one kind of row; begin its name with "
                f"{' or '.join(spec.name + '_' for spec in counts)} or event_ to say which"
            )
        else:
            self._counts[name] = choices[0]
            self.fields[name] = Field(dtype, 0 if choices[0] is None else len(shape))

    def _owners(self, name: str, layout: Layout) -> list[Input]:
        """The input that an array goes with, if its use or its name says so."""
        if name in self._inputs:
            return [self._inputs[name]]
        signature, answer = self._signature, answer_input(self._signature)
        per = dict.fromkeys([answer.name, *own_names(answer)], signature.outputs[0].per)
        per |= {signature.truth.name: signature.truth.per} if signature.truth.name else {}
        used = {theirs: per[ours] for ours in per for theirs in named_branches(layout, ours)}
        return [
            spec
            for spec in signature.inputs
            if name not in (spec.counts, layout.branches.get(spec.counts))
            and (used.get(name) == spec.name or name.startswith(spec.name.removesuffix("s")))
        ]


def _is_offsets(name: str) -> bool:
    return any(word in name.lower() for word in ("offset", "start", "stop", "split", "ptr"))


def _is_event_index(name: str) -> bool:
    return name == "batch" or any(map(identifiers.numbers_events, (name, name.partition("_")[2])))
