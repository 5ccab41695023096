"""What a user may choose about an evaluation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from ringserve.analysis.evaluation.task import Task
from ringserve.batch import UsageError, quoted, setting

_USUAL_PAIRS = ("K/pi", "p/K", "p/pi", "e/pi", "mu/pi")


@dataclass(frozen=True)
class Criteria:
    """The selections and working points. Each is an option of ``ringserve evaluate``."""

    momentum: tuple[float, float] | None = setting(
        None, "judge only tracks between these momenta, in GeV"
    )
    pairs: tuple[str, ...] = setting(
        (), f"species to keep/reject (default: those of {' '.join(_USUAL_PAIRS)} in the file)"
    )
    bins: tuple[float, ...] = setting((), "edges of the momentum bins, in GeV")
    misid: float = setting(0.01, "mis-identification at which efficiency is quoted")
    efficiency: float | None = setting(
        None,
        "efficiency at which mis-identification (default: 0.99) or pileup rejection "
        "(default: 0.98) is quoted",
    )
    dll_cut: float = setting(0.0, "the fixed cut on log(P(keep) / P(reject))")
    against: tuple[str, ...] = setting(
        (), "branches or expressions to give the efficiency against, beside occupancy and run"
    )

    def __post_init__(self) -> None:
        for name, value in (("misid", self.misid), ("efficiency", self.efficiency)):
            if value is not None and not 0 < value < 1:
                raise UsageError(f"--{name} is a fraction between 0 and 1, not {value:g}")
        if self.momentum and not 0 <= self.momentum[0] < self.momentum[1]:
            raise UsageError("--momentum takes the lowest and then the highest, in GeV")
        rising = all(low < high for low, high in pairwise((0.0, *self.bins, math.inf)))
        if len(self.bins) == 1 or not rising:
            raise UsageError("--bins takes two or more rising edges above 0, in GeV")
        if not math.isfinite(self.dll_cut):
            raise UsageError("--dll-cut must be finite")

    def check(self, task: Task) -> None:
        """Refuse, before any work is done, what does not suit this kind of model."""
        if task.is_filter and self != Criteria(efficiency=self.efficiency, against=self.against):
            raise UsageError(
                "of the options for judging, a hit filter takes only --efficiency and --against"
            )
        if (self.momentum or self.bins) and not task.momentum_columns:
            raise UsageError(
                f"this model's {task.rows} have no momentum; use --select and --against"
            )
        self.pairs_among(task.classes)

    def pairs_among(self, classes: Sequence[str]) -> list[tuple[int, int]]:
        """The columns of each pair of species: the one to keep, and the one to reject.

        Classes that are not our species are by default each set against the first.
        """
        known = [name.casefold() for name in classes]
        found = []
        for pair in self.pairs or _USUAL_PAIRS:
            names = [name.strip().casefold() for name in pair.split("/")]
            if len(set(names)) == len(names) == 2 and set(names) <= set(known):
                found.append((known.index(names[0]), known.index(names[1])))
            elif self.pairs:
                raise UsageError(
                    f"--pairs: {quoted(pair)} is not two of {', '.join(classes)}, as in K/pi"
                )
        return found or [(index, 0) for index in range(1, min(len(classes), 1 + len(_USUAL_PAIRS)))]
