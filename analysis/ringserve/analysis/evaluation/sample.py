"""The rows that an evaluation judges."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ringserve.analysis.evaluation.rates import Mask
from ringserve.analysis.merit import Floats, Integers


@dataclass(frozen=True)
class Sample:
    """For each row: its true column, its weight, and what the figures are drawn against."""

    truth: Integers
    weights: Floats
    events: Integers
    """A number that only the rows of one event share. It never falls from row to row."""
    momenta: Floats | None = None
    variables: dict[str, Floats] = field(default_factory=dict)

    def __getitem__(self, rows: Mask | NDArray[np.intp]) -> "Sample":
        return Sample(
            self.truth[rows],
            self.weights[rows],
            self.events[rows],
            None if self.momenta is None else self.momenta[rows],
            {name: values[rows] for name, values in self.variables.items()},
        )

    @classmethod
    def join(cls, parts: Sequence["Sample"]) -> "Sample":
        """A variable that some part lacks, as a file may lack a run number, is NaN there."""
        momenta = [part.momenta for part in parts if part.momenta is not None]
        names = dict.fromkeys(name for part in parts for name in part.variables)
        return cls(
            np.concatenate([part.truth for part in parts]),
            np.concatenate([part.weights for part in parts]),
            np.cumsum(np.concatenate([np.diff(part.events, prepend=-1) for part in parts])),
            np.concatenate(momenta) if momenta else None,
            {name: np.concatenate([part._variable(name) for part in parts]) for name in names},
        )

    def _variable(self, name: str) -> Floats:
        return self.variables.get(name, np.full(len(self.truth), np.nan))
