"""From the scores of the first stage and of the network to probabilities and a mask."""

import math

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Floats, Ints
from ringserve.detectors.meg2.signature import SEGMENTS
from ringserve.jit.kernels import kernel

# A probability of 0 would make a likelihood ratio infinite.
_LEAST = 1e-30


@kernel
def probabilities_and_mask(
    scores: tuple[Floats, Ints, Floats, Floats], hit_counts: Ints, thresholds: NDArray[np.float64]
) -> tuple[Floats, Ints]:
    """A row for every hit, given the first arguments of `combine` and each sample's threshold."""
    probabilities = np.empty((len(scores[0]), 1 + SEGMENTS), np.float32)
    combine(*scores, probabilities)
    return probabilities, keep(probabilities, hit_counts, thresholds)


@kernel
def split(log_odds: float) -> tuple[float, float]:
    """The probabilities of pileup and of signal, each to full precision however small."""
    odds = max(math.exp(-abs(log_odds)), _LEAST)
    likely = 1 / (1 + odds)
    return (odds * likely, likely) if log_odds > 0 else (likely, odds * likely)


@kernel
def combine(log_odds: Floats, rows: Ints, weights: Floats, logits: Floats, out: Floats) -> None:
    """Move each selected hit from the first stage's answer towards the network's, by its weight.

    The first stage knows nothing of segments, and shares its signal equally among them.
    """
    for hit in range(len(out)):
        out[hit, 0], signal = split(log_odds[hit])
        for segment in range(1, SEGMENTS + 1):
            out[hit, segment] = signal / SEGMENTS
    for i in range(len(rows)):
        hit, weight, top, total = rows[i], np.float64(weights[i]), logits[i, 1], 0.0
        for segment in range(2, SEGMENTS + 1):
            top = max(top, logits[i, segment])
        for segment in range(1, SEGMENTS + 1):
            out[hit, segment] = math.exp(logits[i, segment] - top)
            total += out[hit, segment]
        network = top + math.log(total) - logits[i, 0]
        out[hit, 0], signal = split(weight * network + (1 - weight) * log_odds[hit])
        for segment in range(1, SEGMENTS + 1):
            share = weight * out[hit, segment] / total + (1 - weight) / SEGMENTS
            out[hit, segment] = max(signal * share, _LEAST)


@kernel
def keep(probabilities: Floats, hit_counts: Ints, thresholds: NDArray[np.float64]) -> Ints:
    """1 for each hit whose segments' probabilities sum to its sample's threshold or more."""
    mask = np.empty(len(probabilities), np.int64)
    first = 0
    for sample in range(len(hit_counts)):
        for hit in range(first, first + hit_counts[sample]):
            signal = 0.0
            for segment in range(1, SEGMENTS + 1):
                signal += probabilities[hit, segment]
            mask[hit] = signal >= thresholds[sample]
        first += hit_counts[sample]
    return mask
