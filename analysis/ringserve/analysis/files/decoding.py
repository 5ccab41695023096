"""From a file's own columns to a model's arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ringserve.analysis.files import conversion, identifiers, padding, units
from ringserve.analysis.files.chunk import Chunk, judged_rows
from ringserve.analysis.files.columns import TEXT, Block, Column, Table, events_in, filled
from ringserve.analysis.files.expression import Expression
from ringserve.analysis.files.layout import (
    Layout,
    Source,
    answer_input,
    branch_for,
    find,
    own_names,
    sources,
)
from ringserve.analysis.files.selection import Selection
from ringserve.batch import Arrays, Input, Ints, Signature, UsageError, quoted
from ringserve.batch.convert import as_counts


@dataclass(frozen=True)
class Wanted:
    """What to read beside the model's inputs. `EventFile` describes each."""

    truth: bool | Literal["optional"] = False
    keep: Sequence[str] | None = None
    answers: bool = False
    extra: Sequence[str] = ()
    runs: bool = False


class Decoder:
    """Knows which branches a model needs from one file, and turns blocks of them into chunks.

    One branch may serve twice, so the blocks of `align` are keyed by ``INPUT/BRANCH``, and by
    ``/BRANCH`` for those that are carried along or go into expressions.
    """

    def __init__(self, signature: Signature, layout: Layout, table: Table, wanted: Wanted) -> None:
        self._signature = signature
        self._sources = {spec: sources(spec, layout, table) for spec in signature.inputs}
        self._truth = _truth_branch(signature, layout, table, wanted)
        self._answers = sources(answer_input(signature), layout, table) if wanted.answers else []
        self._members = {s.name: [each.branch for each in f] for s, f in self._sources.items()}
        self._members[judged_rows(signature)] += [self._truth] if self._truth else []
        self._members[signature.outputs[0].per] += [each.branch for each in self._answers]
        self._find_counters(layout, table)
        self._selection = Selection(layout, wanted.extra, table)
        self._variables = {
            name: self._variable(name, expression, layout, table)
            for expression in self._selection.expressions
            for name in expression.names
        }
        self._run = _run_branch(layout, table) if wanted.runs else None
        self.left_out: dict[str, str] = {}
        """The identifiers that cannot be carried along, each with the reason."""
        self._kept = {} if wanted.keep is None else self._to_keep(table, wanted.keep)
        read = [each.branch for each in self._variables.values() if isinstance(each, Source)]
        self._others = {*self._kept, *read, *filter(None, [self._run])}
        members = [name for names in self._members.values() for name in names]
        self.branches = sorted({*members, *self._counters.values(), *self._others})

    def _find_counters(self, layout: Layout, table: Table) -> None:
        self._counters: dict[Input, str] = {}
        self._unvouched: dict[Input, bool] = {}
        """The inputs whose lists nobody has said to be free of padding; true if of fixed length."""
        for spec, found in self._sources.items():
            fixed, named = table.fields[found[0].branch].fixed, layout.branches.get(spec.counts)
            if named is None and not (fixed and spec.counts in table.fields):
                self._unvouched[spec] = fixed
            elif named != padding.EVERY_ROW:
                self._counters[spec] = branch_for(spec.counts, layout, table)
        for spec, fixed in self._unvouched.items():
            if fixed:
                taken = set(self._counters.values())
                padding.check_no_counter(spec, self._sources[spec][0].branch, table, taken)

    def _variable(
        self, name: str, used: Expression, layout: Layout, table: Table
    ) -> Source | Input:
        """A branch, one of the model's own columns, or the input that ``name`` counts."""
        if name not in table.fields:
            for spec, found in self._sources.items():
                if name in own_names(spec):
                    return found[own_names(spec).index(name)]
                if name == spec.counts:
                    return spec
            name = layout.branches.get(name, name)
        return Source(find([name], table, f"{quoted(used.text)} has no value"), None, None)

    def _to_keep(self, table: Table, patterns: Sequence[str]) -> dict[str, bool]:
        rows = self._signature.outputs[0].per
        counters = {*(spec.counts for spec in self._sources), *self._counters.values()}
        found, asked = (
            [name for name in names if name not in counters]
            for names in (
                identifiers.candidates(table, rows),
                identifiers.matching(table, patterns),
            )
        )
        kept, broken = identifiers.survey(table, found, asked, anchor=self._members[rows][0])
        self.left_out = identifiers.unusable(table, rows) | dict.fromkeys(broken, "cannot be read")
        return kept

    def align(self, raw: Block, first: int) -> Block:
        """Give every input's columns their counts, and check that they agree on them."""
        block, others = {}, {name: raw[name] for name in self._others}
        for spec, found in self._sources.items():
            anchor = raw[found[0].branch]
            counts = self._counts(spec, raw, anchor)
            for name in self._members[spec.name]:
                column = raw[name]
                if spec in self._counters:
                    column = padding.trimmed(column, counts)
                self._check_lengths(spec, name, column, counts, first)
                block[f"{spec.name}/{name}"] = Column(filled(column.values), counts)
            if spec in self._unvouched:
                columns = [raw[source.branch] for source in found]
                padding.check_no_filler(spec, found[0].branch, columns, self._unvouched[spec])
            if not np.array_equal(counts, anchor.lengths):
                others |= self._trimmed_alike(spec, raw, counts)
        return block | {f"/{name}": column for name, column in others.items()}

    def _trimmed_alike(self, spec: Input, raw: Block, counts: Ints) -> Block:
        """The other branches that are padded like ``spec``, without their padding."""
        lengths = {each: raw[self._members[each.name][0]].lengths for each in self._sources}
        alike = [each for each in lengths if np.array_equal(lengths[each], lengths[spec])]
        trimmed = {}
        for name in self._others:
            if raw[name].counts is None or not np.array_equal(raw[name].lengths, lengths[spec]):
                continue
            owners = [s for s in alike if name in self._members[s.name] or _goes_with(name, s)]
            if len(alike) > 1 and not owners:
                kinds = " or ".join(each.name for each in alike)
                raise UsageError(
                    f"{quoted(name)} may be padded like {kinds}; begin its name with the right one"
                )
            if (owners or alike)[0] == spec:
                trimmed[name] = raw[name].leading(counts)
        return trimmed

    def _counts(self, spec: Input, raw: Block, anchor: Column) -> Ints:
        if spec not in self._counters:
            return anchor.lengths
        name = self._counters[spec]
        if (raw[name].lengths != 1).any():
            raise UsageError(f"{quoted(name)} holds lists, where {spec.counts} is one number")
        counts = as_counts(name, np.ma.filled(raw[name].values, 0))
        if counts.min(initial=0) < 0:
            raise UsageError(f"{quoted(name)} has a negative count")
        return counts

    def _check_lengths(
        self, spec: Input, name: str, column: Column, counts: Ints, first: int
    ) -> None:
        if (wrong := np.flatnonzero(column.lengths != counts)).size:
            other = quoted(self._counters.get(spec, self._sources[spec][0].branch))
            raise UsageError(
                f"in entry {first + wrong[0]}, {quoted(name)} has "
                f"{column.lengths[wrong[0]]} rows and {other} calls for {counts[wrong[0]]}"
            )

    def sizes(self, block: Block) -> Ints:
        """How many numbers of each event the model reads."""
        rows = [self._lengths(spec, block) * len(spec.columns) for spec in self._sources]
        return np.asarray(np.sum(rows, axis=0))

    def _lengths(self, spec: Input, block: Block) -> Ints:
        return block[f"{spec.name}/{self._sources[spec][0].branch}"].lengths

    def decode(self, block: Block, path: str, first: int) -> Chunk:
        """The selected events of an aligned block whose first entry is ``first``."""
        signature, arrays = self._signature, Arrays()
        for spec, found in self._sources.items():
            columns = [block[f"{spec.name}/{source.branch}"].values for source in found]
            rows = arrays[spec.name] = conversion.rows(
                spec, found, columns, conversion.precision(signature, spec, columns)
            )
            arrays[spec.counts] = self._lengths(spec, block)
            # A user who names our own unit is believed.
            doubted = {unit for unit, s in zip(spec.units, found, strict=True) if s.scale != 1}
            units.check(signature, spec, rows, doubted, at_start=first == 0)
        if self._truth:
            truth = signature.truth
            values = block[f"{truth.per}/{self._truth}"].values
            arrays[truth.name] = conversion.labels(
                truth, len(signature.classes), self._truth, values
            )
        if self._answers:
            spec, per = answer_input(signature), signature.outputs[0].per
            columns = [block[f"{per}/{source.branch}"].values for source in self._answers]
            arrays[spec.name] = conversion.rows(spec, self._answers, columns, np.float64)
        kept = {
            name: conversion.carried(name, block[f"/{name}"], each)
            for name, each in self._kept.items()
        }
        runs = conversion.first_of_each(block[f"/{self._run}"]) if self._run else None
        chunk = Chunk(path, signature, first + np.arange(events_in(block)), arrays, kept, runs=runs)
        variables = {name: self._values(each, block) for name, each in self._variables.items()}
        return self._selection.apply(chunk, variables) if variables else chunk

    def _values(self, variable: Source | Input, block: Block) -> Column:
        if isinstance(variable, Input):
            return Column(self._lengths(variable, block))
        values = filled((column := block[f"/{variable.branch}"]).values)
        if variable.part is not None:
            values = values[:, variable.part] if len(values) else values.ravel()
        return replace(column, values=values)


def _truth_branch(signature: Signature, layout: Layout, table: Table, wanted: Wanted) -> str | None:
    truth = signature.truth
    present = truth.name in (*layout.branches, *table.fields, *table.unreadable)
    if not wanted.truth or (wanted.truth == "optional" and not present):
        return None
    if not truth.name:
        raise UsageError("this model has no truth that a file could give")
    return branch_for(truth.name, layout, table)


def _run_branch(layout: Layout, table: Table) -> str | None:
    if "run" in layout.branches:
        return branch_for("run", layout, table)
    numbers = (name for name, field in table.fields.items() if field != TEXT)
    return next(filter(identifiers.numbers_runs, numbers), None)


def _goes_with(name: str, spec: Input) -> bool:
    return name.lower().startswith(spec.name.removesuffix("s")) or identifiers.names_row(
        name, spec.name
    )
