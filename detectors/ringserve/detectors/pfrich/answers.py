"""From a classifier's scores to the outputs that the signature promises."""

import numpy as np

from ringserve.batch import Arrays, Floats, Ints
from ringserve.detectors.pfrich.features import GOOD, MOMENTUM
from ringserve.detectors.pfrich.geometry import MASSES, Doubles, inverse_beta
from ringserve.detectors.pfrich.reconstruction import EXPECTED, SEEN
from ringserve.jit.kernels import kernel


def named_outputs(
    probabilities: Floats, angles: Floats, status: Ints, rings: Doubles | None
) -> Arrays:
    """Return the signature's outputs, with the details if `rings` are given."""
    outputs: Arrays = {"probabilities": probabilities, "cherenkov_angle": angles, "status": status}
    if rings is not None:
        likeliest = rings[np.arange(len(status)), :, probabilities.argmax(axis=1)]
        outputs["photons_seen"] = likeliest[:, SEEN].astype(np.float32)
        outputs["photons_expected"] = likeliest[:, EXPECTED].astype(np.float32)
    return outputs


@kernel
def fill_probabilities(
    status: Ints, table: Floats, scores: Floats, species: Ints, dark_slowness: float, floor: float
) -> Floats:
    """Return the probabilities of all four species, equal for a flagged track.

    Parameters
    ----------
    status, table
        The tracks' features.
    scores
        The classifier's probabilities. Column i is species number ``species[i]``.
    species
    dark_slowness
        Species whose 1 / beta is above this give no light, and so share their probability equally.
    floor
        What each of `species` gets at least: the chance that the light misleads altogether.
    """
    probabilities = np.zeros((len(status), len(MASSES)), np.float32)
    dark, trusted = np.empty(len(species), np.bool_), 1 - floor * len(species)
    for row in range(len(status)):
        if status[row] != GOOD:
            for column in range(len(MASSES)):
                probabilities[row, column] = 1 / len(MASSES)
            continue
        dark_count, dark_total = 0, 0.0
        for column in range(len(species)):
            slowness = inverse_beta(np.float64(table[row, MOMENTUM]), MASSES[species[column]])
            dark[column] = slowness > dark_slowness
            if dark[column]:
                dark_count, dark_total = dark_count + 1, dark_total + scores[row, column]
        for column in range(len(species)):
            score = dark_total / dark_count if dark[column] else scores[row, column]
            probabilities[row, species[column]] = floor + trusted * score
    return probabilities
