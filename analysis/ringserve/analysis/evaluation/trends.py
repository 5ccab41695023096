"""What a fixed selection keeps, against occupancy, run or any other quantity."""

from dataclasses import dataclass

import numpy as np

from ringserve.analysis.evaluation.rates import Mask, Rate
from ringserve.analysis.evaluation.scores import Scores
from ringserve.analysis.merit import Floats, Integers

OCCUPANCY, RUN = "occupancy", "run"
_BINS = 10
_MOST_VALUES, _MOST_RUNS = 20, 500


@dataclass(frozen=True)
class Binning:
    """Rows shared out by one quantity: a bin for each of a few values, or bins of equal counts."""

    bins: Integers
    """Each row's, or -1 where its value is not finite."""
    lowest: Floats
    highest: Floats

    @classmethod
    def of(cls, name: str, values: Floats) -> "Binning":
        known = np.isfinite(values)
        ordered = np.sort(values[known])
        lowest = np.unique(ordered)
        if len(lowest) > {RUN: _MOST_RUNS, OCCUPANCY: _BINS}.get(name, _MOST_VALUES):
            lowest = np.unique(ordered[np.arange(_BINS) * len(ordered) // _BINS])
        ends = np.append(np.searchsorted(ordered, lowest), len(ordered))[1:]
        bins = np.where(known, np.searchsorted(lowest, values, side="right") - 1, -1)
        return cls(bins, lowest, ordered[ends - 1])


@dataclass(frozen=True)
class Trend:
    """The fractions that pass, in bins from ``lowest`` to ``highest`` inclusive."""

    lowest: Floats
    highest: Floats
    signal: Rate
    background: Rate


def trends(scores: Scores, passed: Mask, variables: dict[str, Floats]) -> dict[str, Trend]:
    found = {}
    for name, values in variables.items():
        binning = Binning.of(name, values)
        rates = scores.rates_in_bins(passed, binning.bins, len(binning.lowest))
        found[name] = Trend(binning.lowest, binning.highest, *rates)
    return found
