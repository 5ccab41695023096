"""Run the fit over one event, and describe every ring by what it found."""

import math

import numpy as np

from ringserve.batch import Floats, Ints
from ringserve.detectors.rich1.background import cover
from ringserve.detectors.rich1.centres import MOST_BLOCKS, free_centre, frees_centres, measure
from ringserve.detectors.rich1.constants import Constants
from ringserve.detectors.rich1.culling import box_blocks, is_busy, list_touched_blocks, order_tracks
from ringserve.detectors.rich1.fit import Workspace, begin_pass, faintest, reveal_drawn
from ringserve.detectors.rich1.geometry import Optics
from ringserve.detectors.rich1.grid import Grid, nearest_cell
from ringserve.detectors.rich1.lookup import list_blocks, survey
from ringserve.detectors.rich1.probabilities import HYPOTHESES, best_score, share_out
from ringserve.detectors.rich1.rings import EXPECTED, FINE, RADIUS, ROUGH, Rings, brightest
from ringserve.detectors.rich1.scoring import Span, draw_track, move_view, score_track
from ringserve.detectors.rich1.shapes import SHAPE_FEATURES, describe_shape
from ringserve.jit.vectors import inner_kernel, step_kernel

# Visibility runs from 0, for a ring of which no hit can be seen, to 1. A deficit is how far a score
# lies below the best of its track. A density is the background's.
BASIC_FEATURES = (
    *("visibility", "expected_hits", "radius"),
    *("first_score", "first_deficit", "first_density"),
    *("last_score", "last_deficit", "last_density"),
    *SHAPE_FEATURES,
)
"""All that the network of a format 1 bundle takes."""
FEATURES = (*BASIC_FEATURES, "centre_error", "width")
# After the first pass, shares move only this far, or overlapping tracks take turns at their hits.
_STEP = 0.65
_FIRST, _LAST = FEATURES.index("first_score"), FEATURES.index("last_score")
_SHAPE, _BASIC = FEATURES.index(SHAPE_FEATURES[0]), len(BASIC_FEATURES)


@step_kernel
def fit_event(
    nominal: Optics,
    optics: Optics,
    constants: Constants,
    cell_efficiency: Floats,
    grid: Grid,
    merged: bool,
    passes: int,
    shaped: bool,
    tracks: Floats,
    rows: Ints,
    rings: Rings,
    work: Workspace,
    drawn_at: Floats,
    features: Floats,
    species: Ints,
    details: Floats,
) -> None:
    """Fill in the scores and ``features`` of the rings of the given ``rows`` of ``tracks``.

    The rows with the most rings come first. ``optics`` follows ``constants``, blurred by the
    centre's error. If there are ``species``, the ring of each track's is measured into ``details``.
    """
    hits, lookup, background, light, view, band, boxes, _ = work
    starts, _, table, scores, shares = rings
    # Shapes, free centres and details look at hits beside the rings too.
    culls = is_busy(grid, hits, len(rows)) and not shaped and not len(species)
    frees, group = frees_centres(constants), HYPOTHESES
    if culls:
        box_blocks(nominal, grid, hits, band, boxes)
    if culls and not frees:
        order_tracks(nominal, grid, tracks, rows, lookup, boxes)
    survey(optics, grid, hits.starts, lookup, tracks, rows)
    cover(grid, lookup.steps, cell_efficiency, background)
    for done in range(passes):
        begin_pass(nominal, grid, hits, background, light, done)
        for track in range(len(rows)):
            row = rows[track]
            centre = x, y = tracks[row, 0], tracks[row, 1]
            own = first, last = starts[row], starts[row + 1]
            if frees and not done and last - first < group:
                group = last - first
                reveal_drawn(nominal, grid, hits, light)
            count = list_blocks(optics, grid, lookup, track) if frees or not culls else 0
            free = frees and count <= MOST_BLOCKS
            if culls and not free:
                count = list_touched_blocks(
                    optics, grid, lookup, boxes, track, centre, table, own, FINE if done else ROUGH
                )
            before = (drawn_at[row, 0], drawn_at[row, 1]) if free and done else centre
            score_track(
                hits, light.seen, view, count, centre, before, table, own, shares,
                faintest(nominal), done > 0, merged, scores,
            )  # fmt: skip
            if free:
                dx, dy = free_centre(
                    constants, hits, view, count, centre, before, rings, own, done > 0, band
                )
                drawn_at[row, 0], drawn_at[row, 1] = x + dx, y + dy
            density = background.density[nearest_cell(nominal, grid, x, y)]
            _record(nominal, own, scores, density, features, _LAST if done else _FIRST)
            if done < passes - 1:
                share_out(scores[first:last], shares[first:last], _STEP if done else 1.0)
                if free:
                    move_view(hits, view, count, (drawn_at[row, 0], drawn_at[row, 1]))
                draw_track(view, count, table, own, shares, light.drawn)
                continue
            for index in range(first, last):
                _record_ring(nominal, optics, constants, table, index, features[index])
                if shaped:
                    shape = features[index, _SHAPE:]
                    describe_shape(optics, hits, view, count, x, y, table, index, shape)
            if len(species) and 0 <= species[row] < last - first:
                ring = first + species[row]
                measure(constants, hits, view, count, centre, table, ring, band, details[row])


@inner_kernel
def _record(
    nominal: Optics,
    own: Span,
    scores: Floats,
    density: float,
    features: Floats,
    column: int,
) -> None:
    best = best_score(scores[own[0] : own[1]])
    for index in range(own[0], own[1]):
        features[index, column] = 2 * scores[index] / nominal.max_yield
        features[index, column + 1] = min(best - scores[index], 60.0) / 10
        features[index, column + 2] = math.sqrt(density / brightest(nominal))


@inner_kernel
def _record_ring(
    nominal: Optics,
    optics: Optics,
    constants: Constants,
    table: Floats,
    index: int,
    features: Floats,
) -> None:
    expected = table[EXPECTED, index]
    features[0] = expected / (expected + np.float32(1))
    features[1] = expected / nominal.max_yield
    features[2] = table[RADIUS, index] / optics.max_radius
    for column in range(_SHAPE, _BASIC):
        features[column] = 0
    if len(features) > _BASIC:
        features[_BASIC] = min(constants.centre_error / constants.resolution, 2.5)
        features[_BASIC + 1] = min(constants.resolution / nominal.resolution - 1, 1.0)
