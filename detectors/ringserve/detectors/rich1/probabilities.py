"""From the scores of a track's rings to probabilities for equal priors.

A score is a log-likelihood against giving no light, so every species below threshold scores 0.
"""

import math

import numpy as np

from ringserve.batch import Floats, Ints
from ringserve.detectors.rich1.geometry import SPECIES
from ringserve.jit.kernels import kernel
from ringserve.jit.vectors import inner_kernel

HYPOTHESES = len(SPECIES)
# This much is taken off each share, so that an unlikely ring need not be drawn.
_NEGLIGIBLE = np.float32(0.02)
# No probability underflows, so the logarithm of any ratio of them is finite in float32.
_LARGEST_DEFICIT = np.float32(80)
_LEAST_ODDS = math.exp(-_LARGEST_DEFICIT)


@kernel
def probabilities(starts: Ints, scores: Floats, tail_power: int) -> Floats:
    """Return [tracks, species]. A track without rings gets equal probabilities.

    With a ``tail_power`` n, a deficit d in the score counts as n asinh(d / n). Small ones stay as
    they are, and the odds of large ones fall as a power of d, as the rate of real accidents does.
    """
    result = np.empty((len(starts) - 1, HYPOTHESES), np.float32)
    for track in range(len(result)):
        own = scores[starts[track] : starts[track + 1]]
        best = best_score(own)
        norm = np.float32(0)
        for species in range(HYPOTHESES):
            score = own[species] if species < len(own) else np.float32(0)
            if tail_power:
                result[track, species] = _heavy_tailed_odds(best - score, tail_power)
            else:
                result[track, species] = math.exp(-min(best - score, _LARGEST_DEFICIT))
            norm += result[track, species]
        for species in range(HYPOTHESES):
            result[track, species] /= norm
    return result


@inner_kernel
def _heavy_tailed_odds(deficit: np.float32, power: int) -> float:
    """exp(-n asinh t) = (t + √(1 + t²))⁻ⁿ, with t = d / n."""
    t = np.float64(deficit) / power
    return max(float(1 / (t + math.sqrt(1 + t * t))) ** power, _LEAST_ODDS)


@inner_kernel
def best_score(scores: Floats) -> np.float32:
    """Return the highest score of a track's species, given those of its rings."""
    best = np.float32(0 if len(scores) < HYPOTHESES else -np.inf)
    for index in range(len(scores)):
        best = max(best, scores[index])
    return best


@inner_kernel
def share_out(scores: Floats, shares: Floats, step: float) -> None:
    """Move the ``shares`` of a track's rings a ``step`` towards their rough probabilities."""
    best = best_score(scores)
    dark = HYPOTHESES - len(scores)
    odds = np.float32(dark) * _odds(-best) if dark else np.float32(0)
    for index in range(len(scores)):
        odds += _odds(scores[index] - best)
    for index in range(len(scores)):
        share = max(_odds(scores[index] - best) / odds - _NEGLIGIBLE, np.float32(0))
        shares[index] += np.float32(step) * (share - shares[index])


@inner_kernel
def _odds(score: np.float32) -> np.float32:
    """(1 + x/16)¹⁶ for exp x, where x is at most 0."""
    odds = max(np.float32(1) + score / np.float32(16), np.float32(0))
    for _ in range(4):
        odds *= odds
    return odds


@inner_kernel
def best_ring(scores: Floats, own: tuple[int, int], expected: Floats, least: float) -> int:
    """Return the best of a track's ``own`` rings that expect at ``least`` so many hits, or -1."""
    best = -1
    for index in range(own[0], own[1]):
        if expected[index] >= least and (best < 0 or scores[index] > scores[best]):
            best = index
    return best
