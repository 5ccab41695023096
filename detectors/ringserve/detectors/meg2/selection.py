"""From a batch of samples to the hits that attention will see, with their features."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Floats, Ints
from ringserve.detectors.meg2 import features
from ringserve.detectors.meg2.features import CLUSTER_Z, Candidates
from ringserve.detectors.meg2.first_stage import (
    MAX_LOG_ODDS,
    Rounds,
    affordable_cut,
    ramp,
    score_round,
    sigmoid,
)
from ringserve.detectors.meg2.geometry import Chamber
from ringserve.detectors.meg2.neighbours import LOG_ODDS, describe_neighbours
from ringserve.detectors.meg2.ordering import Window, in_order
from ringserve.jit.kernels import kernel
from ringserve.jit.vectors import WIDTH

# Fainter neighbours say next to nothing, and so are spared the arcs.
MIN_BELIEF = 0.02
_TILE_COLUMNS = len(features.TILE_FEATURES)


class Selection(NamedTuple):
    """The hits that pass the first stage, sample by sample, and every tile."""

    rows: Ints
    """Where each is among the batch's hits."""
    weights: Floats
    features: Floats
    counts: Ints
    tiles: Floats
    log_odds: Floats
    """What the first stage makes of every hit of the batch, passed or not."""
    in_window: Ints
    """How many of each sample's hits lie in the time window, passed or not."""
    cut_raised: NDArray[np.bool_]
    """For each sample, whether a round dropped hits above its cut for lack of room."""


@kernel
def shed(
    hits: Candidates,
    count: int,
    cut: float,
    log_odds: Floats,
    rows: Ints,
    weights: Floats,
    columns: Floats,
) -> int:
    """Move the hits above ``cut`` to the front of every array, and return how many there are."""
    sources = np.empty(count, np.int64)
    kept = 0
    for i in range(count):
        score = log_odds[rows[i]]
        weight = np.float32(weights[i] * ramp(score - cut))
        if weight > 0:
            sources[kept], rows[kept], weights[kept] = i, rows[i], weight
            hits.layer[kept], hits.k[kept] = hits.layer[i], hits.k[i]
            hits.z[kept], hits.time[kept] = hits.z[i], hits.time[i]
            hits.belief[kept] = weight * max(sigmoid(score) - MIN_BELIEF, 0.0)
            columns[LOG_ODDS, kept] = score / 4
            kept += 1
    for feature in range(LOG_ODDS):
        values = columns[feature]
        for i in range(kept):
            values[i] = values[np.uint64(sources[i])]
    return kept


@kernel
def select_sample(
    chamber: Chamber,
    window: Window,
    calibration: features.Calibration,
    stage: Rounds,
    hits: Floats,
    cluster: Floats,
    out: Selection,
) -> int:
    """Fill the first rows of ``out`` for one sample, and return how many hits pass."""
    frame = features.cluster_frame(cluster)
    candidates = in_order(chamber, window, hits, frame[2], out.rows)
    count, width = len(candidates.z), out.features.shape[1]
    out.in_window[0], out.cut_raised[0] = count, False
    # An odd number of blocks keeps the rows from sharing cache sets.
    columns = np.zeros((width, (-(-count // WIDTH) | 1) * WIDTH), np.float32)
    for feature, value in enumerate(features.describe_cluster(cluster, frame, out.tiles)):
        for i in range(count):
            columns[CLUSTER_Z + feature, i] = value
    features.describe_hits(chamber, frame, candidates, columns)
    features.describe_offsets(calibration, columns, count)
    for i in range(count):
        out.weights[i] = candidates.belief[i]
    for i in range(len(hits)):
        out.log_odds[i] = -MAX_LOG_ODDS

    for round_ in range(len(stage.cuts)):
        scores = score_round(stage, round_, columns, count)
        for i in range(count):
            change = min(scores[i], MAX_LOG_ODDS) - out.log_odds[out.rows[i]]
            out.log_odds[out.rows[i]] += out.weights[i] * change
        cut = affordable_cut(out.log_odds, out.rows, count, np.float64(stage.cuts[round_]))
        out.cut_raised[0] |= cut > stage.cuts[round_]
        count = shed(candidates, count, cut, out.log_odds, out.rows, out.weights, columns)
        describe_neighbours(chamber, frame[0], candidates, count, columns)

    for i in range(count):
        for feature in range(width):
            out.features[i, feature] = columns[feature, i]
    return count


@kernel
def select(
    constants: tuple[Any, Window, features.Calibration, Any, int],
    hits: Floats,
    hit_counts: Ints,
    cluster: Floats,
    cluster_counts: Ints,
) -> tuple[Any, ...]:
    """Return the fields of a batch's `Selection`.

    ``constants`` are the fields of the `Chamber`, the window, the calibration, the fields of the
    `Rounds` and the number of features. Named tuples would cost each call several microseconds.
    """
    chamber, stage = Chamber(*constants[0]), Rounds(*constants[3])
    window, calibration, samples = constants[1], constants[2], len(hit_counts)
    out = Selection(
        np.empty(len(hits), np.int64),
        np.empty(len(hits), np.float32),
        np.empty((len(hits), constants[4]), np.float32),
        np.empty(samples, np.int64),
        np.empty((len(cluster), _TILE_COLUMNS), np.float32),
        np.empty(len(hits), np.float32),
        np.empty(samples, np.int64),
        np.empty(samples, np.bool_),
    )
    hit = tile = passed = 0
    for sample in range(len(hit_counts)):
        rest = Selection(
            out.rows[passed:], out.weights[passed:], out.features[passed:],
            out.counts, out.tiles[tile:], out.log_odds[hit:], out.in_window[sample:],
            out.cut_raised[sample:],
        )  # fmt: skip
        own_hits = hits[hit : hit + hit_counts[sample]]
        own_tiles = cluster[tile : tile + cluster_counts[sample]]
        count = select_sample(chamber, window, calibration, stage, own_hits, own_tiles, rest)
        for i in range(count):
            rest.rows[i] += hit
        out.counts[sample] = count
        hit, tile, passed = hit + len(own_hits), tile + len(own_tiles), passed + count
    chosen = out.rows[:passed], out.weights[:passed], out.features[:passed]
    return (*chosen, out.counts, out.tiles, out.log_odds, out.in_window, out.cut_raised)
