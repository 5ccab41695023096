import numpy as np
import pytest
import torch
import xgboost
from safetensors.torch import save_file

from ringserve.analysis.merit import species_index
from ringserve.cli.main import main
from ringserve.detectors.pfrich.simulation import Settings, simulate
from ringserve.networks.pfrich import Encoder
from ringserve.runtime import load


@pytest.fixture
def refusal(tmp_path, capsys):
    """Export a small encoder of ours with trees on `columns`, and return what is wrong."""
    save_file(Encoder((2, 2), 3).state_dict(), tmp_path / "encoder.safetensors")

    def attempt(*options, columns=11, names=None, encoder="encoder.safetensors"):
        data = xgboost.DMatrix(np.eye(4, columns), np.arange(4), feature_names=names)
        trees = xgboost.train({"objective": "multi:softprob", "num_class": 4}, data, 1)
        trees.save_model(tmp_path / "trees.json")
        files = ["--encoder", f"{tmp_path / encoder}", "--trees", f"{tmp_path}/trees.json"]
        options += ("--no-expect",)
        assert main(["export", "pfrich", "--output", f"{tmp_path}/out", *files, *options]) == 1
        assert not (tmp_path / "out").exists()
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return attempt


def test_a_model_on_our_features_stays_format_1_and_a_low_accuracy_is_pointed_out(tmp_path, capsys):
    shipped, events = load("pfrich"), simulate(300, 0)
    labels = species_index(events.pop("pdg"), ("p", "e", "K", "pi"))
    data = xgboost.DMatrix(np.delete(shipped.features(**events).table, range(8, 16), 1), labels)
    trees = xgboost.train({"objective": "multi:softprob", "num_class": 4, "nthread": 1}, data, 5)
    trees.save_model(tmp_path / "trees.ubj")
    command = f"""export pfrich --output {tmp_path}/models --trees {tmp_path}/trees.ubj
        --encoder {shipped.bundle.path}/encoder.onnx --species p e K pi --no-expect"""
    assert main(command.split()) == 0
    assert "That is low" not in capsys.readouterr().out
    model = load(tmp_path / "models")
    errors = np.abs(model.run(**events)["probabilities"] - trees.predict(data)[:, [1, 3, 2, 0]])
    # These rows trained the trees, so many of their embeddings lie exactly on a split.
    assert np.mean(errors.max(axis=1) < 1e-5) > 0.99
    manifest = model.bundle.manifest
    assert (manifest.format, manifest.provenance["expect"]) == (1, {"checked": False})

    assert main(command.replace("p e K pi", "e p pi K").split()) == 0
    assert "That is low: check --features, --species" in capsys.readouterr().out
    assert main(command.replace("--no-expect", "").split()) == 1
    assert "give --expect FILE" in capsys.readouterr().err


def test_columns_that_cannot_be_told_are_never_guessed(refusal):
    assert "has 12 features, not 11" in refusal(columns=12)
    assert "'f3' is not one of ours" in refusal(names=[f"f{(i + 3) % 11}" for i in range(11)])
    assert "no feature is the track column ring" in refusal("--track-columns", "ring")
    assert "after pz, not 'px'" in refusal("--track-columns", "px")


def test_species_must_match_the_classes(refusal):
    assert "has 4 classes" in refusal("--species", "pi", "K")
    assert "not 'mu'" in refusal("--species", "e", "mu", "pi", "K")


def test_weights_that_are_not_a_state_dict_are_not_unpickled(refusal, tmp_path):
    torch.save(torch.nn.Linear(2, 2), tmp_path / "module.pt")
    torch.save(torch.nn.Linear(2, 2).state_dict(), tmp_path / "other.pt")
    (tmp_path / "empty.pt").touch()
    assert "is not a state_dict" in refusal(encoder="module.pt")
    assert "is not a state_dict" in refusal(encoder="empty.pt")
    assert "--encoder-class" in refusal(encoder="other.pt")


def test_the_likelihood_is_a_bundle_of_constants_and_safeguards(tmp_path, first_models):
    events = simulate(50, 0, Settings(extra_particles=1))
    del events["pdg"]
    off = "--no-fit-start-time --no-flag-mismatch --min-probability 0 --overlap-chance 0"
    for options, like in (("", "pfrich_likelihood"), (off, first_models / "pfrich_likelihood")):
        assert main(f"export pfrich_likelihood --output {tmp_path} {options}".split()) == 0
        written, expected = load(tmp_path), load(like)
        assert written.bundle.manifest.format == expected.bundle.manifest.format
        for name, rows in expected.run(**events).items():
            np.testing.assert_array_equal(written.run(**events)[name], rows)
