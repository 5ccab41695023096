"""An event's own constants, and whether its light matches its tracks at all.

Two dozen fast tracks are enough. Each is scored with a wide profile, and its best ring is fitted
with a free centre and radius. Then the rings are pooled. No other event plays a part.
"""

import math
from typing import NamedTuple

import numpy as np

from ringserve.batch import Floats, Ints
from ringserve.detectors.rich1 import pooling
from ringserve.detectors.rich1.background import SMOOTHED_CELLS, cover
from ringserve.detectors.rich1.band import Band, fit_ring, gather, weigh
from ringserve.detectors.rich1.constants import Constants, Numbers, optics_with
from ringserve.detectors.rich1.fit import Workspace, begin_pass, faintest
from ringserve.detectors.rich1.geometry import MASSES, PROTON, Optics
from ringserve.detectors.rich1.grid import Grid, nearest_cell
from ringserve.detectors.rich1.lookup import list_blocks, survey
from ringserve.detectors.rich1.probabilities import HYPOTHESES, best_ring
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
from ringserve.jit.kernels import kernel
from ringserve.jit.vectors import at_least, inner_kernel, load, step_kernel, store

PROBES = 24
"""The tracks of an event that are used."""
FEWEST_RINGS = 4
"""With fewer, a ring of another species cannot be told from a drift."""

# In resolutions: the blur of the first profile, the band's half width, and how far a ring may move.
_BLUR, _MARGIN, _FREEDOM = math.sqrt(3), 7.0, 2.5
_STEPS = 4
# Against no light, in ln L: a wide ring that is worth fitting, and a fitted one that is believed.
_WORTH_FITTING, _FOUND = -6.0, 6.0
# Three parameters were fitted to each ring, which narrows it and adds to its hits by about this.
_SPREAD_LOST, _HITS_GAINED = 3.0, 0.5
# The arcs of other rings make a fit's variance larger than a smooth background would.
_ARCS = 1.3

# A track may be a ghost, or lie on dead sensors. One accident counts for at most this much.
_GHOSTS, _MOST_SCORE = 0.15, 4.0
# In ln L. The first is 8 dark tracks that must give light, and the second is 2.
_MISMATCH, _MISMATCH_AS_PROTONS = -14.0, -3.0


class Probes(NamedTuple):
    """Room for the tracks that one event is calibrated with."""

    priorities: Numbers
    places: Ints
    """Each one's place among the surveyed tracks."""
    tracks: Floats
    status: Ints
    rings: Rings
    mix: Numbers


@kernel
def room_for_probes() -> Probes:
    """Allocate for one event at a time."""
    return Probes(
        np.empty(PROBES),
        np.empty(PROBES, np.int64),
        np.empty((PROBES, 3), np.float32),
        np.zeros(PROBES, np.int64),
        room_for_rings(PROBES),
        np.empty(2 * HYPOTHESES),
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
) -> tuple[int, bool]:
    """Fit rings to some ``rows`` of the shifted ``tracks``, and list them in ``found``.

    Return how many there are, and whether the light fails to match the tracks.
    """
    hits, lookup, background, light, view, band, _ = work
    width, rings = constants.resolution, probes.rings
    wide = optics_with(nominal, constants, max(_BLUR * width, constants.centre_error))
    survey(wide, grid, hits.starts, lookup, tracks, rows)
    cover(grid, lookup.steps, cell_efficiency, background)
    begin_pass(nominal, grid, hits, background, light, 0)
    chosen = _choose(wide, nominal, grid, background.density, tracks, rows, probes)
    fill_rings(wide, width, efficiency, probes.tracks, probes.status, 0, chosen, rings)

    count, as_any, as_protons = 0, 0.0, 0.0
    for probe in range(chosen):
        centre = probes.tracks[probe, 0], probes.tracks[probe, 1]
        own = rings.starts[probe], rings.starts[probe + 1]
        near = list_blocks(wide, grid, lookup, probes.places[probe])
        table, scores = rings.table, rings.scores
        score_track(
            hits, light.seen, view, near, centre, centre, table, own, rings.shares, 0.0, False,
            merged, scores,
        )  # fmt: skip
        odds = last = 0.0
        for index in range(own[0], own[0] + HYPOTHESES):
            last = math.exp(min(scores[index], _MOST_SCORE)) if index < own[1] else 1.0
            odds += last / HYPOTHESES
        as_any += math.log(_GHOSTS + (1 - _GHOSTS) * odds)
        as_protons += math.log(_GHOSTS + (1 - _GHOSTS) * last)

        # The brightest ring has the most to tell, and a faint one never scores far below 0.
        best = best_ring(scores, own, table[EXPECTED], wide.max_yield / 6)
        if best < 0 or scores[best] < _WORTH_FITTING:
            continue
        radius, photons = np.float64(table[RADIUS, best]), np.float64(table[PHOTONS, best])
        blocks = gather(hits, view, near, centre, radius, _MARGIN * width, band)
        smeared = photons / (2 * math.pi * radius * SMOOTHED_CELLS * grid.cell_width)
        _subtract(band, blocks, smeared, faintest(nominal))
        freedom = max(_FREEDOM * width, constants.centre_error)
        fitted = fit_ring(band, blocks, radius, photons, width, freedom, freedom, _STEPS)
        weight = weigh(band, blocks, fitted.circle, photons, width)
        if weight.gain - table[EXPECTED, best] > _FOUND:
            row = found[count]
            row[pooling.MOMENTUM] = probes.tracks[probe, 2]
            row[pooling.X], row[pooling.Y], row[pooling.RADIUS] = fitted.circle
            row[pooling.RADIUS_VARIANCE] = _ARCS * fitted.radius_variance
            row[pooling.CENTRE_VARIANCE] = _ARCS * fitted.centre_variance
            row[pooling.SURPLUS] = weight.owned - _HITS_GAINED - table[EXPECTED, best]
            row[pooling.OWNED_SQUARES] = weight.owned_squares
            row[pooling.SPREAD] = weight.spread + _SPREAD_LOST
            row[pooling.SPREAD_SQUARES] = weight.spread_squares
            count += 1
    # Slow protons give no light, so a sample of nothing else must not be taken for a fault.
    return count, as_any < _MISMATCH and as_protons < _MISMATCH_AS_PROTONS


@inner_kernel
def _choose(
    optics: Optics,
    nominal: Optics,
    grid: Grid,
    density: Floats,
    tracks: Floats,
    rows: Ints,
    probes: Probes,
) -> int:
    """Take the tracks that are fast, far from the plane's edge, and among few other hits."""
    bright = 1.4 * MASSES[PROTON] / math.sqrt(optics.refractive_index**2 - 1)
    priorities, chosen = probes.priorities, 0
    for place in range(len(rows)):
        x, y, momentum = tracks[rows[place], 0], tracks[rows[place], 1], tracks[rows[place], 2]
        inside = min(optics.half_width - abs(x), optics.half_height - abs(y)) / optics.max_radius
        crowd = density[nearest_cell(nominal, grid, x, y)] + brightest(nominal) / 2
        # The momentum also parts tracks that would tie, so that their order does not matter.
        speed = min(momentum, bright) + momentum / 100
        priority = speed * min(max(1 + inside, 0.1), 2.0) / math.sqrt(crowd)
        if chosen == PROBES and priority <= priorities[PROBES - 1]:
            continue
        chosen = min(chosen + 1, PROBES)
        at = chosen - 1
        while at and priorities[at - 1] < priority:
            priorities[at], probes.places[at] = priorities[at - 1], probes.places[at - 1]
            at -= 1
        priorities[at], probes.places[at] = priority, place
    for probe in range(chosen):
        for column in range(3):
            probes.tracks[probe, column] = tracks[rows[probes.places[probe]], column]
    return chosen


@inner_kernel
def _subtract(band: Band, blocks: int, density: float, floor: float) -> None:
    """Take the ring's own light out of the smooth background."""
    for block in range(blocks):
        weights = load(band.weights, block)
        rest = at_least(1.0 - weights * density, at_least(weights * floor, 0.2))
        store(band.weights, block, weights / rest)
