"""Where the mask cuts, for each signal efficiency that a request may ask for."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import BundleError, Floats, Ints
from ringserve.jit.kernels import exact_kernel

Doubles = NDArray[np.float64]

MAX_EASING = 4.0
# Past the samples that were measured, signal fades faster than the same power would have it.
_FURTHER_EASING = 0.5


@dataclass(frozen=True)
class Level:
    """The thresholds for a chamber whose z is known to be this good."""

    z_resolution: float
    probabilities: tuple[float, ...]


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
    most_hits: int | None = None
    """The largest sample that was measured. If it is known, larger ones err towards keeping."""
    by_z_resolution: tuple[Level, ...] = ()

    def __post_init__(self) -> None:
        lengths = {len(self.probabilities), *(len(lv.probabilities) for lv in self.by_z_resolution)}
        if not (_rising(self.efficiencies) and lengths == {len(self.efficiencies)} != {0}):
            raise BundleError("thresholds need rising efficiencies, and one probability for each")
        if not _rising((0, *(level.z_resolution for level in self.by_z_resolution))):
            raise BundleError("thresholds need rising z resolutions")
        if not (self.usual_hits > 0 and 0 <= self.easing <= MAX_EASING):
            raise BundleError(f"thresholds need usual_hits over 0 and easing of 0-{MAX_EASING:g}")
        if self.most_hits is not None and self.most_hits < 1:
            raise BundleError("thresholds need most_hits over 0")

    @cached_property
    def _table(self) -> tuple[Doubles, Doubles]:
        return np.array(self.efficiencies), np.array(self.probabilities)

    @cached_property
    def _levels(self) -> tuple[Doubles, Doubles]:
        resolutions = [level.z_resolution for level in self.by_z_resolution]
        return np.array(resolutions), np.array([lv.probabilities for lv in self.by_z_resolution])

    def at(
        self, efficiency: Floats, hits: Ints | None = None, z_resolution: Doubles | None = None
    ) -> Doubles:
        """The threshold of each sample, given how many hits it has in the time window.

        ``z_resolution`` is NaN for a sample that does not state it. One efficiency may do for all.
        """
        cut = np.interp(efficiency, *self._table)
        if z_resolution is not None and np.count_nonzero(known := np.isfinite(z_resolution)):
            cut[known] = self._between_levels(efficiency[known], z_resolution[known])
        if hits is None:
            return cut
        most_hits = float(self.most_hits or math.inf)
        return _eased(cut, hits, float(self.usual_hits), float(self.easing), most_hits)

    def _between_levels(self, efficiency: Floats, z_resolution: Doubles) -> Doubles:
        """The weighted geometric mean of the two nearest levels' thresholds."""
        resolutions, tables = self._levels
        cuts = np.array([np.interp(efficiency, self._table[0], table) for table in tables])
        numbers = np.arange(len(resolutions))
        nearness = 1 - np.abs(np.interp(z_resolution, resolutions, numbers) - numbers[:, None])
        return np.asarray((cuts ** np.maximum(nearness, 0)).prod(axis=0))


@exact_kernel
def _eased(cuts: Doubles, hits: Ints, usual: float, easing: float, most: float) -> Doubles:
    eased = np.empty(len(hits))
    for sample in range(len(hits)):
        cut = cuts[min(sample, len(cuts) - 1)]
        factor = max(hits[sample] / usual, 1.0) ** easing
        factor *= max(hits[sample] / most, 1.0) ** _FURTHER_EASING
        eased[sample] = cut / (cut + (1 - cut) * factor)
    return eased


def _rising(values: tuple[float, ...]) -> bool:
    return all(low < high for low, high in pairwise(values))
