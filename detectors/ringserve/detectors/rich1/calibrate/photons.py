"""The hits around the rings that the fit identifies: their residuals, and where they land."""

import math
from typing import NamedTuple

import numpy as np

from ringserve.batch import Batch, Floats, Ints, Status, offsets
from ringserve.detectors.rich1.calibration import Fitter
from ringserve.detectors.rich1.constants import Constants, Numbers, detector_with
from ringserve.detectors.rich1.probabilities import probabilities
from ringserve.export.calibration import Residuals
from ringserve.jit.kernels import kernel

_EVENTS_AT_ONCE = 200
_PASSES = 3
# In resolutions: a ring's hits are counted within the first, and its background between the others.
_ON_RING, _SIDE_BAND = 2.0, (3.5, 7.5)
_SIDE_WEIGHT = -_ON_RING / (_SIDE_BAND[1] - _SIDE_BAND[0])
_RESIDUAL_EDGES = np.linspace(-8, 8, 65)


class Identified(NamedTuple):
    """For each track, its most probable species."""

    species: Ints
    """-1 unless the track is good."""
    centres: Numbers
    """Of its ring; fitted where tracking is poor."""
    constants: Numbers
    """[tracks, `Constants`] of its event."""


def identified_rings(fitter: Fitter, batch: Batch) -> Identified:
    """Run the likelihood fit, which suits every model since it has no network."""
    parts, method = [], fitter.method(_PASSES)
    for part in batch.cut([*range(0, batch.events, _EVENTS_AT_ONCE), batch.events]):
        found = fitter.describe(method, part)
        best = probabilities(found.starts, found.scores, 0).argmax(axis=1)
        species = np.where(found.status == Status.GOOD.value, best, -1)
        constants = found.used.repeat(part.counts["tracks"], axis=0)
        measured = fitter.describe(method, part, species).details
        shifted = part.arrays["tracks"][:, :2] + constants[:, 1:3]
        parts.append((species, np.where(measured[:, 1:2] > 0, measured[:, 3:], shifted), constants))
    return Identified(*map(np.concatenate, zip(*parts, strict=True)))


def rings_of(
    fitter: Fitter, constants: Constants, momenta: Numbers, species: Ints
) -> tuple[Numbers, Numbers]:
    """The radius and the yield of each track's ``species``, or 0 where that is -1."""
    good = species >= 0
    both = detector_with(fitter.detector, constants).rings(np.where(good, momenta, 1.0))
    radii, yields = (each[np.arange(len(species)), species] * good for each in both)
    return radii, yields


def residuals(before: Fitter, after: Fitter, batch: Batch, rings: Identified) -> Residuals:
    """Each hit's distance from the rings as a bundle's constants alone would place them."""
    tracks = batch.arrays["tracks"].astype(np.float64)
    edges = _RESIDUAL_EDGES * after.constants.resolution

    def histogram(constants: Constants) -> Numbers:
        radii, _ = rings_of(after, constants, tracks[:, 2], rings.species)
        centres = tracks[:, :2] + (constants.shift_x, constants.shift_y)
        return _histogram(*_spans(batch), centres, radii, edges[-1], len(edges) - 1)

    label = "Hit's distance from its track's ring (mm)"
    return Residuals(label, edges, histogram(before.constants), histogram(after.constants))


def photons_seen(
    batch: Batch, centres: Numbers, radii: Numbers, width: float, cells: Ints, count: int
) -> tuple[Numbers, Numbers]:
    """The rings' photons in each of ``count`` cells, and its variance, given each hit's cell.

    The background is measured in bands on both sides of each ring, so no model of it can bias this.
    """
    weights = _side_band_weights(*_spans(batch), centres, radii, width)
    weights /= math.erf(_ON_RING / math.sqrt(2))
    seen, variance = (np.bincount(cells, each, count + 1)[:count] for each in (weights, weights**2))
    return seen.astype(np.float64), variance.astype(np.float64)


def _spans(batch: Batch) -> tuple[Floats, Ints, Ints]:
    """The hits, and the first and the end of those in each track's event."""
    starts, tracks = offsets(batch.counts["hits"]), batch.counts["tracks"]
    return batch.arrays["hits"], starts[:-1].repeat(tracks), starts[1:].repeat(tracks)


@kernel
def _miss(hits: Floats, hit: int, centres: Numbers, radii: Numbers, track: np.intp) -> float:
    x, y = hits[hit, 0] - centres[track, 0], hits[hit, 1] - centres[track, 1]
    return float(math.sqrt(x * x + y * y) - radii[track])


@kernel
def _side_band_weights(
    hits: Floats, first: Ints, last: Ints, centres: Numbers, radii: Numbers, width: float
) -> Numbers:
    weights = np.zeros(len(hits))
    for track in np.flatnonzero(radii):
        for hit in range(np.uint64(first[track]), np.uint64(last[track])):
            z = abs(_miss(hits, hit, centres, radii, track)) / width
            beside = (z > _SIDE_BAND[0]) & (z < _SIDE_BAND[1])
            weights[hit] += (z < _ON_RING) + beside * _SIDE_WEIGHT
    return weights


@kernel
def _histogram(
    hits: Floats, first: Ints, last: Ints, centres: Numbers, radii: Numbers, end: float, bins: int
) -> Numbers:
    counts = np.zeros(bins)
    for track in np.flatnonzero(radii):
        for hit in range(first[track], last[track]):
            place = (_miss(hits, hit, centres, radii, track) / end + 1) * (bins / 2)
            if 0 <= place < bins:
                counts[int(place)] += 1
    return counts
