"""What a signature says about how its model can be judged."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ringserve.analysis import merit
from ringserve.analysis.files import Layout
from ringserve.analysis.merit import Floats, Integers
from ringserve.batch import Arrays, Signature, UsageError

MEASURED = ("cherenkov_angle", "radius")
"""The outputs that are drawn against momentum. One of 0 or less was not measured."""


@dataclass(frozen=True)
class Task:
    """A classifier: its first output has a probability for each class, and its truth names one."""

    signature: Signature

    def __post_init__(self) -> None:
        if obstacle := self.obstacle(self.signature):
            raise UsageError(f"this model cannot be judged as a classifier: {obstacle}")

    @staticmethod
    def obstacle(signature: Signature) -> str | None:
        """Why a model with this signature is no such classifier, if it is not."""
        truth = signature.truth
        if not (signature.inputs and truth.name):
            return "its signature names no truth"
        first = signature.outputs[0]
        if truth.dtype != "int64" or truth.columns:
            return f"its truth, {truth.name}, is not one integer a row"
        if len(first.columns) < 2 or first.dtype != "float32":
            return f"its first output, {first.name}, has no column of probability for each class"
        if first.per != truth.per:
            return f"it answers for {first.per}, and its truth is for {truth.per}"
        if truth.name == "pdg" and (unknown := set(first.columns) - set(merit.PDG_CODES)):
            known = ", ".join(merit.PDG_CODES)
            return f"pdg cannot name {', '.join(sorted(unknown))}; the species are {known}"
        return None

    @property
    def rows(self) -> str:
        """What is classified, such as ``tracks``."""
        return self.signature.outputs[0].per

    @property
    def classes(self) -> tuple[str, ...]:
        return self.signature.classes

    @property
    def is_filter(self) -> bool:
        """Whether it gives a mask, which is meant to drop the first class and keep the others."""
        return self._gives("mask")

    @property
    def measured(self) -> str | None:
        """The output, or detail, that is drawn against momentum."""
        return next((name for name in MEASURED if self._gives(name)), None)

    @property
    def momentum_columns(self) -> Sequence[str]:
        """The columns of the classified rows, if they hold a momentum."""
        columns = next(spec.columns for spec in self.signature.inputs if spec.name == self.rows)
        return columns if "momentum" in columns or {"px", "py", "pz"} <= set(columns) else ()

    def _gives(self, name: str) -> bool:
        output = self.signature.every_output.get(name)
        return output is not None and output.per == self.rows and not output.columns

    def answers(self, outputs: Arrays) -> Arrays:
        """The outputs that the figures use, with the first of them as ``probabilities``."""
        used = (name for name in ("status", "mask", *MEASURED) if self._gives(name))
        first = {"probabilities": outputs[self.signature.outputs[0].name]}
        return first | {name: outputs[name] for name in used if name in outputs}

    def truth(self, events: Arrays) -> Integers:
        """Each row's true column, or `merit.UNLABELLED`."""
        name = self.signature.truth.name
        if name == "pdg":
            return merit.species_index(events[name], self.classes)
        labels = events[name].astype(np.int64)
        if (highest := labels.max(initial=0)) > (last := len(self.classes) - 1):
            raise UsageError(f"{name} reaches {highest}, and the model's classes are 0 to {last}")
        return np.maximum(labels, merit.UNLABELLED)

    def require_labels(self, events: Arrays, source: str, layout: Layout) -> None:
        """Refuse events from which nothing could be learnt."""
        if not (self.truth(events) != merit.UNLABELLED).any():
            raise self.unlabelled(source, layout)

    def unlabelled(self, source: str, layout: Layout, also: str = "") -> UsageError:
        selected = " and passes --select" if layout.select else ""
        return UsageError(f"{source}: none of its {self.rows} is labelled{selected}{also}")

    def momenta(self, events: Arrays) -> Floats | None:
        columns = self.momentum_columns
        return merit.momentum(events[self.rows], columns) if columns else None

    def occupancy(self, events: Arrays) -> Integers:
        """For each row, the number of rows that its event has in the first input: its hits."""
        return self.for_each_row(events, events[self.signature.inputs[0].counts])

    def for_each_row(self, events: Arrays, per_event: Integers) -> Integers:
        counts = next(spec.counts for spec in self.signature.inputs if spec.name == self.rows)
        return np.repeat(per_event, events[counts])
