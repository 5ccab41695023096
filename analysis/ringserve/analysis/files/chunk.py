"""Some events of a file, as the arrays that a model takes."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.analysis.files.columns import Block
from ringserve.batch import (
    UNLIMITED,
    Arrays,
    Ints,
    InvalidArgumentError,
    Signature,
    UsageError,
    concatenate,
    validate,
)

WEIGHT = "weight"


def judged_rows(signature: Signature) -> str:
    """The input whose rows have a truth, a weight and an answer."""
    return (signature.truth if signature.truth.name else signature.outputs[0]).per


@dataclass(frozen=True)
class Chunk:
    """Events of one file, in order."""

    path: str
    signature: Signature
    entries: Ints
    """Each event's place in the file."""
    arrays: Arrays
    """The model's inputs and their counts. If asked for: the truth, ``weight`` and the answers."""
    kept: Block = field(default_factory=dict)
    """Identifiers, under the file's own names."""
    extra: Arrays = field(default_factory=dict)
    """The further branches or expressions that were asked for, with one value a truth row."""
    runs: Ints | None = None
    """Each event's run number, if it was asked for and the file has one."""

    @property
    def first(self) -> int:
        return int(self.entries[0])

    @property
    def events(self) -> int:
        return len(self.entries)

    @property
    def inputs(self) -> Arrays:
        """Only what a request holds."""
        return {name: self.arrays[name] for name in self.signature.arrays}

    def validated(self) -> Arrays:
        """The inputs' rows as a model sees them: float32, with times counted from their origin."""
        try:
            rows = validate(self.signature, self.inputs, UNLIMITED).arrays
        except InvalidArgumentError as error:
            if self.events == 1:
                raise self.blame(error) from error
            return concatenate([half.validated() for half in self.halves()])
        return {name: values.copy() for name, values in rows.items()}

    def counts(self, rows: str) -> Ints:
        """How many rows of the input called ``rows`` each event has."""
        return self.arrays[next(s.counts for s in self.signature.inputs if s.name == rows)]

    def halves(self) -> tuple["Chunk", "Chunk"]:
        """For finding the event at fault, since a refusal counts rows from the chunk's start."""
        early = np.arange(self.events) < self.events // 2
        return self.of_events(early), self.of_events(~early)

    def blame(self, error: Exception) -> UsageError:
        """``error``, with the file and the entry of the first event."""
        return UsageError(f"{self.path}: in entry {self.first}, {error}")

    def of_events(self, chosen: NDArray[np.bool_]) -> "Chunk":
        inputs, judged = self.signature.inputs, judged_rows(self.signature)
        rows = {spec.name: np.repeat(chosen, self.counts(spec.name)) for spec in inputs}
        masks: dict[str, Any] = rows | {spec.counts: chosen for spec in inputs}
        masks |= {out.name: rows[out.per] for out in self.signature.outputs}
        return replace(
            self,
            entries=self.entries[chosen],
            arrays={n: each[masks.get(n, rows[judged])] for n, each in self.arrays.items()},
            kept={name: column.of_events(chosen) for name, column in self.kept.items()},
            extra={name: values[rows[judged]] for name, values in self.extra.items()},
            runs=None if self.runs is None else self.runs[chosen],
        )
