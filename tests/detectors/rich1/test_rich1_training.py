"""Train, export and run the RICH1 models through the real commands."""

import numpy as np
import pytest
import torch

from ringserve.batch import UsageError
from ringserve.cli.main import main
from ringserve.detectors.rich1 import simulation
from ringserve.detectors.rich1.constants import Corrections
from ringserve.detectors.rich1.geometry import Detector
from ringserve.detectors.rich1.unified import export as exporter
from ringserve.detectors.rich1.unified.examples import examples_of
from ringserve.detectors.rich1.unified.pipeline import Detail
from ringserve.detectors.rich1.unified.samples import Sample, varied_samples
from ringserve.detectors.rich1.unified.train import Settings
from ringserve.export.writer import Destination
from ringserve.runtime import load

RICH2 = Detector(refractive_index=1.0005, max_radius=130.0, max_yield=30.0, max_momentum=150.0)
OPTIONS = "--refractive-index 1.0005 --max-radius 130 --max-yield 30 --max-momentum 150"


def ringserve(command, *paths):
    assert not main([*command.split(), *map(str, paths)])


def inputs(events):
    return {name: rows for name, rows in events.items() if name != "pdg"}


def examples(events):
    sample = Sample(events, simulation.Settings().constants)
    return examples_of([sample], Detector(), Corrections(), Detail(), 0)


def test_another_detector_is_trained_exported_and_run_with_options_alone(tmp_path, capsys):
    ringserve(f"train rich1 --events 60 --steps 60 {OPTIONS} --name rich2 --output", tmp_path)
    assert "60/60" in capsys.readouterr().err
    checkpoint = tmp_path / ".checkpoints/rich2/scorer.pt"
    ringserve("export rich1 --name again --checkpoint", checkpoint, "--output", tmp_path)
    ringserve(f"export rich1_likelihood {OPTIONS} --name fit --output", tmp_path)

    events = simulation.simulate(20, 9, simulation.Settings(RICH2))
    models = [load(tmp_path / name) for name in ("rich2", "again", "fit")]
    assert all(model.bundle.detector(Detector) == RICH2 for model in models)
    trained, again, fit = (model.run(**inputs(events))["probabilities"] for model in models)
    np.testing.assert_array_equal(again, trained)
    assert np.abs(trained - fit).max() > 0.01
    pions = (events["pdg"] == 211) & (events["tracks"][:, 2] > 8) & (events["tracks"][:, 2] < 40)
    for probabilities in (trained, fit):
        assert np.mean(probabilities[pions, 2] > probabilities[pions, 3]) > 0.95


def test_a_partly_labelled_file_is_learnt_from(tmp_path):
    events = simulation.simulate(400, 0)
    events["pdg"][::2] = 0
    np.savez(tmp_path / "events.npz", **events)
    ringserve("train rich1 --widths 8 --data", tmp_path / "events.npz", "--output", tmp_path)
    made = load(tmp_path / "rich1").bundle.manifest.provenance
    assert made["data"] == "file"
    assert 0.5 < made["tracks"] / len(events["pdg"]) < 0.7
    assert made["steps"] < 1000


def test_unlabelled_tracks_are_not_learnt_from_but_still_explain_their_hits():
    event = simulation.simulate(8, 0)
    labelled = examples(event)
    event["pdg"][20:-20] = 0
    partly = examples(event)
    assert len(partly.species) <= 80
    rings = partly.starts[15]
    np.testing.assert_array_equal(partly.features[:rings], labelled.features[:rings])


def test_training_events_vary_in_occupancy_mix_and_tracked_fraction():
    usual = simulation.Settings(min_particles=40, max_particles=40)
    samples = [sample.events for sample in varied_samples(300, 0, usual)]
    hits, tracks = (np.array([len(each[n]) for each in samples]) for n in ("hits", "tracks"))
    assert hits.max() > 3 * hits.min()
    assert (hits / tracks).max() > 1.5 * (hits / tracks).min()
    assert np.ptp([np.mean(each["pdg"] == 211) for each in samples]) > 0.2


def test_one_species_is_not_enough():
    event = simulation.simulate(1, 0, simulation.Settings(species_mix=(0, 0, 1, 0, 0)))
    with pytest.raises(UsageError, match="two species"):
        examples(event)


@pytest.mark.parametrize("wrong", [{"steps": 0}, {"widths": ()}, {"learning_rate": np.nan}])
def test_wrong_settings_are_named(wrong):
    with pytest.raises(UsageError, match=next(iter(wrong))):
        Settings(**wrong)


@pytest.mark.parametrize("contents", [b"", b"text", {"network": {}}, [1, 2]])
def test_export_refuses_what_is_no_checkpoint(tmp_path, contents):
    path = tmp_path / "scorer.pt"
    path.write_bytes(contents) if isinstance(contents, bytes) else torch.save(contents, path)
    with pytest.raises(UsageError, match="is not a checkpoint"):
        exporter.export(exporter.Settings(path), Destination(tmp_path, "rich1"))
    assert not (tmp_path / "rich1").exists()


def test_weights_reach_the_examples_and_their_priors():
    events = simulation.simulate(16, 0)
    plain = examples(events)
    weighted = examples(events | {"weight": np.where(events["pdg"] == 321, 5.0, 1.0)})
    np.testing.assert_array_equal(weighted.weights, np.where(plain.species == 3, 5, 1))
    kaons = plain.species == 3
    gain = (weighted.log_priors - plain.log_priors)[kaons]
    assert np.median(gain[:, 3] - gain[:, 2]) == pytest.approx(np.log(5), abs=0.05)


def test_a_run_that_learns_nothing_writes_no_model(tmp_path, capsys):
    options = "--events 25 --steps 1 --learning-rate 1e-9 --output"
    assert main(["train", "rich1", *options.split(), str(tmp_path)]) == 1
    printed = capsys.readouterr()
    assert "held-out tracks" in printed.out
    assert "learnt nothing" in printed.err
    assert not (tmp_path / "rich1").exists()
