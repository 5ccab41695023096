"""From photon counts to a sensor map that holds no more detail than the counts can support."""

import numpy as np
from numpy.typing import NDArray

from ringserve.detectors.pfrich.calibration.photon_counts import PhotonCounts
from ringserve.detectors.pfrich.geometry import Doubles, Optics
from ringserve.detectors.pfrich.sensor_map import tiles_of_cells

SIGNIFICANCE = 4.0
"""A tile departs from 1, and a cell from its tile, only by this many Poisson errors or more."""
SYSTEMATIC = 0.1
"""And only by more than this share, which the ray tracing's own approximations can reach."""
MIN_EXPECTED = 1.0
WORKING_QUANTILE = 0.75


def fit_map(optics: Optics, counts: PhotonCounts) -> Doubles:
    """Return each cell's efficiency relative to a working tile's; NaN where no light is due."""
    _, tile = np.unique(tiles_of_cells(optics).ravel(), return_inverse=True)
    seen, expected = counts.seen.ravel(), counts.expected.ravel()
    tile_seen, tile_expected = (np.bincount(tile, n).astype(np.float64) for n in (seen, expected))
    lit = tile_expected >= MIN_EXPECTED
    ratios = tile_seen[lit] / tile_expected[lit]
    level = np.quantile(ratios, WORKING_QUANTILE, weights=tile_expected[lit], method="inverted_cdf")
    for _ in range(2):
        usual = ~_departs(tile_seen, level * tile_expected)
        level = tile_seen[usual].sum() / tile_expected[usual].sum()
    tiles = _measured(tile_seen, level * tile_expected, np.ones(len(tile_seen)))
    cells = _measured(seen, level * expected, tiles[tile])
    return np.where(lit[tile], cells, np.nan).reshape(counts.seen.shape)


def _measured(seen: Doubles, expected: Doubles, otherwise: Doubles) -> Doubles:
    departs = _departs(seen, expected * otherwise) & (expected >= MIN_EXPECTED)
    return np.asarray(np.divide(seen, expected, out=otherwise.copy(), where=departs))


def _departs(seen: Doubles, expected: Doubles) -> NDArray[np.bool_]:
    """Twice the square root of a Poisson count has an error of about 1."""
    sigmas = 2 * np.abs(np.sqrt(seen) - np.sqrt(expected))
    return np.asarray((sigmas > SIGNIFICANCE) & (np.abs(seen - expected) > SYSTEMATIC * expected))
