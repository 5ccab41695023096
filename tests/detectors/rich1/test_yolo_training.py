import re
import tomllib
from dataclasses import replace

import numpy as np
import torch

from ringserve.cli.main import main
from ringserve.detectors.rich1 import simulation
from ringserve.detectors.rich1.yolo.bins import UNGROUPED, Bin
from ringserve.detectors.rich1.yolo.images import Imager
from ringserve.detectors.rich1.yolo.recipe import Recipe
from ringserve.detectors.rich1.yolo.train.samples import Samples
from ringserve.networks.yolo import Yolo
from ringserve.runtime import load

THREE_BINS = ["--lowest", "26", "--max-momentum", "40", "--events", "10"]
BRIEFLY = ["--first-steps", "1", "--steps", "1", "--batch-size", "4"]
SOURCE = simulation.Settings()


def train(models, *options):
    return main(["train", "rich1_yolo", "--output", str(models), *THREE_BINS, *map(str, options)])


def test_training_learns_and_its_checkpoints_export_to_the_same_answers(tmp_path, capsys):
    assert train(tmp_path, "--first-steps", 120, "--steps", 20, "--batch-size", 32) == 0
    trained = load(tmp_path / "rich1_yolo")
    assert re.search(r"Kaons kept .* held-out tracks: .*; the likelihood", capsys.readouterr().out)
    rng = np.random.default_rng(0)
    species, momenta = rng.integers(2, 5, 150), rng.uniform(26, 40, 150)
    events, rows = simulation.add_rings(simulation.simulate(50, 9), species, momenta, 9)
    del events["pdg"]
    probabilities = trained.run(**events)["probabilities"]
    assert np.mean(probabilities[rows, 2:].argmax(axis=1) == species - 2) > 0.7

    listed = str(tmp_path / ".checkpoints/rich1_yolo/bins.toml")
    options = ["--bins", listed, "--output", str(tmp_path), "--dispatch", "plain", "--no-expect"]
    options += ["--self-calibration"]
    assert main(["export", "rich1_yolo", *options]) == 0
    plain = load(tmp_path / "rich1_yolo")
    assert (trained.contents.fused, plain.contents.fused) == ("narrow", None)
    assert plain.bundle.manifest.detector == trained.bundle.manifest.detector
    np.testing.assert_allclose(plain.run(**events)["probabilities"], probabilities, atol=1e-4)


def test_refining_trains_only_the_bins_in_range_and_starts_from_their_answers(tmp_path):
    shipped = load("rich1_yolo")
    options = ["--refine", shipped.bundle.path, "--refine-range", 26, 27, "--steps", 2]
    options += ["--learning-rate", 1e-4, "--events", 20, "--output", tmp_path]
    assert main(["train", "rich1_yolo", *map(str, options)]) == 0
    events = simulation.simulate(5, 9)
    del events["pdg"]
    before, after = (each.run(**events)["probabilities"] for each in (shipped, load(tmp_path)))
    change, momenta = np.abs(np.log(after / before)).max(axis=1), events["tracks"][:, 2]
    assert 1e-3 < change[(momenta > 26) & (momenta < 30)].max() < 1
    assert change[(momenta < 25) | (momenta > 31)].max() < 1e-4


def test_training_starts_from_colour_weights_and_is_refused_at_chance(tmp_path, capsys):
    start = Yolo("narrow", 1000, channels=3)
    torch.save({"network": start.state_dict()}, file := tmp_path / "start.pt")
    options = [*BRIEFLY, "--pretrained", file, "--learning-rate", 1e-9, "--no-grouped"]
    assert train(tmp_path, *options) == 1
    assert "the model was not written" in capsys.readouterr().err
    assert not (tmp_path / "rich1_yolo/1").exists()
    listed = tomllib.loads((tmp_path / ".checkpoints/rich1_yolo/bins.toml").read_text())
    assert [len(each["classes"]) for each in listed["bin"]] == [5] * 3
    state = torch.load(tmp_path / ".checkpoints/rich1_yolo/bin_02.pt")["network"]
    expected = start.convolutions[0].weight.sum(dim=1, keepdim=True)
    torch.testing.assert_close(state["convolutions.0.weight"], expected)
    assert train(tmp_path, *options, "--size", "n") == 1
    assert "is of size narrow, and --size is n" in capsys.readouterr().err


def test_a_file_is_learnt_from_and_its_missing_species_are_simulated(tmp_path, capsys):
    np.savez(tmp_path / "many.npz", **simulation.simulate(100, seed=1))
    np.savez(tmp_path / "few.npz", **simulation.simulate(1, seed=1))
    steps = ["--first-steps", 100, "--steps", 10, "--batch-size", 32]
    assert train(tmp_path, *steps, "--data", tmp_path / "many.npz") == 0
    simulated = load(tmp_path).bundle.manifest.provenance["simulated_species"]["26-31.2"]
    assert "mu" in simulated and "pi" not in simulated
    assert train(tmp_path, *BRIEFLY, "--data", tmp_path / "few.npz") == 1
    assert "no momentum bin has 25 labelled tracks" in capsys.readouterr().err


def test_samples_are_balanced_and_show_the_ring_of_their_class():
    dark = simulation.simulate(5, 0, replace(SOURCE, min_particles=0, max_particles=0))
    samples = Samples(dark, Imager(SOURCE.detector, Recipe(64)), SOURCE, use_labels=False)
    narrow = Bin(20, 20.01, (("p",), ("e", "mu", "pi"), ("K",)))
    images, species, _ = samples.draw(np.random.default_rng(0), narrow, {}, 200)
    classes = narrow.membership().argmax(axis=0)[species]
    assert np.bincount(classes).tolist() == [40, 120, 40]
    radii = SOURCE.detector.rings(20)[0][[4, 1, 3]]
    rows = [images[classes == each].sum(axis=(0, 1, 3)).argmax() for each in range(3)]
    np.testing.assert_allclose(rows, (106 - radii) * 63 / 106, atol=1)


def test_weights_subtract_a_background_of_wrong_labels():
    """Each event is one track, with one hit if it is truly a pion."""
    is_pion = np.arange(600) % 2 == 1
    weight = np.where(np.arange(600) % 4 == 3, -5.0, 5.0)
    events = {
        "hits": np.tile([90.0, 0], (300, 1)),
        "hit_counts": is_pion.astype(int),
        "tracks": np.tile([0, 0, 8.0], (600, 1)),
        "track_counts": np.ones(600, int),
        "pdg": np.full(600, 321),
        "weight": weight,
    }
    samples = Samples(events, Imager(SOURCE.detector, Recipe(32)), SOURCE, use_labels=True)
    wide = Bin(7, 9, UNGROUPED)
    drawn = samples.draw(np.random.default_rng(0), wide, samples.labelled(wide), 4000)
    lit, weights = (
        drawn.images[drawn.species == 3].any(axis=(1, 2, 3)),
        drawn.weights[drawn.species == 3],
    )
    assert samples.signed and lit.mean() > 0.4
    assert abs(weights.mean() - 1) < 0.2 and abs(np.mean(weights * lit)) < 0.2
