"""The sensors' efficiency: the photons seen in each cell, over those that the rings sent there."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ringserve.batch import Batch, Floats, Ints
from ringserve.detectors.rich1.calibrate.photons import Identified, photons_seen, rings_of
from ringserve.detectors.rich1.calibration import Fitter
from ringserve.detectors.rich1.constants import Numbers
from ringserve.detectors.rich1.geometry import PION, Detector

_POINTS_A_RING = 96
_RINGS_AT_ONCE = 10_000
# A cell is pulled towards its neighbours, and they towards 1, with the weight of this many photons.
_PRIOR_PHOTONS = 30.0
_NEIGHBOURHOOD = 5
# At least this share of the tracks that gave no light are taken to have sent a pion's.
_HIDDEN_PIONS = 0.3
_KNOWN_PHOTONS = 3.0
# Neighbouring cells that miss this many photons between them are surely dead.
_DARK_PATCH = 36.0
# A map is kept if this share of the light falls where the efficiency is off by both margins.
_AFFECTED, _SIGMAS, _DEVIATION = 5e-4, 5.0, 0.15


class MeasuredMap(NamedTuple):
    """Cells over the whole plane, as [x, y]."""

    efficiency: Floats
    """1 for a typical working sensor, and where little is known."""
    known: NDArray[np.bool_]
    uniform: bool
    """Whether the fit would gain nothing from it."""


def measure_map(
    fitter: Fitter, batch: Batch, rings: Identified, shape: tuple[int, int]
) -> MeasuredMap:
    """Measure a map of ``shape`` cells from the ``rings`` of ``batch``."""
    detector, constants = fitter.detector, fitter.constants
    momenta = batch.arrays["tracks"][:, 2].astype(np.float64)
    # Each event has its own index, and a ring is k times that of k times the momentum.
    k = np.sqrt((rings.constants[:, 0] ** 2 - 1) / (constants.refractive_index**2 - 1))

    def sent(species: Ints) -> tuple[Numbers, Numbers]:
        radii, yields = rings_of(fitter, constants, momenta * k, species)
        # The side bands of a small ring would overlap at its centre.
        radii = np.where(radii > 8 * constants.resolution, radii * k, 0.0)
        return radii, _photons_sent(fitter, rings.centres, radii, yields * k**2, shape)

    radii, expected = sent(rings.species)
    # A ring that lies wholly on dead sensors is not found, so it must be looked for as well.
    hidden = sent(np.where((rings.species >= 0) & (radii == 0), PION, -1))[1]
    hidden *= _HIDDEN_PIONS * min(1.0, expected.sum() / max(hidden.sum(), 1.0))

    cells, count = _cells(detector, batch.arrays["hits"], shape), expected.size
    sums = photons_seen(batch, rings.centres, radii, constants.resolution, cells, count)
    seen, variance = (each.reshape(shape) for each in sums)
    hits = np.bincount(cells, minlength=count + 1)[:count].reshape(shape)

    level = _typical_level(seen, expected)
    expected, due = expected * level, (expected + hidden) * level
    # No cell can have seen more photons than it has hits, which finds dead ones with little light.
    dark = (hits + 1 + 2 * np.sqrt(hits)) < due / 3
    dark |= (hits == 0) & (_around(due * (hits == 0), 3) > _DARK_PATCH) & (due > 1)
    around = _pulled(_around(seen * ~dark), _around(expected * ~dark), 1.0)
    efficiency = np.where(dark, hits / np.maximum(due, 1), _pulled(seen, expected, around))

    # In a small sample a lone cell can be dark by chance, which is no reason for a map.
    faulty = dark & (_around(due * dark, 3) > _DARK_PATCH) | _deviates(seen, expected, variance)
    faulty |= _deviates(_around(seen), _around(expected), 2 * _around(variance))
    uniform = bool(due[faulty].sum() < _AFFECTED * due.sum())
    known = dark | (due > _KNOWN_PHOTONS)
    return MeasuredMap(np.clip(efficiency, 0, 3).astype(np.float32), known, uniform)


def _cells(detector: Detector, points: NDArray[Any], shape: tuple[int, int]) -> Ints:
    """The flat index of each point's cell, or one more than the last if it is off the plane."""
    i = (points[:, 0] / (2 * detector.half_width) + 0.5).clip(-1, 2) * shape[0]
    j = (points[:, 1] / (2 * detector.half_height) + 0.5).clip(-1, 2) * shape[1]
    inside = (i >= 0) & (i < shape[0]) & (j >= 0) & (j < shape[1])
    return np.where(inside, i.astype(np.int64) * shape[1] + j.astype(np.int64), np.prod(shape))


def _photons_sent(
    fitter: Fitter, centres: Numbers, radii: Numbers, yields: Numbers, shape: tuple[int, int]
) -> Numbers:
    """The photons that the rings send to each cell, from points spread as their photons are."""
    rng, sums = np.random.default_rng(0), np.zeros(shape[0] * shape[1] + 1)
    turns = np.exp(2j * np.pi * np.arange(_POINTS_A_RING) / _POINTS_A_RING)
    lit = np.flatnonzero(radii)
    for rows in np.array_split(lit, len(lit) // _RINGS_AT_ONCE + 1):
        spread = rng.normal(0, fitter.constants.resolution, (len(rows), _POINTS_A_RING))
        points = (radii[rows, None] + spread) * turns + (centres[rows] @ [1, 1j])[:, None]
        cells = _cells(fitter.detector, points.view(np.float64).reshape(-1, 2), shape)
        sums += np.bincount(
            cells, (yields[rows] / _POINTS_A_RING).repeat(_POINTS_A_RING), len(sums)
        )
    return sums[:-1].reshape(shape)


def _typical_level(seen: Numbers, expected: Numbers) -> float:
    """Photons seen over expected on working sensors: those above half of the mean."""
    mean = max(seen.sum() / max(expected.sum(), 1.0), 1e-3)
    working = seen + _PRIOR_PHOTONS * mean > mean / 2 * (expected + _PRIOR_PHOTONS)
    return max(float(seen[working].sum() / max(expected[working].sum(), 1.0)), 1e-3)


def _around(values: Numbers, side: int = _NEIGHBOURHOOD) -> Numbers:
    windows = sliding_window_view(np.pad(values, side // 2), (side, side))
    return np.asarray(windows.sum(axis=(2, 3)))


def _pulled(seen: Numbers, expected: Numbers, prior: Numbers | float) -> Numbers:
    return (seen + _PRIOR_PHOTONS * prior) / (expected + _PRIOR_PHOTONS)


def _deviates(seen: Numbers, expected: Numbers, variance: Numbers) -> NDArray[np.bool_]:
    error = np.sqrt(np.maximum(variance, expected) + 1)
    return np.asarray(np.abs(seen - expected) > np.maximum(_SIGMAS * error, _DEVIATION * expected))
