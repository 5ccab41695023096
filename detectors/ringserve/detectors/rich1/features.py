"""Run the fit over each event of a batch, and describe every ring by what it found."""

import math

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Batch, Floats, Ints
from ringserve.detectors.rich1.background import cover
from ringserve.detectors.rich1.fit import begin_pass, faintest, room_for_fit
from ringserve.detectors.rich1.geometry import Optics, track_status
from ringserve.detectors.rich1.grid import Grid, grid_around, nearest_cell
from ringserve.detectors.rich1.hits import merge_crowded, sort_hits
from ringserve.detectors.rich1.lookup import list_blocks, survey
from ringserve.detectors.rich1.probabilities import best_score, share_out
from ringserve.detectors.rich1.rings import EXPECTED, RADIUS, brightest, rings_of
from ringserve.detectors.rich1.scoring import Span, draw_track, score_track
from ringserve.detectors.rich1.shapes import SHAPE_FEATURES, describe_shape
from ringserve.jit.kernels import kernel
from ringserve.jit.vectors import inner_kernel

# Visibility runs from 0, for a ring of which no hit can be seen, to 1. A deficit is how far a score
# lies below the best of its track. A density is the background's.
FEATURES = (
    *("visibility", "expected_hits", "radius"),
    *("first_score", "first_deficit", "first_density"),
    *("last_score", "last_deficit", "last_density"),
    *SHAPE_FEATURES,
)
# After the first pass, shares move only this far, or overlapping tracks take turns at their hits.
_STEP = 0.65
_COLUMNS = len(FEATURES)
_FIRST, _LAST = FEATURES.index("first_score"), FEATURES.index("last_score")
_SHAPE = FEATURES.index(SHAPE_FEATURES[0])


@kernel
def fit_cost(passes: int, few_tracks: int, hits: Ints, tracks: Ints) -> NDArray[np.float64]:
    """Return the microseconds that `describe` takes for events with these counts."""
    costs = np.empty(len(hits))
    for event in range(len(hits)):
        # A track reaches about a tenth of the hits, until crowded cells are merged.
        one_pass = tracks[event] * (0.15 + min(6e-5 * hits[event], 15.0))
        shaped = tracks[event] <= few_tracks
        costs[event] = 1.5 + 0.007 * hits[event] + one_pass * (passes + 3 * shaped)
    return costs


def describe(
    optics: Optics, passes: int, few_tracks: int, batch: Batch
) -> tuple[Ints, Ints, Floats, Floats]:
    """Fit each event in two or more ``passes``.

    Returns
    -------
    status
        Of each track.
    starts
        Each track's first ring, followed by the number of rings. See `Rings`.
    scores
        Each ring's log-likelihood against no light.
    features
        [rings, `FEATURES`], each of about unit size. Those of the shape are 0 in an event where
        more than ``few_tracks`` have rings, or whose hits had to be merged.
    """
    rows, counts = batch.arrays, batch.counts
    return _describe(
        optics, passes, few_tracks, rows["hits"], counts["hits"], rows["tracks"], counts["tracks"]
    )


@kernel
def _describe(
    optics: Optics,
    passes: int,
    few_tracks: int,
    given: Floats,
    hit_counts: Ints,
    tracks: Floats,
    track_counts: Ints,
) -> tuple[Ints, Ints, Floats, Floats]:
    status = track_status(optics, tracks)
    starts, table = rings_of(optics, tracks, status)
    scores, shares = np.empty(starts[-1], np.float32), np.zeros(starts[-1], np.float32)
    features = np.zeros((starts[-1], _COLUMNS), np.float32)
    hits, lookup, background, light, view = room_for_fit(optics, hit_counts, track_counts)
    rows = np.empty(len(lookup.runs), np.int64)
    last_hit = last_track = 0
    for event in range(len(hit_counts)):
        first_hit, last_hit = last_hit, last_hit + hit_counts[event]
        first_track, last_track = last_track, last_track + track_counts[event]
        lit = _find_lit(starts, first_track, last_track, rows)
        if not lit:
            continue
        grid = _grid_for(optics, tracks, rows[:lit])
        merged = sort_hits(optics, grid, given[first_hit:last_hit], hits)
        if merged:
            merge_crowded(optics, grid, hits)
        survey(optics, grid, hits.starts, lookup, tracks, rows[:lit])
        cover(grid, lookup.steps, background)

        for done in range(passes):
            begin_pass(optics, grid, hits, background, light, done)
            for track in range(lit):
                x, y = tracks[rows[track], 0], tracks[rows[track], 1]
                own = first, last = starts[rows[track]], starts[rows[track] + 1]
                count = list_blocks(grid, lookup, track)
                score_track(
                    hits,
                    light.seen,
                    view,
                    count,
                    (x, y),
                    table,
                    own,
                    shares,
                    faintest(optics),
                    done > 0,
                    merged,
                    scores,
                )
                density = background.density[nearest_cell(optics, grid, x, y)]
                _record(optics, table, own, scores, density, features, _LAST if done else _FIRST)
                if done < passes - 1:
                    share_out(scores[first:last], shares[first:last], _STEP if done else 1.0)
                    draw_track(view, count, table, own, shares, light.drawn)
                elif lit <= few_tracks and not merged:
                    for index in range(first, last):
                        shape = features[index, _SHAPE:]
                        describe_shape(optics, hits, view, count, x, y, table, index, shape)
    return status, starts, scores, features


@inner_kernel
def _find_lit(starts: Ints, first: int, last: int, rows: Ints) -> int:
    """List the tracks that have rings, and return how many. No other plays a part in the fit."""
    lit = 0
    for row in range(first, last):
        rows[lit] = row
        lit += starts[row + 1] > starts[row]
    return lit


@inner_kernel
def _grid_for(optics: Optics, tracks: Floats, rows: Ints) -> Grid:
    left = bottom = math.inf
    right = top = -math.inf
    for index in range(len(rows)):
        x, y = tracks[rows[index], 0], tracks[rows[index], 1]
        left, right, bottom, top = min(left, x), max(right, x), min(bottom, y), max(top, y)
    return grid_around(optics, left, right, bottom, top)


@inner_kernel
def _record(
    optics: Optics,
    table: Floats,
    own: Span,
    scores: Floats,
    density: float,
    features: Floats,
    column: int,
) -> None:
    best = best_score(scores[own[0] : own[1]])
    for index in range(own[0], own[1]):
        expected = table[EXPECTED, index]
        features[index, 0] = expected / (expected + 1)
        features[index, 1] = expected / optics.max_yield
        features[index, 2] = table[RADIUS, index] / optics.max_radius
        features[index, column] = 2 * scores[index] / optics.max_yield
        features[index, column + 1] = min(best - scores[index], 60.0) / 10
        features[index, column + 2] = math.sqrt(density / brightest(optics))
