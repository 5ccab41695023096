import runpy

import numpy as np
import pytest
import torch
import xgboost
from safetensors.torch import save_file

from ringserve.analysis.merit import species_index
from ringserve.cli.main import main
from ringserve.detectors.pfrich.features import PAPER_FEATURES
from ringserve.detectors.pfrich.simulation import simulate
from ringserve.networks.pfrich import Encoder
from ringserve.runtime import load

USERS_CODE = """
from torch import nn

def Net():
    stages = [
        (nn.Conv2d(i, o, 3, padding=1), nn.BatchNorm2d(o), nn.ReLU(), nn.MaxPool2d(2))
        for i, o in ((1, 4), (4, 8), (8, 8))
    ]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 6), nn.LayerNorm(6)
    return nn.Sequential(*sum(stages, ())[:-1], *head)
"""


@pytest.fixture
def refusal(tmp_path, capsys):
    """Export a small encoder of ours with trees on `columns`, and return what is wrong."""
    save_file(Encoder((2, 2), 3).state_dict(), tmp_path / "encoder.safetensors")

    def attempt(*options, columns=11, names=None, encoder="encoder.safetensors"):
        data = xgboost.DMatrix(np.eye(4, columns), np.arange(4), feature_names=names)
        trees = xgboost.train({"objective": "multi:softprob", "num_class": 4}, data, 1)
        trees.save_model(tmp_path / "trees.json")
        files = ["--encoder", f"{tmp_path / encoder}", "--trees", f"{tmp_path}/trees.json"]
        assert main(["export", "pfrich", "--output", f"{tmp_path}/out", *files, *options]) == 1
        assert not (tmp_path / "out").exists()
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return attempt


def test_a_users_own_model_is_served_with_torchs_and_xgboosts_probabilities(tmp_path, capsys):
    (tmp_path / "net.py").write_text(USERS_CODE)
    torch.manual_seed(0)
    encoder = runpy.run_path(f"{tmp_path}/net.py")["Net"]()
    events = simulate(600, 0)
    labels = species_index(events.pop("pdg"), ("p", "e", "K", "pi"))
    hits = np.split(events["hits"], np.cumsum(events["hit_counts"])[:-1])
    images = [np.histogram2d(*event[:, :2].T, 64, [[-650, 650]] * 2)[0] for event in hits]
    images = torch.tensor(np.float32(images))[:, None]
    with torch.no_grad():
        for _ in range(40):
            encoder(images[:16])
        embeddings = encoder.eval()(images).numpy()
    rows = np.hstack([embeddings, load("pfrich").features(**events).table[:, :8]])
    data = xgboost.DMatrix(rows[:300], labels[:300])
    trees = xgboost.train({"objective": "multi:softprob", "num_class": 4}, data, 5)
    trees.save_model(tmp_path / "trees.ubj")
    torch.save({"epoch": 3, "state_dict": encoder.state_dict()}, tmp_path / "encoder.pt")

    command = f"""export pfrich --output {tmp_path}/models --encoder {tmp_path}/encoder.pt
        --encoder-class {tmp_path}/net.py:Net --trees {tmp_path}/trees.ubj --image-rows x
        --species p e K pi --features embedding {" ".join(PAPER_FEATURES)}"""
    assert main(command.split()) == 0
    assert "That is low" not in capsys.readouterr().out

    model = load(tmp_path / "models")
    assert model.encoder.sparse is not None
    expected = trees.predict(xgboost.DMatrix(rows[300:]))[:, [1, 3, 2, 0]]
    errors = np.abs(model.run(**events)["probabilities"][300:] - expected).max(axis=1)
    # A last-digit change in an embedding can cross a split.
    assert np.mean(errors < 1e-5) > 0.97

    assert main(command.replace("p e K pi", "e p pi K").split()) == 0
    assert "That is low: check --features, --species" in capsys.readouterr().out


def test_columns_that_cannot_be_told_are_never_guessed(refusal):
    assert "has 12 features, not 11" in refusal(columns=12)
    assert "'f3' is not one of ours" in refusal(names=[f"f{(i + 3) % 11}" for i in range(11)])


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


def test_the_likelihood_is_a_bundle_of_constants(tmp_path):
    assert main(["export", "pfrich_likelihood", "--output", str(tmp_path)]) == 0
    events = simulate(50, 0)
    del events["pdg"]
    expected = load("pfrich").features(**events).posteriors()
    np.testing.assert_allclose(load(tmp_path).run(**events)["probabilities"], expected, atol=1e-6)
