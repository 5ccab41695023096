import re
from dataclasses import replace

import numpy as np
import pytest

from ringserve.analysis.merit import accuracy, confusion, species_index
from ringserve.batch import UsageError, concatenate
from ringserve.cli.main import main
from ringserve.detectors.pfrich.features import MOMENTUM, PAPER_FEATURES
from ringserve.detectors.pfrich.geometry import SPECIES, Detector
from ringserve.detectors.pfrich.hybrid.train.sample import prepare
from ringserve.detectors.pfrich.hybrid.train.trees import TreeSettings, boost, floor_to_grid
from ringserve.detectors.pfrich.pipeline import CommonSettings
from ringserve.detectors.pfrich.safeguards import Safeguards
from ringserve.detectors.pfrich.simulation import Settings, simulate
from ringserve.export.xgboost_graph import booster_probabilities
from ringserve.runtime import load


def sample_of(events, seed=0):
    return prepare(events, CommonSettings().method(Detector()), 0, 0.25, seed)


def test_another_aerogel_trains_from_a_file_with_the_papers_features(tmp_path, capsys):
    aerogel = Settings(Detector(refractive_index=1.02), momentum_range=(3, 8))
    events = simulate(3000, 0, aerogel)
    events["pdg"][::2] *= -1
    events["pdg"][::7] = 0
    # Only their weights cancel these two samples of pions that are labelled as kaons.
    pions = replace(aerogel, species_mix=(0, 1, 0, 0))
    peak, sideband = (simulate(400, seed, pions) | {"pdg": np.full(400, 321)} for seed in (2, 3))
    weights = np.repeat([1.0, -1.0], [3400, 400])
    np.savez(tmp_path / "events.npz", **concatenate([events, peak, sideband]), sw=weights)
    command = f"""train pfrich --data {tmp_path}/events.npz --weight sw --output {tmp_path}/models
        --refractive-index 1.02 --preset paper --steps 3 --batch-size 8 --filters 4 4 4
        --embedding-width 4 --rounds 15 --tree-learning-rate 0.3 --safetensors"""
    assert main(command.split()) == 0

    assert re.search(r"held-out tracks: [\d.]+%; the likelihood: ", capsys.readouterr().out)
    model = load(tmp_path / "models")
    assert model.safeguards == Safeguards()
    assert model.settings.features == (*PAPER_FEATURES, "cnn_0", "cnn_1", "cnn_2", "cnn_3")
    assert next(iter(model.settings.feature_importance)) in ("cherenkov_angle", "p", "hit_count")
    fresh = simulate(500, 1, aerogel)
    truth = species_index(fresh.pop("pdg"), SPECIES)
    assert accuracy(confusion(model.run(**fresh)["probabilities"], truth)) > 0.65
    kaon_scores = model.separate("pi", "K", **fresh)[:, 1]
    assert kaon_scores[truth == 1].mean() < 0.2 < 0.8 < kaon_scores[truth == 2].mean()

    expected = model.features(**fresh).table
    for placement in ({"offload": "all"}, {"engine": "torch"}):
        offloaded = load(tmp_path / "models", **placement)
        assert offloaded.offloaded
        np.testing.assert_allclose(offloaded.features(**fresh).table, expected, atol=1e-4)


def test_the_split_is_seeded_stratified_and_leaves_out_unlabelled_tracks():
    events = simulate(2000, 0, Settings(species_mix=(1, 7, 1, 1)))
    events["pdg"][:100] = 0
    sample = sample_of(events)
    np.testing.assert_array_equal(np.sort([*sample.train, *sample.test]), np.arange(100, 2000))
    held_out = np.bincount(sample.truth[sample.test]) / np.bincount(sample.truth[100:])
    np.testing.assert_allclose(held_out, 0.25, atol=0.005)
    np.testing.assert_array_equal(sample.test, sample_of(events).test)
    assert not np.array_equal(sample.test, sample_of(events, seed=1).test)


def test_weights_give_equal_priors_at_each_momentum():
    events = simulate(8000, 0)
    soft = np.linalg.norm(events["tracks"][:, 2:], axis=1) < 6
    events["pdg"][soft & (events["pdg"] == 321) & (np.arange(8000) % 4 > 0)] = 0
    sample = sample_of(events)
    rows, weights = sample.train, sample.weights(sample.train)
    low = sample.features.table[rows, MOMENTUM] < 4
    totals = np.bincount(sample.truth[rows[low]], weights[low])
    np.testing.assert_allclose(totals / totals.sum(), 0.25, atol=0.03)


@pytest.mark.parametrize("species", [SPECIES, ("pi", "K")])
def test_negative_weights_subtract_a_mislabelled_background(species):
    signal = simulate(1000, 0, Settings(momentum_range=(3, 6)))
    pions = Settings(momentum_range=(3, 6), species_mix=(0, 1, 0, 0))
    peak, sideband = (simulate(400, seed, pions) | {"pdg": np.full(400, 321)} for seed in (1, 2))
    events = concatenate([signal, peak, sideband])

    def kaon_score_of_pions(**weight):
        sample = sample_of(events | weight)
        trees = boost(TreeSettings(20, 2, 0.3), sample, np.arange(16), species, 0)
        true_pions = sample.features.table[:1000][signal["pdg"] == 211]
        return booster_probabilities(trees, true_pions)[:, species.index("K")].mean()

    assert kaon_score_of_pions() > 0.25
    assert kaon_score_of_pions(weight=np.repeat([1.0, -1.0], [1400, 400])) < 0.15


def test_a_model_at_chance_is_not_written(tmp_path, capsys):
    events = simulate(600, 0)
    events["pdg"] = np.random.default_rng(0).permutation(events["pdg"])
    np.savez(tmp_path / "events.npz", **events)
    command = f"""train pfrich --data {tmp_path}/events.npz --output {tmp_path}/models
        --steps 1 --batch-size 4 --filters 2 --embedding-width 2 --rounds 2"""
    assert main(command.split()) == 1
    assert "cannot be told from chance" in capsys.readouterr().err
    assert not (tmp_path / "models/pfrich").exists()


def test_a_missing_species_is_named():
    with pytest.raises(UsageError, match="labelled K"):
        sample_of(simulate(200, 0, Settings(species_mix=(1, 1, 0, 1))))


def test_splits_on_the_grid_treat_rounded_and_exact_embeddings_alike():
    exact = np.random.default_rng(0).normal(0, [0.01, 1, 30], (500, 3)).astype(np.float32)
    rounded = floor_to_grid(exact)
    assert np.mean(rounded == exact) < 0.01
    np.testing.assert_array_equal(rounded[:, None] < rounded, exact[:, None] < rounded)
