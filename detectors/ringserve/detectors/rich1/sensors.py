"""The map of the sensors' efficiency: equal cells over the whole plane, as [x, y].

Dead sensors and gaps between planes have 0. An empty map stands for 1 everywhere.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Floats
from ringserve.detectors.rich1.geometry import Optics
from ringserve.jit.vectors import step_kernel

MAP_FILE = "sensor_map.npy"
NO_MAP = np.empty((0, 0), np.float32)

_POINTS = 64
_ANGLES = (np.arange(_POINTS) + 0.5) * (2 * math.pi / _POINTS)
_COS, _SIN = np.cos(_ANGLES), np.sin(_ANGLES)


@step_kernel
def live_share(optics: Optics, efficiency: Floats, x: float, y: float, radius: float) -> float:
    """Return the mean efficiency along the part of a circle that lies on the plane."""
    columns, rows = efficiency.shape
    across, up = columns / (2 * optics.half_width), rows / (2 * optics.half_height)
    column, row = (x + optics.half_width) * across, (y + optics.half_height) * up
    live = points = 1e-6
    for point in range(_POINTS):
        i, j = column + radius * across * _COS[point], row + radius * up * _SIN[point]
        if 0 <= i < columns and 0 <= j < rows:
            live += efficiency[np.uint32(i), np.uint32(j)]
            points += 1
    return live / points


def regridded(efficiency: Floats, columns: int, rows: int) -> Floats:
    """The mean efficiency in other cells over the same plane."""

    def overlaps(new: int, old: int) -> NDArray[np.float64]:
        edges = np.arange(new + 1)[:, None] * (old / new)
        return np.diff(np.clip(edges - np.arange(old), 0, 1), axis=0) * (new / old)

    across, up = overlaps(columns, efficiency.shape[0]), overlaps(rows, efficiency.shape[1])
    return np.ascontiguousarray(across @ efficiency @ up.T, np.float32)
