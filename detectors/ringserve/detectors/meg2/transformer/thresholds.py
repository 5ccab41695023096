"""Where the mask cuts, for each signal efficiency that a request may ask for."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import BundleError, Floats, Ints, UsageError
from ringserve.detectors.meg2.signature import EFFICIENCY

Doubles = NDArray[np.float64]

_PER_10000 = (*range(5000, 9500, 100), *range(9500, 9990, 10), 9990, 9995, 9999)
_MAX_EASING = 4.0
# With fewer signal hits in the busy samples, their own threshold is mostly noise.
_LEAST_BUSY_HITS = 5000


@dataclass(frozen=True)
class Thresholds:
    """For each signal efficiency, the least probability of signal that the mask keeps.

    Signal is less certain among more hits, so one threshold would lose more of it there. Above
    ``usual_hits``, the threshold's odds fall as the number of hits to the power ``easing``.
    """

    efficiencies: tuple[float, ...]
    probabilities: tuple[float, ...]
    usual_hits: float = 1.0
    easing: float = 0.0

    def __post_init__(self) -> None:
        rising = all(low < high for low, high in pairwise(self.efficiencies))
        if not (rising and len(self.efficiencies) == len(self.probabilities) > 0):
            raise BundleError("thresholds need rising efficiencies, and one probability for each")
        if not (self.usual_hits > 0 and 0 <= self.easing <= _MAX_EASING):
            raise BundleError(f"thresholds need usual_hits over 0 and easing of 0-{_MAX_EASING:g}")

    @classmethod
    def measure(cls, scores: Doubles, sample_hits: Ints) -> "Thresholds":
        """From validation's true signal hits: each one's score, and the size of its sample."""
        if not len(scores):
            raise UsageError("the validation samples have no signal hit to set the threshold on")
        efficiencies = np.array(_PER_10000) / 10_000
        cuts = np.quantile(scores, 1 - efficiencies)
        usual, easing = max(float(np.median(sample_hits)), 1.0), 0.0
        busy = sample_hits > max(usual, np.quantile(sample_hits, 2 / 3))
        if np.count_nonzero(busy) >= _LEAST_BUSY_HITS:
            fall = _log_odds_of_cut(scores) - _log_odds_of_cut(scores[busy])
            easing = min(max(fall / math.log(sample_hits[busy].mean() / usual), 0.0), _MAX_EASING)
        return cls((*efficiencies.tolist(), 1.0), (*cuts.tolist(), 0.0), usual, easing)

    @cached_property
    def _table(self) -> tuple[Doubles, Doubles]:
        return np.array(self.efficiencies), np.array(self.probabilities)

    def at(self, efficiency: Floats, hits: Ints | int = 0) -> Doubles:
        """The threshold of each sample, given how many hits it has in the time window."""
        cut = np.interp(efficiency, *self._table)
        factor = np.maximum(hits / self.usual_hits, 1.0) ** self.easing
        return np.asarray(cut / (cut + (1 - cut) * factor))


def _log_odds_of_cut(scores: Doubles) -> float:
    cut = np.quantile(scores, 1 - EFFICIENCY.default).clip(1e-9, 1 - 1e-9)
    return math.log(cut / (1 - cut))
