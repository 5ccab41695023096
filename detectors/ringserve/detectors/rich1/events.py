"""Take each event of a batch through its conditions, its self-calibration and the fit."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Floats, Ints, Status
from ringserve.detectors.rich1.centres import frees_centres
from ringserve.detectors.rich1.compiling import plain_int
from ringserve.detectors.rich1.constants import (
    Constants,
    Numbers,
    constants_in,
    optics_with,
    put_constants,
)
from ringserve.detectors.rich1.features import fit_event
from ringserve.detectors.rich1.fit import room_for_fit
from ringserve.detectors.rich1.geometry import Optics, reach_of, status_of
from ringserve.detectors.rich1.grid import Grid, grid_around
from ringserve.detectors.rich1.hits import merge_crowded, sort_hits
from ringserve.detectors.rich1.mismatch import count_strays, fails_to_match
from ringserve.detectors.rich1.pooling import RING_COLUMNS, belief, pool
from ringserve.detectors.rich1.probabilities import HYPOTHESES
from ringserve.detectors.rich1.rings import fill_rings, room_for_rings
from ringserve.detectors.rich1.self_calibration import (
    ENOUGH_RINGS,
    FEWEST_RINGS,
    find_rings,
    room_for_probes,
)
from ringserve.jit.kernels import kernel
from ringserve.jit.vectors import inner_kernel, step_kernel

# The rows of the array ``known``: the bundle's constants, and their limits.
USUAL, LOWEST, HIGHEST = range(3)
_CONSTANTS, _LIGHT = len(Constants._fields), Constants._fields.index("light")
# A search for rings is repeated from its result if they lay this many resolutions away.
_FAR = 2.0


class Method(NamedTuple):
    """What is done to each event."""

    passes: int
    """Of the fit; 0 for none."""
    few_tracks: int
    """Rings' shapes are described in events where at most this many tracks have rings."""
    columns: int
    """How many of the features are wanted."""
    rounds: int
    """The most searches for rings; 0 for none."""
    fewest_tracks: int
    """An event with fewer good tracks is not searched."""
    adopts: int
    """Whether the fit uses the constants that the search found."""
    flags: int
    """Whether a mismatched event gets status 4."""


class Described(NamedTuple):
    """What was found in a batch."""

    status: Ints
    starts: Ints
    """Each track's first ring, followed by the number of rings."""
    scores: Floats
    """Each ring's log-likelihood against no light."""
    features: Floats
    """[rings, columns], each of about unit size."""
    used: Numbers
    """[events, `Constants`], as the fit used them."""
    fitted: Numbers
    """[`Constants`, events that fitted them], before any pull towards the bundle's."""
    calibrated: NDArray[np.bool_]
    """Which events those are."""
    rings: Numbers
    """The rings of each event's last search, as `pool` takes them."""
    details: Floats
    """[tracks, 5]: photons seen and expected, radius, and centre. Empty without species."""
    ignored_hits: int


@kernel
def describe_events(
    nominal: Optics,
    method: Method,
    known: Numbers,
    efficiency: Floats,
    cell_efficiency: Floats,
    conditions: Numbers,
    given: Floats,
    hit_counts: Ints,
    stated: Floats,
    track_counts: Ints,
    species: Ints,
) -> tuple[Ints, Ints, Floats, Floats, Numbers, Numbers, NDArray[np.bool_], Numbers, Floats, int]:
    """Return the fields of `Described`, for the hits ``given`` and the tracks ``stated``."""
    events = len(hit_counts)
    status, rings = np.empty(len(stated), np.int64), room_for_rings(len(stated))
    tracks = np.empty((len(stated), 3), np.float32)
    drawn_at = np.empty((len(stated), 2), np.float32)
    features = np.empty((len(rings.scores), method.columns), np.float32)
    details = np.zeros((len(species), 5), np.float32)
    used, fitted = np.empty((events, _CONSTANTS)), np.empty((events, _CONSTANTS))
    calibrated = np.zeros(events, np.bool_)
    found = np.empty((min(len(stated), events * ENOUGH_RINGS), RING_COLUMNS))
    work = room_for_fit(nominal, hit_counts, track_counts)
    probes = room_for_probes(len(work.rows))
    last_hit = last = ignored = ring_count = fits = plain_int(0)
    for event in range(events):
        hits = given[last_hit : last_hit + hit_counts[event]]
        last_hit, first, last = last_hit + len(hits), last, last + track_counts[event]
        constants = _stated_constants(known[USUAL], conditions[event], used[event])
        _shift(stated, first, last, constants, tracks)
        rows = work.rows[: _find_good(nominal, tracks, first, last, status, work.rows)]
        strays, astray = count_strays(nominal, hits)
        ignored += strays

        rounds = method.rounds if len(rows) >= method.fewest_tracks else 0
        grid = _grid_for(nominal, constants, rounds > 0, tracks, rows)
        fitting = len(rows) > 0 and rounds + method.passes > 0
        merged = fitting and sort_hits(nominal, grid, hits, work.hits)
        if merged:
            merge_crowded(nominal, grid, work.hits)

        count, unmatched, start = 0, False, constants
        for done in range(rounds):
            count, as_any, as_protons = find_rings(
                nominal, start, efficiency, cell_efficiency, grid, merged, tracks, rows, work,
                probes, found[ring_count:],
            )  # fmt: skip
            unmatched = fails_to_match(as_any, as_protons, unmatched)
            if count < FEWEST_RINGS:
                break
            before, own = optics_with(nominal, start, 0.0), found[ring_count : ring_count + count]
            values, _, gains = pool(before, start, own, probes.scratch)
            put_constants(fitted[fits], values)
            calibrated[event] = True
            for column, gain in enumerate(gains):
                probes.gains[column] = max(gain, probes.gains[column]) if done else gain
            moved = _believed(start, values, probes.gains, known, used[event])
            again, start = _moved_far(nominal, start, moved), moved
            _shift(stated, first, last, start, tracks)
            if not again:
                break
        if method.flags and (astray or unmatched):
            calibrated[event], count = False, 0
            for row in rows:
                status[row] = Status.MISMATCHED_LIGHT.value
        elif method.adopts:
            constants = start
        fits, ring_count = fits + calibrated[event], ring_count + count
        put_constants(used[event], constants)
        if not method.passes:
            continue

        _shift(stated, first, last, constants, tracks)
        optics = optics_with(nominal, constants, constants.centre_error)
        sharp = constants.resolution if frees_centres(constants) else optics.resolution
        fill_rings(optics, sharp, efficiency, tracks, status, first, last, rings)
        rows = work.rows[: _find_lit(rings.starts, first, last, work.rows)]
        if len(rows):
            shaped = len(rows) <= method.few_tracks and not merged
            fit_event(
                nominal, optics, constants, cell_efficiency, grid, merged, method.passes, shaped,
                tracks, rows, rings, work, drawn_at, features, species, details,
            )  # fmt: skip
    count = rings.starts[-1]
    return (
        status, rings.starts, rings.scores[:count], features[:count], used, fitted[:fits].T,
        calibrated, found[:ring_count], details, ignored,
    )  # fmt: skip


@inner_kernel
def _stated_constants(usual: Numbers, conditions: Numbers, row: Numbers) -> Constants:
    """A condition replaces the bundle's constant, but the light is a share of the bundle's."""
    for column in range(_CONSTANTS):
        row[column] = usual[column]
        if column < len(conditions) and abs(conditions[column]) < math.inf:
            row[column] = conditions[column] * (usual[column] if column == _LIGHT else 1.0)
    return constants_in(row)


@inner_kernel
def _believed(
    start: Constants, values: Constants, gains: Numbers, known: Numbers, row: Numbers
) -> Constants:
    """Move each constant as far towards its fitted value as the evidence warrants."""
    for column in range(_CONSTANTS):
        value = start[column] + belief(gains[column]) * (values[column] - start[column])
        row[column] = min(max(value, known[LOWEST, column]), known[HIGHEST, column])
    return constants_in(row)


@inner_kernel
def _moved_far(nominal: Optics, old: Constants, new: Constants) -> bool:
    growth = (new.refractive_index - 1) / (old.refractive_index - 1) - 1
    shift = math.sqrt((new.shift_x - old.shift_x) ** 2 + (new.shift_y - old.shift_y) ** 2)
    distance = abs(growth) * nominal.max_radius / 2 + shift
    wider, brighter = new.resolution / old.resolution - 1, new.light / old.light - 1
    return distance > _FAR * old.resolution or abs(wider) > 0.25 or abs(brighter) > 0.35


@step_kernel
def _shift(stated: Floats, first: int, last: int, constants: Constants, tracks: Floats) -> None:
    for row in range(first, last):
        tracks[row, 0] = stated[row, 0] + constants.shift_x
        tracks[row, 1] = stated[row, 1] + constants.shift_y
        tracks[row, 2] = stated[row, 2]


@inner_kernel
def _find_good(
    optics: Optics, tracks: Floats, first: int, last: int, status: Ints, rows: Ints
) -> int:
    """Fill in the status, list the good tracks, and return how many there are."""
    good = 0
    for row in range(first, last):
        status[row] = status_of(optics, tracks[row, 0], tracks[row, 1], tracks[row, 2])
        rows[good] = row
        good += int(status[row] == Status.GOOD.value)
    return good


@inner_kernel
def _find_lit(starts: Ints, first: int, last: int, rows: Ints) -> int:
    """List the tracks that have rings, those with the most first, and return how many."""
    lit = 0
    for rings in range(HYPOTHESES, 0, -1):
        for row in range(first, last):
            if starts[row + 1] - starts[row] == rings:
                rows[lit], lit = row, lit + 1
    return lit


@inner_kernel
def _grid_for(
    nominal: Optics, constants: Constants, searched: bool, tracks: Floats, rows: Ints
) -> Grid:
    """The cells are the nominal detector's, with room for rings that are larger or may move."""
    reach = reach_of(optics_with(nominal, constants, constants.centre_error))
    spare = max(reach - reach_of(nominal), 0.0) + searched * reach / 4
    left = bottom = math.inf if len(rows) else 0.0
    right = top = -left
    for index in range(len(rows)):
        x, y = tracks[rows[index], 0], tracks[rows[index], 1]
        left, right, bottom, top = min(left, x), max(right, x), min(bottom, y), max(top, y)
    return grid_around(nominal, left - spare, right + spare, bottom - spare, top + spare)
