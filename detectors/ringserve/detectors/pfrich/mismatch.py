"""Tell an event whose light cannot be its tracks' (status 4). A few dark tracks are no evidence."""

import math

from ringserve.batch import Ints
from ringserve.detectors.pfrich.features import GOOD
from ringserve.detectors.pfrich.geometry import Doubles
from ringserve.jit.vectors import step_kernel

MIN_IGNORED_HITS = 6
IGNORED_SHARE = 0.9
MIN_BRIGHT_TRACKS = 8
BRIGHT_PHOTONS = 4.0
"""A track must give light if every species would leave this many hits."""
MIN_RING_SHARE = 0.5
RING_LOG_LIKELIHOOD = 10.0
"""A ring that is this much likelier than none, about four photons' worth, is no accident."""


@step_kernel
def is_mismatched(
    hits: int, clean_hits: int, status: Ints, log_likelihoods: Doubles, expected: Doubles
) -> bool:
    """Whether nearly all hits were ignored, or most tracks that must give light have no ring."""
    bright, with_ring, clearest = 0, 0, -math.inf
    for row in range(len(status)):
        if status[row] == GOOD:
            best, fewest = -math.inf, math.inf
            for species in range(expected.shape[1]):
                best = max(best, log_likelihoods[row, species])
                fewest = min(fewest, expected[row, species])
            clearest = max(clearest, best)
            if fewest >= BRIGHT_PHOTONS:
                bright, with_ring = bright + 1, with_ring + (best > 0)
    # A long readout window is full of dark counts, and yet its rings are sound.
    ignored = hits - clean_hits
    if ignored >= max(MIN_IGNORED_HITS, IGNORED_SHARE * hits) and clearest < RING_LOG_LIKELIHOOD:
        return True
    return bright >= MIN_BRIGHT_TRACKS and with_ring < MIN_RING_SHARE * bright
