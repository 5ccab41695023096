"""Temper the likelihood by the chance that a track's best ring is another particle's light.

Its background is flat, whereas a neighbour's ring can lay many hits on one hypothesis. If that has
happened, all that still speaks against a species is a lack of light on its own ring.
"""

import math

from ringserve.batch import Floats, Ints
from ringserve.detectors.pfrich.geometry import Doubles
from ringserve.detectors.pfrich.reconstruction import EXPECTED, SEEN
from ringserve.jit.vectors import inner_kernel, step_kernel

MAX_CHANCE = 0.25


@inner_kernel
def enough_light(seen: float, expected: float) -> float:
    """Poisson(seen | expected) / Poisson(seen | seen) for too few photons, and otherwise 1."""
    if seen >= expected:
        return 1.0
    return math.exp(seen - expected - seen * math.log(max(seen, 1e-9) / expected))


@step_kernel
def allow_for_overlaps(
    hits: Ints, tracks: Ints, rings: Doubles, strays: float, chance_a_hit: float, posteriors: Floats
) -> None:
    """Change `posteriors`, where an event has more hits than a track's ring and `strays`."""
    first = 0
    for event in range(len(hits)):
        for row in range(first, first + tracks[event]):
            own, total = 0.0, 0.0
            for seen in rings[row, SEEN]:
                own = max(own, seen)
            chance = min(chance_a_hit * (hits[event] - own - strays), MAX_CHANCE)
            if chance <= 0:
                continue
            for species in range(posteriors.shape[1]):
                seen, expected = rings[row, SEEN, species], rings[row, EXPECTED, species]
                posteriors[row, species] += chance * enough_light(seen, expected)
                total += posteriors[row, species]
            for species in range(posteriors.shape[1]):
                posteriors[row, species] /= total
        first += tracks[event]
