"""The sensors' efficiency on a grid of square cells, and what it leaves of a ring.

A dead cell hides signal and background alike, so the map changes only the photons expected.
"""

import io
import math

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import BundleError
from ringserve.detectors.pfrich.geometry import Doubles, Optics, tile_centre
from ringserve.detectors.pfrich.photons import Track
from ringserve.detectors.pfrich.tracing import spoke, trace
from ringserve.jit.kernels import kernel
from ringserve.jit.vectors import inner_kernel, step_kernel
from ringserve.runtime import Bundle

FILE = "sensor_map.npy"
UNIFORM = np.empty((0, 0))
"""The map of a bundle that has none."""
CELLS_A_TILE = 4
RAYS = 16


@kernel
def cell_edges(optics: Optics) -> Doubles:
    """Return the edges in x or y. They fall between tiles, and leave a margin of a tile or more."""
    half = CELLS_A_TILE * (max(max(optics.tile_rows), len(optics.tile_rows)) // 2 + 2)
    edges = np.empty(2 * half + 1)
    for edge in range(len(edges)):
        edges[edge] = (edge - half) * optics.tile_pitch / CELLS_A_TILE
    return edges


def tiles_of_cells(optics: Optics) -> NDArray[np.complex128]:
    """Return the tile under the middle of each cell [x, y] as its centre x + iy, or NaN."""
    edges = cell_edges(optics)
    middles = (edges[1:] + edges[:-1]) / 2
    # A tile's rim counts as its own, so that the cells over a rim are not left out.
    rimless = optics._replace(tile_width=optics.tile_pitch)
    return np.array([[complex(*tile_centre(rimless, x, y)) for y in middles] for x in middles])


def read_map(bundle: Bundle, optics: Optics) -> Doubles:
    """Return a bundle's map, with 1 where the efficiency is unknown."""
    if FILE not in bundle.manifest.files:
        return UNIFORM
    efficiency = np.load(io.BytesIO(bundle.read(FILE)))
    cells = len(cell_edges(optics)) - 1
    if efficiency.shape != (cells, cells) or (efficiency < 0).any():
        raise BundleError(f"{FILE} in {bundle.path} is not {cells} x {cells} efficiencies")
    return usable(efficiency)


def usable(efficiency: Doubles) -> Doubles:
    """Return a measured map in the form that kernels take."""
    known = np.where(np.isfinite(efficiency), efficiency, 1.0)
    return UNIFORM if (known == 1).all() else np.ascontiguousarray(known, np.float64)


@inner_kernel
def efficiency_at(optics: Optics, efficiency: Doubles, x: float, y: float) -> float:
    """Interpolate between cells, so that two rings that almost coincide get almost the same."""
    scale, middle = CELLS_A_TILE / optics.tile_pitch, len(efficiency) / 2 - 0.5
    u, v = x * scale + middle, y * scale + middle
    if not (min(u, v) >= 0 and max(u, v) < len(efficiency) - 1):
        return 1.0
    i, j = int(u), int(v)
    below = efficiency[i, j] + (u - i) * (efficiency[i + 1, j] - efficiency[i, j])
    above = efficiency[i, j + 1] + (u - i) * (efficiency[i + 1, j + 1] - efficiency[i, j + 1])
    return float(below + (v - j) * (above - below))


@step_kernel
def ring_efficiency(optics: Optics, efficiency: Doubles, track: Track, angle: float) -> float:
    """Return the mean efficiency where a ring's light lands."""
    if len(efficiency) == 0 or angle == 0:
        return 1.0
    sin, cos, total, arrivals = math.sin(angle), math.cos(angle), 0.0, 0
    for ray in range(RAYS):
        direction = spoke(track.axis, sin, cos, ray, RAYS)
        arrival = trace(optics, track.centre, direction, optics.mean_index)
        if not math.isnan(arrival.x):
            total += efficiency_at(optics, efficiency, arrival.x, arrival.y)
            arrivals += 1
    return total / arrivals if arrivals else 1.0
