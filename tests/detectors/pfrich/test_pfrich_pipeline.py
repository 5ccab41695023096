import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ringserve.analysis.merit import accuracy, confusion, separation_power, species_index
from ringserve.batch import Status, UsageError
from ringserve.detectors.pfrich.features import EMBEDDING
from ringserve.detectors.pfrich.geometry import SPECIES
from ringserve.detectors.pfrich.hybrid.pipeline import TREES
from ringserve.detectors.pfrich.hybrid.sparse_kernels import Stage
from ringserve.detectors.pfrich.simulation import Settings, simulate
from ringserve.runtime import load
from ringserve.runtime.forest import predict

GOOD_TRACK = [300.0, 0.0, 1.2, 0.0, -5.0]


@pytest.fixture(scope="module")
def model():
    return load("pfrich")


def unlabelled(events):
    return {name: rows for name, rows in events.items() if name != "pdg"}


def test_the_shipped_model_is_the_papers_size_and_runs_sparse(model):
    stages = map(Stage._make, model.encoder.sparse.stages)
    assert [stage.weights[:, 0].size for stage in stages] == [32, 64, 128]
    assert model.encoder.width == 64
    assert (np.diff(model.forest.class_starts).tolist(), model.forest.depth) == ([300] * 4, 6)
    assert sum(model.settings.feature_importance.values()) == pytest.approx(1, abs=1e-3)


def test_accuracy_on_fresh_events(model):
    events = simulate(6000, 11)
    probabilities = model.run(**unlabelled(events))["probabilities"]
    assert accuracy(confusion(probabilities, species_index(events["pdg"], SPECIES))) > 0.77


def test_pions_and_kaons_are_three_sigma_apart_at_7_gev(model):
    events = simulate(1500, 12, Settings(momentum_range=(6, 8), species_mix=(0, 1, 1, 0)))
    truth = species_index(events["pdg"], ("pi", "K"))
    shared = model.run(**unlabelled(events))["probabilities"][:, 1:3]
    for probabilities in (shared, model.separate("pi", "K", **unlabelled(events))):
        assert accuracy(confusion(probabilities, truth)) > 0.96
        assert separation_power(probabilities, truth, 0, 1) > 3


def test_a_dedicated_classifier_is_asked_for_in_either_order(model):
    events = unlabelled(simulate(20, 0))
    events["tracks"][0, 4] *= -1
    forwards = model.separate("e", "pi", **events)
    assert forwards[0].tolist() == [0.5, 0.5]
    np.testing.assert_array_equal(model.separate("pi", "e", **events), forwards[:, ::-1])
    with pytest.raises(UsageError, match="no dedicated K/p classifier; it has e/pi, pi/K"):
        model.separate("K", "p", **events)


@pytest.mark.parametrize("particles", [0, 8, 150])
def test_the_fast_paths_match_the_onnx_graphs_on_sparse_and_busy_images(model, particles):
    events = simulate(8, 1, Settings(extra_particles=particles, tracked_fraction=0))
    _, table, images = model.features(**unlabelled(events))
    assert (np.diff(images.starts) > model.encoder.busy_pixels).all() == (particles > 100)
    (dense,) = model.encoder.dense.run({"images": images.dense(np.arange(8), 64)})
    np.testing.assert_allclose(table[:, EMBEDDING:], dense, atol=5e-5)
    (expected,) = model.engine(TREES).run({"features": table[:, model.columns].copy()})
    np.testing.assert_allclose(predict(*model.forest, table), expected, atol=1e-5)


@given(seed=st.integers(0, 1000), particles=st.sampled_from([0, 3, 40]))
def test_answers_depend_on_neither_hit_order_nor_neighbours(model, seed, particles):
    events = simulate(3, seed, Settings(extra_particles=particles, tracked_fraction=0.1))
    together = model.run(**unlabelled(events))
    hits, tracks = events["hit_counts"][-1], events["track_counts"][-1]
    shuffled = np.random.default_rng(seed).permutation(events["hits"][len(events["hits"]) - hits :])
    alone = model.run(hits=shuffled, tracks=events["tracks"][-tracks:])
    for name, rows in alone.items():
        np.testing.assert_array_equal(rows, together[name][-tracks:])


@pytest.mark.parametrize(
    ("track", "status"),
    [
        ([np.nan, 0, 1.2, 0, -5], Status.NON_PHYSICAL),
        ([300, -np.inf, 1.2, 0, -5], Status.NON_PHYSICAL),
        ([300, 0, 1.2, np.nan, -5], Status.NON_PHYSICAL),
        ([300, 0, np.inf, 0, -5], Status.NON_PHYSICAL),
        ([300, 0, 0, 0, 0], Status.NON_PHYSICAL),
        ([300, 0, 0.1, 0, -0.4], Status.OUT_OF_RANGE),
        ([300, 0, 1200, 0, -5000], Status.OUT_OF_RANGE),
        ([300, 0, 1.2, 0, 5], Status.NO_LIGHT),
        ([300, 0, 5, 0, 0], Status.NO_LIGHT),
        ([0, 0, 0, 0, -5], Status.NO_LIGHT),
        ([900, 0, 3.6, 0, -5], Status.NO_LIGHT),
    ],
)
def test_a_flagged_track_gets_equal_shares_and_changes_no_other_answer(model, track, status):
    event = simulate(1, 5, Settings(extra_particles=2, tracked_fraction=0))
    found = model.run(hits=event["hits"], tracks=[track, *event["tracks"]])
    assert found["status"].tolist() == [status, Status.GOOD]
    assert (found["probabilities"][0].tolist(), found["cherenkov_angle"][0]) == ([0.25] * 4, 0)
    alone = model.run(**unlabelled(event))
    np.testing.assert_array_equal(found["probabilities"][1:], alone["probabilities"])


def test_a_track_with_no_hits_is_a_species_below_threshold(model):
    tracks = np.array([GOOD_TRACK, GOOD_TRACK]) * [[1, 1, 0.25, 1, 0.25], [1, 1, 0.5, 1, 0.5]]
    found = model.run(hits=np.empty((0, 3)), tracks=tracks)
    assert found["status"].tolist() == found["cherenkov_angle"].tolist() == [0, 0]
    slow, faster = found["probabilities"]
    assert slow[2] == slow[3] > 0.49
    assert faster[3] > 0.95


def numbers(scale, finite):
    anything = st.floats(width=32, allow_nan=not finite, allow_infinity=not finite)
    return st.floats(-scale, scale, width=32) | anything


@given(
    hits=arrays(np.float32, (20, 3), elements=numbers(600, finite=True)),
    tracks=arrays(np.float32, (6, 5), elements=numbers(8, finite=False)),
)
def test_any_numbers_get_a_finite_answer(model, hits, tracks):
    tracks[:3, :2] = [[300, 0], [0, 66], [-623, 0]]
    hits[:10, 2] = 5.8
    found = model.run(hits=hits, tracks=[*tracks, GOOD_TRACK, [300, 0, 0, 0, -5]])
    assert np.isfinite(found["cherenkov_angle"]).all()
    np.testing.assert_allclose(found["probabilities"].sum(axis=1), 1, atol=1e-5)


def test_a_row_gets_the_same_from_the_trees_alone_as_among_others(model):
    table = model.features(**unlabelled(simulate(45, 4))).table
    alone = [predict(*model.forest, table[row : row + 1]) for row in range(len(table))]
    np.testing.assert_array_equal(predict(*model.forest, table), np.vstack(alone))


def test_the_gpus_path_gives_the_same_answers(model):
    events = unlabelled(simulate(270, 3))
    found, expected = (each.run(**events) for each in (load("pfrich", offload="all"), model))
    errors = np.abs(found["probabilities"] - expected["probabilities"]).max(axis=1)
    # A last-digit change in an embedding can cross a split.
    assert np.mean(errors < 1e-5) > 0.98


def test_the_server_gives_the_same_answer(model, client):
    events = unlabelled(simulate(20, 2, Settings(extra_particles=1)))
    served = client.run("pfrich", **events)
    for name, rows in model.run(**events).items():
        np.testing.assert_array_equal(served[name], rows)
