"""Compare a pipeline's probabilities with an author's, and find the convention that parts them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Batch, Status, edges_within
from ringserve.runtime import Pipeline

TOLERANCE = 1e-3
"""Wide enough for float32 on another machine, or for probabilities kept to four decimals."""
FEWEST_ROWS = 10
# A convention is tried on this many rows, and on the rest only if it nearly matches.
_SCREENING_ROWS = 100
_SCREENING_SLACK = 0.1
# Rounding does not gather in one part of a model: past this share there, the part is wrong.
_PART_MAY_DIFFER = 0.2

Numbers = NDArray[np.float64]
Mask = NDArray[np.bool_]


class Convention(NamedTuple):
    """A pipeline that differs from the user's by some discrete choices."""

    remedy: str
    """How to ask for it, in the user's own options. It follows "It would match with"."""
    pipeline: Pipeline


@dataclass(frozen=True)
class Comparison:
    """Both sides' probabilities, for the rows that both answer."""

    ours: Numbers
    theirs: Numbers
    rows: Mask
    """Which those are."""
    flagged: int
    """Rows that the author answers, and that we give a status in place of a verdict."""

    @classmethod
    def of(cls, pipeline: Pipeline, batch: Batch, theirs: Numbers) -> "Comparison":
        """Run ``batch``. An author marks a row that they do not answer with NaN."""
        outputs = pipeline.run_batch(batch)
        ours = outputs[pipeline.signature.outputs[0].name].astype(np.float64)
        answered = ~np.isnan(theirs).any(axis=1)
        good = outputs.get("status", np.zeros(len(ours))) == Status.GOOD
        undecided = (theirs == theirs[:, :1]).all(axis=1)
        rows = answered & good
        return cls(ours[rows], theirs[rows], rows, int((answered & ~good & ~undecided).sum()))

    @property
    def differences(self) -> Numbers:
        return np.asarray(np.abs(self.ours - self.theirs).max(axis=1))

    @property
    def wrong(self) -> int:
        return int(np.count_nonzero(self.differences > TOLERANCE))

    def fault(self, may_differ: float) -> str | None:
        """Why this proves nothing, or None."""
        rows = len(self.ours)
        if self.flagged > rows:
            return f"{self.flagged} of the {rows + self.flagged} rows get a status and no verdict"
        if rows < FEWEST_ROWS:
            return f"only {rows} rows are answered by both sides, and it takes {FEWEST_ROWS}"
        if self.wrong <= may_differ * rows:
            return None
        if self.theirs.min() < -TOLERANCE or self.theirs.max() > 1 + TOLERANCE:
            return "its `probabilities` do not all lie between 0 and 1, so they may be logits"
        changed = np.count_nonzero(self.ours.argmax(axis=1) != self.theirs.argmax(axis=1))
        return (
            f"{self.wrong} of {rows} rows differ, by up to {self.differences.max():.2g}, "
            f"and {changed} get another class"
        )

    def wrong_parts(self, parts: Mapping[str, Mask]) -> list[str]:
        """The names of those ``parts`` of the rows in which many differ."""
        wrong = self.differences > TOLERANCE
        inside = {name: wrong[rows[self.rows]] for name, rows in parts.items()}
        return [name for name, each in inside.items() if each.sum() > _PART_MAY_DIFFER * len(each)]

    def summary(self) -> str:
        text = f"{len(self.ours) - self.wrong} of {len(self.ours)} rows agree to {TOLERANCE:g}"
        return text + (
            f"; {self.flagged} more have a status and no verdict" if self.flagged else ""
        )

    def record(self) -> dict[str, Any]:
        return {"rows": len(self.ours), "rows_differing": self.wrong, "tolerance": TOLERANCE}

    def best_order(self) -> list[int]:
        """For each of the author's columns the nearest of ours, each used once."""
        distances = np.abs(self.theirs[:, :, None] - self.ours[:, None, :]).sum(axis=0)
        # Equal columns, such as those of species that share a class, stay where they are.
        distances -= 1e-9 * np.eye(len(distances))
        order = [0] * len(distances)
        for _ in order:
            their, our = divmod(int(distances.argmin()), len(distances))
            order[their] = our
            distances[their, :] = distances[:, our] = np.inf
        return order

    def reordered(self, order: list[int]) -> "Comparison":
        return replace(self, ours=self.ours[:, order])


def diagnose(
    pipeline: Pipeline,
    batch: Batch,
    theirs: Numbers,
    conventions: Iterable[Convention],
    class_order: str,
    may_differ: float,
) -> str:
    """Name the first of ``conventions``, or the order of classes, that gives ``theirs``."""
    classes, tried = pipeline.signature.classes, -1
    for remedy, other in chain([Convention("", pipeline)], conventions):
        tried += 1
        if not (comparison := _if_near(other, batch, theirs, may_differ)):
            continue
        if not comparison.fault(may_differ):
            return f"It would match with {remedy}"
        order = comparison.best_order()
        if not comparison.reordered(order).fault(may_differ):
            moves = ", ".join(_moves(classes, order))
            return (
                f"It would match with {remedy and f'{remedy}, and '}the classes in another order "
                f"({moves}): {class_order}, and give the file's columns as {', '.join(classes)}"
            )
    others = f", nor any of {tried} other conventions" if tried else ""
    return (
        f"No order of the classes matches{others}; "
        "check the file's units, the detector's constants and your preprocessing"
    )


def _if_near(
    pipeline: Pipeline, batch: Batch, theirs: Numbers, may_differ: float
) -> Comparison | None:
    counts = batch.counts[pipeline.signature.outputs[0].per]
    edges = edges_within(counts.astype(np.float64), _SCREENING_ROWS)[:2]
    first = Comparison.of(pipeline, next(batch.cut(edges)), theirs[: counts[: edges[1]].sum()])
    wrong = min(first.wrong, first.reordered(first.best_order()).wrong)
    if wrong > 1 + (may_differ + _SCREENING_SLACK) * len(first.ours):
        return None
    return Comparison.of(pipeline, batch, theirs)


def _moves(classes: tuple[str, ...], order: list[int]) -> Iterator[str]:
    for their, our in enumerate(order):
        if their != our:
            yield f"your {classes[their]} is served as {classes[our]}"
