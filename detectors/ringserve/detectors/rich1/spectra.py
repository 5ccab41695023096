"""Where RICH1's particles land and how fast they are, as fitted to the RICH1 paper's generator."""

import numpy as np
from numpy.typing import NDArray

from ringserve.detectors.rich1.geometry import Detector

# For each species, the normal components of ln(p / GeV): weight, mean and sigma.
LOG_MOMENTA = (
    ((0.150, -4.939, 0.647), (0.484, -0.924, 1.804), (0.367, 1.201, 0.963)),
    ((1.0, 1.089, 1.248),),
    ((1.0, 1.287, 1.254),),
    ((1.0, 1.761, 1.190),),
    ((1.0, 1.625, 1.330),),
)

# The components of the ring centres on RICH1's plane: weight, sigma of x, mean and sigma of |y|.
CENTRES = np.array(
    [(0.307, 106, 130, 41), (0.282, 109, 204, 64), (0.185, 250, 144, 61), (0.226, 254, 331, 108)]
)


def draw_momenta(
    rng: np.random.Generator, species: NDArray[np.int64], detector: Detector
) -> NDArray[np.float64]:
    """Draw from each particle's spectrum, cut to the detector's range.

    Inverting the cumulative distribution costs the same however narrow that range is.
    """
    grid = np.linspace(np.log(detector.min_momentum), np.log(detector.max_momentum), 2049)
    middles = (grid[1:] + grid[:-1]) / 2
    log_momenta = rng.random(len(species))
    for index, components in enumerate(LOG_MOMENTA):
        weight, mean, sigma = np.array(components).T[..., None]
        density = (weight / sigma * np.exp(-0.5 * ((middles - mean) / sigma) ** 2)).sum(axis=0)
        cumulative = np.append(0, np.cumsum(density / density.sum()))
        chosen = species == index
        log_momenta[chosen] = np.interp(log_momenta[chosen], cumulative, grid)
    return np.exp(log_momenta)


def draw_centres(rng: np.random.Generator, count: int, detector: Detector) -> NDArray[np.float64]:
    """Draw ring centres, some of them off the plane. The pattern stretches with the plane."""
    _, sigma_x, mean_y, sigma_y = CENTRES[rng.choice(len(CENTRES), count, p=CENTRES[:, 0])].T
    x = rng.normal(0, sigma_x) * detector.half_width / Detector.half_width
    y = rng.normal(mean_y, sigma_y) * detector.half_height / Detector.half_height
    return np.column_stack([x, y * rng.choice([-1, 1], count)])
