"""The event-wide fit, in which every track's hypotheses compete for the same hits.

The first pass scores each ring against a smooth background of all hits, and draws the likely
rings. Each later pass scores it against the other tracks' drawn light and the background that is
left. A pass reads only what the pass before drew, so the order of the tracks does not matter.

With free centres, a slow track would move onto a neighbour's ring and draw it a second time. So the
first pass then takes the tracks in groups, and each sees the light of those with more rings.
"""

from typing import NamedTuple

import numpy as np

from ringserve.batch import Floats, Ints
from ringserve.detectors.rich1.background import Background, estimate, recount, room_for_background
from ringserve.detectors.rich1.band import Band, room_for_band
from ringserve.detectors.rich1.compiling import allocator, plain_int
from ringserve.detectors.rich1.culling import Boxes, room_for_boxes
from ringserve.detectors.rich1.geometry import Optics
from ringserve.detectors.rich1.grid import Grid, grid_around
from ringserve.detectors.rich1.hits import SortedHits, room_for_hits
from ringserve.detectors.rich1.lookup import GROUP, Lookup, room_for_tracks
from ringserve.detectors.rich1.rings import brightest
from ringserve.detectors.rich1.scoring import View
from ringserve.jit.vectors import WIDTH, aligned, at_least, inner_kernel, load, step_kernel, store

# No hit counts for more than s / λ = 200, however empty its surroundings.
_MOST_CONTRAST = 200.0
# The first background holds the tracks' light too. Scaling it by a guess saves a pass.
_UNTRACKED = 0.45


class Light(NamedTuple):
    """The hits per mm² at each slot."""

    background: Floats
    drawn: Floats
    """The tracks' light, as far as the pass under way has come."""
    seen: Floats
    """What this pass's tracks see: λ with their own light, or in the first pass 1 / λ."""


class Workspace(NamedTuple):
    """Room for one event at a time."""

    hits: SortedHits
    lookup: Lookup
    background: Background
    light: Light
    view: View
    band: Band
    boxes: Boxes
    rows: Ints
    """The tracks that take part."""


@allocator
def room_for_fit(optics: Optics, hit_counts: Ints, track_counts: Ints) -> Workspace:
    """Allocate once, for the largest event of a batch."""
    most_hits = most_tracks = plain_int(0)
    for event in range(len(hit_counts)):
        most_hits = max(most_hits, hit_counts[event])
        most_tracks = max(most_tracks, track_counts[event])
    plane = grid_around(optics, -np.inf, np.inf, -np.inf, np.inf)
    hits = room_for_hits(most_hits, plane)
    blocks = len(hits.x) // WIDTH
    lookup = room_for_tracks(most_tracks, blocks, plane)
    light = Light(aligned(blocks), aligned(blocks), aligned(blocks))
    view = View(lookup.blocks, aligned(blocks + GROUP), aligned(blocks + GROUP))
    background = room_for_background(len(hits.x), plane)
    band, rows = room_for_band(blocks + GROUP), np.empty(most_tracks, np.int64)
    boxes = room_for_boxes(blocks, most_tracks)
    return Workspace(hits, lookup, background, light, view, band, boxes, rows)


@step_kernel
def begin_pass(
    optics: Optics, grid: Grid, hits: SortedHits, background: Background, light: Light, done: int
) -> None:
    """Estimate the background after ``done`` passes, and fill in what the tracks will see."""
    slots = np.int64(hits.starts[grid.cells])
    if done:
        # A hit is background with the probability b / (b + the tracks' light).
        for block in range(slots // WIDTH):
            untracked = load(light.background, block) * (_UNTRACKED if done == 1 else 1.0)
            worth = untracked / (untracked + load(light.drawn, block))
            store(light.seen, block, worth * load(hits.photons, block))
        recount(grid, hits, light.seen, background)
    estimate(grid, hits.counts, background)
    for slot in range(slots):
        light.background[slot] = background.density[hits.cells[slot]]
    for block in range(slots // WIDTH):
        if done:
            store(light.seen, block, load(light.background, block) + load(light.drawn, block))
        else:
            density = at_least(load(light.background, block), faintest(optics))
            store(light.seen, block, 1.0 / density)
        store(light.drawn, block, 0.0)


@step_kernel
def reveal_drawn(optics: Optics, grid: Grid, hits: SortedHits, light: Light) -> None:
    """Let the rest of the first pass see the light that it has drawn so far."""
    for block in range(np.int64(hits.starts[grid.cells]) // WIDTH):
        density = load(light.background, block) + load(light.drawn, block)
        store(light.seen, block, 1.0 / at_least(density, faintest(optics)))


@inner_kernel
def faintest(optics: Optics) -> float:
    """Return the floor of λ."""
    return brightest(optics) / _MOST_CONTRAST
