from dataclasses import replace

import numba
import numpy as np
import pytest

from ringserve.detectors.meg2 import arcs
from ringserve.detectors.meg2.features import HIT_FEATURES
from ringserve.detectors.meg2.first_stage import MAX_LOG_ODDS, MAX_SURVIVORS, FirstStage
from ringserve.detectors.meg2.geometry import Detector, hit_positions
from ringserve.detectors.meg2.neighbours import Z_REACH
from ringserve.detectors.meg2.samples import take
from ringserve.detectors.meg2.selection import MIN_BELIEF
from ringserve.detectors.meg2.selector import Selector
from ringserve.detectors.meg2.simulation import simulate
from ringserve.jit.vectors import WIDTH, aligned, full
from ringserve.runtime import load


@pytest.fixture(scope="module")
def samples():
    return simulate(100, 3)


@pytest.fixture(scope="module")
def shipped():
    return load("meg2").selector


def test_features_are_the_hits_geometry_and_time_as_seen_from_the_cluster(samples):
    sample = take(samples, np.array([0]))
    chosen = Selector().of(sample)
    assert sorted(chosen.rows) == list(range(len(sample["hits"])))
    found = dict(zip(HIT_FEATURES, chosen.features.T, strict=True))
    hits = sample["hits"][chosen.rows]
    x, y, z, time = sample["cluster"].mean(axis=0)
    point = hit_positions(hits, Detector()) @ [1, 1j] * np.exp(-1j * np.arctan2(y, x)) / 230.3
    conformal = point / abs(point) ** 2
    np.testing.assert_allclose(found["conformal_u"] + 1j * found["conformal_v"], conformal, 0, 1e-5)
    np.testing.assert_allclose(np.exp(1j * found["phi"]), point / abs(point), 0, 1e-5)
    np.testing.assert_allclose(found["z"], np.sign(z) * hits[:, 1] / 500, 0, 1e-5)
    np.testing.assert_allclose(found["time"], (hits[:, 2] - time) / 100, 0, 1e-5)


@pytest.mark.parametrize("segment", [1, 2, 3])
def test_calibration_centres_each_segment_on_its_own_offsets(samples, segment):
    chosen = Selector.calibrated(Detector(), samples).of(samples)
    label = samples["label"][chosen.rows]
    for name in ("z", "phi"):
        offset = chosen.features[:, HIT_FEATURES.index(f"segment{segment}_{name}")]
        assert abs(offset[label == segment].mean()) < 0.05
        assert abs(offset[label == segment]).mean() < 0.8 * abs(offset[label == 0]).mean()


def test_a_round_is_a_plain_perceptron_of_the_features(samples, shipped):
    first = FirstStage(*(array[:1] for array in shipped.stage))
    plain = replace(shipped, stage=FirstStage.absent()).of(samples)
    values = plain.features.astype(np.float64)
    for layer, floor in (
        (first.entry[0], 0),
        (first.hidden[0], 0),
        (first.score[0], -MAX_LOG_ODDS),
    ):
        values = np.maximum(values @ layer[:, 1 : 1 + values.shape[1]].T + layer[:, 0], floor)
    chosen = replace(shipped, stage=first).of(samples)
    whole = plain.weights == 1
    np.testing.assert_allclose(chosen.log_odds[plain.rows[whole]], values[whole, 0], atol=1e-3)
    np.testing.assert_array_equal(
        np.sort(chosen.rows), np.flatnonzero(chosen.log_odds > first.cuts)
    )


def test_neighbours_in_a_layer_are_counted_by_belief_and_distance(samples, shipped):
    stage = FirstStage(*(array[:1] for array in shipped.stage))
    sample = take(samples, np.array([0]))
    chosen = replace(shipped, stage=stage).of(sample)
    wire, z, _ = sample["hits"][chosen.rows].astype(np.float64).T
    belief = chosen.weights * np.maximum(
        1 / (1 + np.exp(-chosen.log_odds[chosen.rows])) - MIN_BELIEF, 0
    )
    dk, dz = wire - wire[:, None], z - z[:, None]
    near = belief * (np.maximum(1 - (dz / Z_REACH) ** 2, 0) * (1 - (dk / 9) ** 2)) ** 2
    np.fill_diagonal(near, 0)
    found = dict(zip(stage.features, chosen.features.T, strict=True))
    for name, steps in (("previous_wire", [-1]), ("same_layer", np.r_[-8:-1, 2:9])):
        count = (near * np.isin(dk, steps)).sum(axis=1)
        assert count.max() > 0.1
        np.testing.assert_allclose(found[name], 3 * count / (3 + count), 0, 1e-5)


def test_wires_that_never_cross_give_finite_features(samples, shipped):
    chosen = replace(shipped, detector=Detector(twist=0.0)).of(take(samples, np.arange(3)))
    assert len(chosen.rows)
    assert np.isfinite(chosen.features).all()


def test_the_first_stage_drops_most_hits_and_hardly_any_signal(samples, shipped):
    chosen, label = shipped.of(samples), samples["label"]
    assert len(chosen.rows) < 0.25 * len(label)
    assert np.count_nonzero(label[chosen.rows]) > 0.99 * np.count_nonzero(label)


def test_the_first_stage_bounds_what_attention_sees(samples, shipped):
    sample = take(samples, np.array([0]))
    hits = np.resize(sample["hits"][sample["label"] > 0], (8192, 3))
    hits[:, 1:] += np.random.default_rng(0).normal(size=(8192, 2)).astype(np.float32)
    generous = shipped.stage._replace(cuts=np.full_like(shipped.stage.cuts, -20))
    chosen = replace(shipped, stage=generous).of(
        sample | {"hits": hits, "hit_counts": np.array([8192])}
    )
    assert 0.9 * MAX_SURVIVORS < len(chosen.rows) <= MAX_SURVIVORS


def test_raw_inputs_are_the_requests_columns_with_time_from_the_cluster(samples):
    sample = take(samples, np.array([4]))
    later = sample | {"hits": sample["hits"].copy(), "cluster": sample["cluster"].copy()}
    later["hits"][:, 2] += 5000
    later["cluster"][:, 3] += 5000
    chosen, origin = Selector(inputs="raw").of(later), sample["cluster"][:, 3].mean()
    expected = sample["hits"][chosen.rows] - [0, 0, origin]
    np.testing.assert_allclose(chosen.features, expected, atol=1e-3)
    np.testing.assert_allclose(chosen.tiles, sample["cluster"] - [0, 0, 0, origin], atol=1e-3)


@numba.njit
def arc_features(x, y, sag, own, others, beliefs, directions):
    pairs, stride = aligned(len(x) * arcs.PAIR), arcs.PAIR * WIDTH
    for j in range(len(x)):
        place, drifts = (full(x[j]), full(y[j]), full(sag)), (full(own), full(others[j]))
        arcs.list_pair(pairs, j * arcs.PAIR, *place, drifts, full(beliefs[j]))
    lists = np.empty((arcs.BLOCKS, len(x)), np.int64)
    return arcs.weigh_arcs(pairs, range(0, len(x) * stride, stride), lists, directions)


def test_arcs_are_weighed_as_if_none_were_skipped():
    rng, angle = np.random.default_rng(0), np.radians(np.linspace(27, 153, arcs.ARCS))[:, None]
    for _ in range(500):
        x, y, others, beliefs = rng.uniform([-30, -60, -1, 0], [30, 60, 7, 1], (4, 4)).T.copy()
        sag, own = 0.5 / rng.uniform(120, 200), rng.uniform(-1, 7)
        along = x * np.cos(angle) - y * np.sin(angle)
        miss = x * np.sin(angle) + y * np.cos(angle) + sag * along**2
        width = arcs.TOLERANCE + arcs.TOLERANCE_PER_MM * np.hypot(x, y)
        left, right, road = (
            (1 + height * np.maximum(1 - off**2, 0) ** 2).prod(axis=1).reshape(2, -1).mean(axis=1)
            for height, off in (
                (10 * beliefs / width, (abs(miss + own) - others) / width),
                (10 * beliefs / width, (abs(miss - own) - others) / width),
                (3 * beliefs, miss / arcs.ROAD_WIDTH),
            )
        )
        found = arc_features(x, y, sag, own, others, beliefs, arcs.DIRECTIONS)
        np.testing.assert_allclose(found[:4], [*(left + right) / 2, *road], 1e-4)
