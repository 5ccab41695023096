"""An event's own constants, from its own light.

A few fast tracks are enough. Each is scored with a wide profile, and its best ring is fitted
with a free centre and radius. Then the rings are pooled. No other event plays a part.
"""

import math
from typing import NamedTuple

import numpy as np

from ringserve.batch import Floats, Ints
from ringserve.detectors.rich1 import pooling
from ringserve.detectors.rich1.background import SMOOTHED_CELLS, cover
from ringserve.detectors.rich1.band import Band, Circle, fit_ring, gather, weigh
from ringserve.detectors.rich1.compiling import allocator, plain_int
from ringserve.detectors.rich1.constants import Constants, Numbers, optics_with
from ringserve.detectors.rich1.fit import Workspace, begin_pass, faintest
from ringserve.detectors.rich1.geometry import MASSES, PROTON, Optics
from ringserve.detectors.rich1.grid import Grid, nearest_cell
from ringserve.detectors.rich1.lookup import list_blocks, survey
from ringserve.detectors.rich1.mismatch import evidence
from ringserve.detectors.rich1.probabilities import best_ring
from ringserve.detectors.rich1.rings import (
    EXPECTED,
    PHOTONS,
    RADIUS,
    Rings,
    brightest,
    fill_rings,
    room_for_rings,
)
from ringserve.detectors.rich1.scoring import score_track
from ringserve.jit.vectors import at_least, inner_kernel, load, step_kernel, store

PROBES, ENOUGH_RINGS = 64, 14
"""So many of an event's tracks are tried, until they have given so many rings."""
FEWEST_RINGS = 4
"""With fewer, a ring of another species cannot be told from a drift."""

# In resolutions: the blur of the first profile, the band's half width, and how far a ring may move.
_BLUR, _MARGIN, _FREEDOM = math.sqrt(3), 7.0, 2.5
_STEPS = 4
_CONSTANTS = len(Constants._fields)
# Against no light, in ln L: a wide ring that is worth fitting, and a fitted one that is believed.
_WORTH_FITTING, _FOUND = -8.0, 2.5
# Three parameters were fitted to each ring, which narrows it and adds to its hits by about this.
_SPREAD_LOST, _HITS_GAINED = 3.0, 0.5
# The arcs of other rings make a fit's variance larger than a smooth background would.
_ARCS = 1.3


class Probes(NamedTuple):
    """Room for the tracks that one event is calibrated with."""

    priorities: Numbers
    status: Ints
    rings: Rings
    """With ``status``, of the track in hand."""
    scratch: Floats
    gains: Numbers
    """For each constant, the most that moving it has gained in any round."""


@allocator
def room_for_probes(tracks: int) -> Probes:
    """Allocate for one event at a time, of up to that many ``tracks``."""
    return Probes(
        np.empty(tracks),
        np.zeros(plain_int(1), np.int64),
        room_for_rings(plain_int(1)),
        np.empty(pooling.SCRATCH, np.float32),
        np.empty(_CONSTANTS),
    )


@step_kernel
def find_rings(
    nominal: Optics,
    constants: Constants,
    efficiency: Floats,
    cell_efficiency: Floats,
    grid: Grid,
    merged: bool,
    tracks: Floats,
    rows: Ints,
    work: Workspace,
    probes: Probes,
    found: Numbers,
) -> tuple[int, float, float]:
    """Fit rings to some ``rows`` of the shifted ``tracks``, and list them in ``found``.

    Return how many there are, and the sums of the tracks' `evidence`.
    """
    hits, lookup, background, light, view, band, _, _ = work
    width, rings = constants.resolution, probes.rings
    wide = optics_with(nominal, constants, max(_BLUR * width, constants.centre_error))
    survey(wide, grid, hits.starts, lookup, tracks, rows)
    cover(grid, lookup.steps, cell_efficiency, background)
    begin_pass(nominal, grid, hits, background, light, plain_int(0))
    _rank(wide, nominal, grid, background.density, tracks, rows, probes.priorities)

    count, as_any, as_protons = 0, 0.0, 0.0
    for _probe in range(min(len(rows), PROBES)):
        place = _take_next(probes.priorities, len(rows))
        track = tracks[rows[place] : rows[place] + 1]
        fill_rings(wide, width, efficiency, track, probes.status, plain_int(0), len(track), rings)
        centre, own = (track[0, 0], track[0, 1]), (rings.starts[0], rings.starts[1])
        near = list_blocks(wide, grid, lookup, place)
        table, scores = rings.table, rings.scores
        score_track(
            hits, light.seen, view, near, centre, centre, table, own, rings.shares,
            faintest(nominal), np.bool_(False), merged, scores,
        )  # fmt: skip
        # The brightest ring has the most to tell, and a faint one never scores far below 0.
        best, gained = best_ring(scores, own, table[EXPECTED], wide.max_yield / 6), 0.0
        if best >= 0 and scores[best] > _WORTH_FITTING:
            radius, photons = np.float64(table[RADIUS, best]), np.float64(table[PHOTONS, best])
            blocks = gather(hits, view, near, centre, radius, _MARGIN * width, band)
            smeared = photons / (2 * math.pi * radius * SMOOTHED_CELLS * grid.cell_width)
            _subtract(band, blocks, smeared, faintest(nominal))
            expected = np.float64(table[EXPECTED, best])
            score = _fit(constants, band, blocks, radius, photons, expected, found[count])
            found[count, pooling.MOMENTUM] = track[0, 2]
            count, gained = count + (score > _FOUND), score - scores[best]

        any_species, proton = evidence(table, scores, own, best, gained, width)
        as_any, as_protons = as_any + any_species, as_protons + proton
        if count == ENOUGH_RINGS:
            break
    return count, as_any, as_protons


@inner_kernel
def _fit(
    constants: Constants,
    band: Band,
    blocks: int,
    radius: float,
    photons: float,
    expected: float,
    row: Numbers,
) -> float:
    """Fit a ring into ``row``, and return its ln L against no light, averaged over its position."""
    width = constants.resolution
    freedom = max(_FREEDOM * width, constants.centre_error)
    guess = Circle(0.0, 0.0, radius)
    fitted = fit_ring(band, blocks, guess, photons, width, freedom, freedom, plain_int(_STEPS))
    weight = weigh(band, blocks, fitted.circle, photons, width)
    row[pooling.X], row[pooling.Y], row[pooling.RADIUS] = fitted.circle
    row[pooling.RADIUS_VARIANCE] = _ARCS * fitted.radius_variance
    row[pooling.CENTRE_VARIANCE] = _ARCS * fitted.centre_variance
    row[pooling.SURPLUS] = weight.owned - _HITS_GAINED - expected
    row[pooling.OWNED_SQUARES] = weight.owned_squares
    row[pooling.SPREAD] = weight.spread + _SPREAD_LOST
    row[pooling.SPREAD_SQUARES] = weight.spread_squares
    return (
        weight.gain - expected - fitted.penalty - math.log(freedom**2 / fitted.radius_variance) / 2
    )


@inner_kernel
def _rank(
    optics: Optics,
    nominal: Optics,
    grid: Grid,
    density: Floats,
    tracks: Floats,
    rows: Ints,
    priorities: Numbers,
) -> None:
    """Prefer the tracks that are fast, far from the plane's edge, and among few other hits."""
    bright = 1.4 * MASSES[PROTON] / math.sqrt(optics.refractive_index**2 - 1)
    for place in range(len(rows)):
        x, y, momentum = tracks[rows[place], 0], tracks[rows[place], 1], tracks[rows[place], 2]
        inside = min(optics.half_width - abs(x), optics.half_height - abs(y)) / optics.max_radius
        crowd = density[nearest_cell(nominal, grid, x, y)] + brightest(nominal) / 2
        # The momentum also parts tracks that would tie, so that their order does not matter.
        speed = min(momentum, bright) + momentum / 100
        priorities[place] = speed * min(max(1 + inside, 0.1), 2.0) / math.sqrt(crowd)


@inner_kernel
def _take_next(priorities: Numbers, count: int) -> int:
    """Return the place of the highest priority, and strike it out."""
    best, highest = 0, 0.0
    for place in range(count):
        if priorities[place] > highest:
            best, highest = place, priorities[place]
    priorities[best] = 0
    return best


@inner_kernel
def _subtract(band: Band, blocks: int, density: float, floor: float) -> None:
    """Take the ring's own light out of the smooth background."""
    for block in range(blocks):
        weights = load(band.weights, block)
        rest = at_least(1.0 - weights * density, at_least(weights * floor, 0.2))
        store(band.weights, block, weights / rest)
