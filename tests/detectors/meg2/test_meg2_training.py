import re

import numpy as np
import onnx
import pytest
import torch

from ringserve.analysis.merit import rejection_at_efficiency, signal_score
from ringserve.batch import InvalidArgumentError, UsageError, concatenate
from ringserve.cli.main import main
from ringserve.detectors.meg2.faults import Spread
from ringserve.detectors.meg2.geometry import Detector
from ringserve.detectors.meg2.padding import zero_feeds
from ringserve.detectors.meg2.samples import take
from ringserve.detectors.meg2.selector import Selector, window_of
from ringserve.detectors.meg2.simulation import Response, simulate
from ringserve.detectors.meg2.transformer.compiled import CompiledNetwork
from ringserve.detectors.meg2.transformer.export.torch_filter import new_network
from ringserve.detectors.meg2.transformer.train import samples
from ringserve.detectors.meg2.transformer.train.command import Settings, train
from ringserve.export.writer import Destination
from ringserve.networks.meg2 import SIZES, Size
from ringserve.runtime import load


def test_training_on_a_file_gives_a_filter_that_every_engine_serves(tmp_path, capsys):
    np.savez(tmp_path / "samples.npz", **simulate(200, 0))
    command = f"""train meg2 --data {tmp_path}/samples.npz --output {tmp_path}/models --rounds 2
        --round-steps 60 --steps 24 --batch-size 4 --baseline-trees 10 --safetensors"""
    assert main(command.split()) == 0
    assert re.search(r"held-out hits: [6-9]\d\.\d%; boosted trees: \d", capsys.readouterr().out)

    model, fresh = load(tmp_path / "models"), simulate(30, 1)
    assert len(model.selector.stage.cuts) == 2
    assert isinstance(model.network, CompiledNetwork)
    assert 0.5 < model.bundle.manifest.provenance["held_out"]["baselines"]["boosted trees"] < 0.95
    is_signal = fresh.pop("label") > 0
    outputs = model.run(**fresh)
    assert rejection_at_efficiency(signal_score(outputs["probabilities"]), is_signal) > 0.6
    assert outputs["mask"][is_signal].mean() == pytest.approx(0.98, abs=0.03)
    in_torch = load(tmp_path / "models", engine="torch").run(**fresh)
    np.testing.assert_allclose(in_torch["probabilities"], outputs["probabilities"], 0, 1e-4)
    graph = onnx.load(model.bundle.path / "transformer.onnx").graph
    assert not {node.op_type for node in graph.node} & {"Shape", "Reshape", "NonZero", "If"}


@pytest.fixture
def tiny(monkeypatch):
    """A network that is quick to export."""
    monkeypatch.setitem(SIZES, "compact", Size(16, 1, 16, 0, 1))


def test_hits_count_by_their_weights_in_every_part_of_training(tmp_path, monkeypatch, tiny):
    """Two copies of each sample have false labels, and their weights cancel."""
    true = simulate(60, 0)
    false = true | {"label": np.where(true["label"] > 0, 0, 1)}
    data = concatenate([true, false, false])
    data["weight"] = np.repeat([1.0, 0.5, -0.5], len(true["label"]))
    # Every draw holds all three copies, as only a far larger batch would by chance.
    thirds = np.arange(3)[:, None] * 60

    def together(data, chosen):
        return take(data, (chosen[: len(chosen) // 3] % 60 + thirds).T.ravel())

    monkeypatch.setattr(samples, "take", together)
    settings = Settings(
        steps=16, learning_rate=0.02, batch_size=6, rounds=1, round_steps=60, baseline_trees=5,
        spread=Spread(1, 0, 0, 0),
    )  # fmt: skip
    model, fresh = load(train(settings, data, Destination(tmp_path, "own"))), simulate(30, 1)
    is_signal = fresh.pop("label") > 0
    outputs = model.run(**fresh)
    assert rejection_at_efficiency(signal_score(outputs["probabilities"]), is_signal) > 0.5
    assert outputs["mask"][is_signal].mean() > 0.9
    assert model.bundle.manifest.provenance["held_out"]["baselines"]["boosted trees"] > 0.15


def test_a_filter_at_chance_is_not_published(tmp_path, tiny):
    data = simulate(15, 0)
    data["label"] = np.random.default_rng(0).permutation(data["label"])
    settings = Settings(steps=8, batch_size=1, rounds=1, round_steps=5, baseline_trees=0)
    with pytest.raises(UsageError, match="cannot be told from chance"):
        train(settings, data, Destination(tmp_path, "own"))
    assert not (tmp_path / "own").exists()


def test_training_data_may_be_on_a_far_clock():
    near = simulate(12, 0)
    far = near | {
        name: near[name] + np.eye(near[name].shape[1])[-1] * 1e10 for name in ("hits", "cluster")
    }
    windows = [
        window_of(samples.from_file(rng, data, 100, Response(), Detector()).validation)
        for data, rng in ((near, np.random.default_rng(0)), (far, np.random.default_rng(0)))
    ]
    assert windows[0] == windows[1]


def test_the_papers_network_has_its_size_and_exports_in_the_form_that_it_trains_in():
    network = new_network(Selector(), "paper")
    assert (len(network.encoder), len(network.decoder)) == (2, 4)
    assert (network.decoder[0].cross.heads, network.decoder[0].cross.head_width) == (4, 80)
    feeds = [torch.rand(feed.shape) for feed in zero_feeds(Selector(), 3, 11, 5).values()]
    feeds[1][1, 6:] = feeds[3][1, 2:] = 0
    with torch.no_grad():
        torch.testing.assert_close(
            network.train()(*feeds), network.eval()(*feeds), rtol=0, atol=1e-4
        )
        assert network(*map(torch.zeros_like, feeds)).isfinite().all()


def test_validation_shares_no_signal_track_with_training():
    rng = np.random.default_rng(0)
    source = samples.simulated(rng, 3, 4, (0, 0), Response(), Detector())

    def clusters(drawn):
        tiles = np.split(drawn["cluster"][:, :3], np.cumsum(drawn["cluster_counts"])[:-1])
        return {cluster.tobytes() for cluster in tiles}

    learnt, held = clusters(source.draw(rng, 50)), clusters(source.validation)
    assert (len(learnt), len(held), len(learnt & held)) == (3, 4, 0)


@pytest.mark.parametrize(
    ("name", "where", "value", "message"),
    [
        ("label", 5, 8, "label row 5 is 8"),
        ("label", 5, -1, "label row 5 is -1"),
        ("label", slice(None), 0, "both pileup hits"),
        ("hits", (5, 0), 2000, "hits row 5 has wire id 2000"),
    ],
)
def test_data_that_cannot_be_learnt_from_is_refused(name, where, value, message):
    data = simulate(12, 0)
    data[name][where] = value
    with pytest.raises((UsageError, InvalidArgumentError), match=message):
        samples.from_file(np.random.default_rng(0), data, 100, Response(), Detector())


@pytest.mark.parametrize(
    "wrong", [{"steps": 0}, {"rounds": -1}, {"round_loss": 0.5}, {"pileup": (90.0, 30.0)}]
)
def test_impossible_settings_are_named(wrong):
    with pytest.raises(UsageError, match=next(iter(wrong))):
        Settings(**wrong)
