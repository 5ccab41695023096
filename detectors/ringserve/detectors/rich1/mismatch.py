"""Whether an event's light belongs to its tracks at all.

Each track gives the odds that it does, against the hits having nothing to do with it. A track
with no ring counts against, the more so the fewer species it could be and still give no light.
"""

import math

import numpy as np

from ringserve.batch import Floats
from ringserve.detectors.rich1.geometry import Optics
from ringserve.detectors.rich1.probabilities import HYPOTHESES
from ringserve.detectors.rich1.rings import EXPECTED, RADIUS
from ringserve.detectors.rich1.scoring import Span
from ringserve.jit.vectors import inner_kernel, step_kernel

# A track may be a ghost, or lie on dead sensors.
_GHOSTS = 0.15
# Other rings' arcs often pass for a ring. So a score loses this much.
_ARCS = 2.5
# What one track can count for. Few can test the protons, so there an accident must count less.
_MOST_ODDS, _MOST_PROTON_ODDS = 25.0, 7.0
# In ln L. Eight dark tracks that must give light fall below the first, and one below the second.
_MISMATCH, _MISMATCH_AS_PROTONS = -14.0, -1.5
# Constants that were fitted to accidents find more of them, so a later search must do better.
_REDEEMED = 7.0
_FEWEST_STRAYS, _STRAY_SHARE = 6, 0.9


@step_kernel
def evidence(
    table: Floats, scores: Floats, own: Span, fitted: int, gained: float, width: float
) -> tuple[float, float]:
    """Return ln of one track's odds: as any species, and as a proton.

    Its ring ``fitted``, if not -1, ``gained`` that much in the fit, and so did those close to it.
    """
    mean = odds = 0.0
    for index in range(own[0], own[0] + HYPOTHESES):
        odds = 1.0
        if index < own[1]:
            close = fitted >= 0 and abs(table[RADIUS, index] - table[RADIUS, fitted]) < 4 * width
            visibility = table[EXPECTED, index] / (table[EXPECTED, index] + 3)
            score = scores[index] + gained * close - _ARCS * visibility
            odds = min(math.exp(score), _MOST_ODDS)
        mean += odds / HYPOTHESES
    odds = min(odds, _MOST_PROTON_ODDS)
    return math.log(_GHOSTS + (1 - _GHOSTS) * mean), math.log(_GHOSTS + (1 - _GHOSTS) * odds)


@inner_kernel
def fails_to_match(as_any: float, as_protons: float, failed_before: bool) -> bool:
    """Judge a search by the sums of its tracks' `evidence`.

    Slow protons give no light, so a sample of nothing else must not be taken for a fault.
    """
    if failed_before:
        return as_any < _REDEEMED
    return as_any < _MISMATCH and as_protons < _MISMATCH_AS_PROTONS


@step_kernel
def count_strays(optics: Optics, hits: Floats) -> tuple[int, bool]:
    """Return how many hits miss the plane, and whether that is too many for the rest to count."""
    flat, seen = hits.reshape(-1), np.float32(0)  # Exact, and twice as many fit in a register.
    half_width, half_height = np.float32(optics.half_width), np.float32(optics.half_height)
    for hit in range(len(hits)):
        x, y = flat[np.uint64(2 * hit)], flat[np.uint64(2 * hit + 1)]
        seen += np.float32(1) if (abs(x) <= half_width) & (abs(y) <= half_height) else np.float32(0)
    strays = len(hits) - int(seen)
    return strays, strays >= max(_FEWEST_STRAYS, _STRAY_SHARE * len(hits))
