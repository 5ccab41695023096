"""What the networks see of each hit and each tile, in training and in serving alike.

Everything is relative to the cluster: z is mirrored to its side, phi is measured from its centre
and time from its mean. Each feature is bounded, and continuous in every time.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Floats, Ints
from ringserve.detectors.meg2.geometry import Chamber, stereo_sign
from ringserve.detectors.meg2.signature import SEGMENTS
from ringserve.jit.kernels import kernel

TILE_FEATURES = ("z", "phi", "z_from_centre", "phi_from_centre", "time")
_OWN = (
    "z", "phi", "layer", "stereo", "radius", "wire_phi", "wire_index", "conformal_u",
    "conformal_v", "z_over_cluster_z", "time", "early_time", "occupancy",
)  # fmt: skip
_CLUSTER = ("z", "phi", "low_z", "high_z", "low_phi", "high_phi", "tiles", "z_spread", "slant")
HIT_FEATURES = (
    *_OWN,
    *(f"cluster_{name}" for name in _CLUSTER),
    *(f"segment{s + 1}_{name}" for s in range(SEGMENTS) for name in ("z", "phi")),
)
Z, PHI, LAYER = range(3)
CLUSTER_Z = len(_OWN)
FIRST_OFFSET = CLUSTER_Z + len(_CLUSTER)

Z_UNIT, MAX_Z = 500.0, 1500.0
TIME_UNIT, MAX_TIME = 100.0, 400.0
USUAL_HITS = 600.0

Calibration = NDArray[np.float64]
"""[segment, z or phi, 4]: a typical value a + b cluster_z + c layer, as a, b, c and its spread."""

Frame = tuple[float, float, float]
"""A cluster's side (±1), azimuth and time."""


class Candidates(NamedTuple):
    """One sample's hits, in order of view and then of the wire's number k in its layer."""

    layer: Ints
    k: Ints
    z: Floats
    time: Floats
    belief: Floats
    """How much each counts: at first its weight, and later its chance of being signal."""


@kernel
def clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@kernel
def wrapped(angle: float, centre: float) -> float:
    """``angle``, within half a turn of ``centre``."""
    return angle - 2 * math.pi * float(np.floor((angle - centre) / (2 * math.pi) + 0.5))


@kernel
def cluster_frame(cluster: Floats) -> Frame:
    x = y = z = time = 0.0
    for tile in cluster:
        x, y, z, time = x + tile[0], y + tile[1], z + tile[2], time + tile[3]
    return 1.0 if z >= 0 else -1.0, math.atan2(y, x), time / len(cluster)


@kernel
def describe_cluster(cluster: Floats, frame: Frame, tiles: Floats) -> Floats:
    """Fill a row of ``tiles`` for each tile, and return the cluster's own features."""
    side, phi, time = frame
    count = len(cluster)
    centre = 0.0
    for i in range(count):
        tiles[i, 0] = clip(side * cluster[i, 2], MAX_Z) / Z_UNIT
        centre += tiles[i, 0] / count
    own = np.zeros(FIRST_OFFSET - CLUSTER_Z, np.float32)
    own[0], own[1], own[6] = centre, phi, min(count, 30) / 10
    for i in range(count):
        dz = clip(5 * (tiles[i, 0] - centre), 4.0)
        dphi = clip(3 * wrapped(math.atan2(cluster[i, 1], cluster[i, 0]) - phi, 0.0), 4.0)
        tiles[i, 1], tiles[i, 2], tiles[i, 3] = phi + dphi / 3, dz, dphi
        # Coarse, since a float32 time 10 µs from its origin is only good to a picosecond.
        tiles[i, 4] = clip((cluster[i, 3] - time) / 20, 1.0)
        own[2], own[3] = min(own[2], dz), max(own[3], dz)
        own[4], own[5] = min(own[4], dphi), max(own[5], dphi)
        own[7] += dz * dz / count
        own[8] += dz * dphi / count
    return own


@kernel
def describe_hits(chamber: Chamber, frame: Frame, hits: Candidates, columns: Floats) -> None:
    """Fill each hit's own features. ``columns`` has a row a feature and a column a hit.

    The conformal coordinates, (x, y) / r², make a circle through the target a straight line.
    """
    side, cluster_phi, _ = frame
    z, time, present = hits.z, hits.time, 0.0
    for weight in hits.belief:
        present += weight
    occupancy = clip(math.log(max(present, 1.0) / USUAL_HITS), 0.7)
    for i in range(len(z)):
        layer, k = hits.layer[i], hits.k[i]
        turn = stereo_sign(layer) * chamber.twist_per_mm * z[i]
        wire_phi = chamber.first_phi - chamber.pitch * k - cluster_phi
        # A positron turns clockwise, so its hits lie about a radian before its cluster.
        phi = wrapped(wire_phi + np.arctan(np.float32(turn)), 1.0)
        radius = chamber.radii[layer] / chamber.radii[0] * math.sqrt(1 + turn * turn)
        columns[Z, i] = side * z[i] / Z_UNIT
        columns[PHI, i] = phi
        columns[LAYER, i] = 2 * layer / len(chamber.radii) - 1
        columns[3, i] = side * stereo_sign(layer)
        columns[4, i] = 10 * (radius - 0.9)
        columns[5, i] = wrapped(wire_phi, 1.0)
        columns[6, i] = 2 * k / chamber.live_wires - 1
        columns[7, i] = np.cos(np.float32(phi)) / radius
        columns[8, i] = np.sin(np.float32(phi)) / radius
        columns[9, i] = clip(columns[Z, i] / max(columns[CLUSTER_Z, i], 0.2), 3.0)
        columns[10, i] = time[i] / TIME_UNIT
        columns[11, i] = clip(time[i] / 20, 1.0)
        columns[12, i] = occupancy


@kernel
def describe_offsets(calibration: Calibration, columns: Floats, hits: int) -> None:
    """Fill the offsets from each segment's typical z and phi, as x / sqrt(1 + x²) in spreads."""
    cluster_z, layer = columns[CLUSTER_Z], columns[LAYER]
    for row in range(2 * SEGMENTS):
        terms = calibration[row // 2, row % 2]
        a, b, c = np.float32(terms[0]), np.float32(terms[1]), np.float32(terms[2])
        scale = np.float32(0.5 / terms[3])
        measured, out = columns[row % 2], columns[FIRST_OFFSET + row]
        for i in range(hits):
            x = (measured[i] - a - b * cluster_z[i] - c * layer[i]) * scale
            out[i] = x / np.sqrt(np.float32(1) + x * x)


def uncalibrated() -> Calibration:
    return np.tile([0.0, 0.0, 0.0, 1.0], (SEGMENTS, 2, 1))


def calibrate(features: Floats, label: Ints) -> Calibration:
    """Fit each segment's typical z and phi to labelled hits, given their `HIT_FEATURES`."""
    calibration = uncalibrated()
    for segment in range(SEGMENTS):
        own = features[label == segment + 1].astype(np.float64)
        if len(own) < 20:
            continue
        design = np.column_stack([np.ones(len(own)), own[:, CLUSTER_Z], own[:, LAYER]])
        terms = np.linalg.lstsq(design, own[:, [Z, PHI]])[0]
        spread = (own[:, [Z, PHI]] - design @ terms).std(axis=0)
        calibration[segment] = np.column_stack([terms.T, np.maximum(spread, 0.01)])
    return calibration
