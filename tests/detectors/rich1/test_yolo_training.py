from dataclasses import replace

import numpy as np
import pytest
import torch

from ringserve.cli.main import main
from ringserve.detectors.rich1 import simulation
from ringserve.detectors.rich1.yolo.bins import UNGROUPED, Bin
from ringserve.detectors.rich1.yolo.images import Imager, Recipe
from ringserve.detectors.rich1.yolo.train.samples import Samples
from ringserve.networks.yolo import Yolo
from ringserve.runtime import load

THREE_BINS = ["--lowest", "26", "--max-momentum", "40", "--events", "10"]
BRIEFLY = ["--first-steps", "1", "--steps", "1", "--batch-size", "4"]
SOURCE = simulation.Settings()


def train(models, *options):
    return main(["train", "rich1_yolo", "--output", str(models), *THREE_BINS, *map(str, options)])


def test_training_learns_and_its_checkpoints_export_to_the_same_answers(tmp_path):
    assert train(tmp_path, "--first-steps", 120, "--steps", 20, "--batch-size", 32) == 0
    trained = load(tmp_path / "rich1_yolo")
    rng = np.random.default_rng(0)
    species, momenta = rng.integers(2, 5, 150), rng.uniform(26, 40, 150)
    events, rows = simulation.add_rings(simulation.simulate(50, 9), species, momenta, 9)
    del events["pdg"]
    probabilities = trained.run(**events)["probabilities"]
    assert np.mean(probabilities[rows, 2:].argmax(axis=1) == species - 2) > 0.7

    listed = str(tmp_path / ".checkpoints/rich1_yolo/bins.toml")
    options = ["--bins", listed, "--output", str(tmp_path), "--dispatch", "plain"]
    assert main(["export", "rich1_yolo", *options]) == 0
    plain = load(tmp_path / "rich1_yolo")
    assert (trained.contents.fused, plain.contents.fused) == ("narrow", None)
    assert plain.bundle.manifest.detector == trained.bundle.manifest.detector
    np.testing.assert_allclose(plain.run(**events)["probabilities"], probabilities, atol=1e-4)


def test_ungrouped_training_starts_from_pretrained_colour_weights(tmp_path, capsys):
    start = Yolo("narrow", 1000, channels=3)
    torch.save({"network": start.state_dict()}, file := tmp_path / "start.pt")
    options = [*BRIEFLY, "--pretrained", file, "--learning-rate", 1e-9, "--no-grouped"]
    assert train(tmp_path, *options) == 0
    assert [each.classes for each in load(tmp_path).contents.bins] == [UNGROUPED] * 3
    state = torch.load(tmp_path / ".checkpoints/rich1_yolo/bin_02.pt")["network"]
    expected = start.convolutions[0].weight.sum(dim=1, keepdim=True)
    torch.testing.assert_close(state["convolutions.0.weight"], expected)
    assert train(tmp_path, *options, "--size", "n") == 1
    assert "is of size narrow, and --size is n" in capsys.readouterr().err


def test_a_file_is_learnt_from_and_its_missing_species_are_simulated(tmp_path, capsys):
    np.savez(tmp_path / "many.npz", **simulation.simulate(100, seed=1))
    np.savez(tmp_path / "few.npz", **simulation.simulate(1, seed=1))
    assert train(tmp_path, *BRIEFLY, "--data", tmp_path / "many.npz") == 0
    simulated = load(tmp_path).bundle.manifest.provenance["simulated_species"]["26-31.2"]
    assert "mu" in simulated and "pi" not in simulated
    assert train(tmp_path, *BRIEFLY, "--data", tmp_path / "few.npz") == 1
    assert "no momentum bin has 25 labelled tracks" in capsys.readouterr().err


@pytest.mark.parametrize("held_out", [False, True])
def test_samples_are_balanced_and_show_the_ring_of_their_class(held_out):
    dark = simulation.simulate(5, 0, replace(SOURCE, min_particles=0, max_particles=0))
    samples = Samples(dark, Imager(SOURCE.detector, Recipe(64)), SOURCE, use_labels=False)
    narrow = Bin(20, 20.01, (("p",), ("e", "mu", "pi"), ("K",)))
    images, classes = samples.draw(np.random.default_rng(0), narrow, {}, 200, held_out)
    assert np.bincount(classes).tolist() == [40, 120, 40]
    radii = SOURCE.detector.rings(20)[0][[4, 1, 3]]
    rows = [images[classes == each].sum(axis=(0, 1, 3)).argmax() for each in range(3)]
    np.testing.assert_allclose(rows, (106 - radii) * 63 / 106, atol=1)
