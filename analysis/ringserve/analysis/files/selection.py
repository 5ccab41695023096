"""``--select``, ``--weight`` and further variables, worked out for each chunk."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.analysis.files.chunk import WEIGHT, Chunk, judged_rows
from ringserve.analysis.files.columns import Column, Table
from ringserve.analysis.files.expression import Expression, is_true
from ringserve.analysis.files.layout import Layout
from ringserve.batch import Ints


class Selection:
    """The expressions of one job. Their branches are taken as stored, whatever their units."""

    def __init__(self, layout: Layout, extra: Sequence[str], table: Table) -> None:
        def parsed(text: str, option: str) -> Expression:
            # A branch's own name needs no quoting, however odd it is.
            is_branch = text in table.fields or text in table.unreadable
            return Expression(f"`{text}`" if is_branch else text, option)

        self._select = None if layout.select is None else parsed(layout.select, "--select")
        self._weight = None if layout.weight is None else parsed(layout.weight, "--weight")
        self._extra = {text: parsed(text, "the variable") for text in extra}
        self.expressions = [*filter(None, [self._select, self._weight]), *self._extra.values()]

    def apply(self, chunk: Chunk, columns: Mapping[str, Column]) -> Chunk:
        """``chunk`` with its weights and further variables, and without the events that fail."""
        rows = judged_rows(chunk.signature)
        counts, arrays = chunk.counts(rows), dict(chunk.arrays)

        def per_row(expression: Expression) -> NDArray[Any]:
            return _per_row(expression, expression.evaluate(columns), counts, rows)

        events, passed = np.ones(chunk.events, np.bool_), np.ones(counts.sum(), np.bool_)
        if self._select:
            verdict = self._select.evaluate(columns)
            passed = is_true(_per_row(self._select, verdict, counts, rows))
            events = self._events_that_pass(self._select, verdict, passed, chunk)
        if "pdg" in arrays:
            arrays["pdg"] = np.where(passed, arrays["pdg"], 0)
            passed = arrays["pdg"] != 0
        if self._weight:
            weights = per_row(self._weight).astype(np.float64)
            if (wrong := np.flatnonzero(passed & ~np.isfinite(weights))).size:
                entry = np.repeat(chunk.entries, counts)[wrong[0]]
                raise self._weight.error(
                    f"it is {weights[wrong[0]]} in entry {entry}; leave such rows out with --select"
                )
            arrays[WEIGHT] = np.where(np.isfinite(weights), weights, 0.0)
        extra = {text: per_row(expression) for text, expression in self._extra.items()}
        chunk = replace(chunk, arrays=arrays, extra=extra)
        return chunk if events.all() else chunk.of_events(events)

    @staticmethod
    def _events_that_pass(
        select: Expression, verdict: Column, passed: NDArray[np.bool_], chunk: Chunk
    ) -> NDArray[np.bool_]:
        if (verdict.lengths == 1).all():
            return np.asarray(is_true(verdict.values))
        event = np.repeat(np.arange(chunk.events), verdict.lengths)
        passing = np.bincount(event[passed], minlength=chunk.events)
        # A track that fails stays in its event, since its light is there. It needs a label to lose.
        if "pdg" not in chunk.arrays and ((passing > 0) & (passing < verdict.lengths)).any():
            raise select.error(
                f"it passes some {judged_rows(chunk.signature)} of an event and fails others, and "
                "only whole events can be chosen here; put it inside any(...) or all(...)"
            )
        return passing > 0


def _per_row(expression: Expression, column: Column, counts: Ints, rows: str) -> NDArray[Any]:
    if np.array_equal(column.lengths, counts):
        return column.values
    if (column.lengths == 1).all():
        return np.repeat(column.values, counts)
    raise expression.error(
        f"it must give one value for each event or for each of the {rows}; "
        "sum(...), len(...) and any(...) turn another list into one value an event"
    )
