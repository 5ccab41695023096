import numpy as np
import onnx
import pytest
import torch

from ringserve.analysis.merit import rejection_at_efficiency, signal_score
from ringserve.batch import InvalidArgumentError, UsageError
from ringserve.cli.main import main
from ringserve.detectors.meg2.geometry import Detector
from ringserve.detectors.meg2.padding import blank_feeds
from ringserve.detectors.meg2.selector import Selector
from ringserve.detectors.meg2.simulation import Response, simulate
from ringserve.detectors.meg2.transformer.compiled import CompiledNetwork
from ringserve.detectors.meg2.transformer.export.bundle import new_network
from ringserve.detectors.meg2.transformer.train import samples
from ringserve.detectors.meg2.transformer.train.command import Settings
from ringserve.networks.meg2 import SIZES
from ringserve.runtime import load


def test_training_on_a_file_gives_a_filter_that_every_engine_serves(tmp_path, capsys):
    np.savez(tmp_path / "samples.npz", **simulate(200, 0))
    command = f"""train meg2 --data {tmp_path}/samples.npz --output {tmp_path}/models --rounds 2
        --round-steps 60 --steps 24 --batch-size 4 --baseline-trees 10 --safetensors"""
    assert main(command.split()) == 0
    assert "on 40 held-out samples" in capsys.readouterr().out

    model, fresh = load(tmp_path / "models"), simulate(30, 1)
    assert len(model.selector.stage.cuts) == 2
    assert isinstance(model.network, CompiledNetwork)
    assert 0.5 < model.bundle.manifest.provenance["baseline_rejection"] < 0.95
    is_signal = fresh.pop("label") > 0
    outputs = model.run(**fresh)
    assert rejection_at_efficiency(signal_score(outputs["probabilities"]), is_signal) > 0.7
    assert outputs["mask"][is_signal].mean() == pytest.approx(0.98, abs=0.03)
    in_torch = load(tmp_path / "models", engine="torch").run(**fresh)
    np.testing.assert_allclose(in_torch["probabilities"], outputs["probabilities"], 0, 1e-4)
    graph = onnx.load(model.bundle.path / "transformer.onnx").graph
    assert not {node.op_type for node in graph.node} & {"Shape", "Reshape", "NonZero", "If"}


def test_the_papers_network_has_its_size_and_exports_in_the_form_that_it_trains_in():
    torch.manual_seed(0)
    network = new_network(Selector(), SIZES["paper"])
    assert (len(network.encoder), len(network.decoder)) == (2, 4)
    assert (network.decoder[0].cross.heads, network.decoder[0].cross.head_width) == (4, 80)
    feeds = [torch.rand(blank.shape) for blank in blank_feeds(Selector(), 3, 11, 5).values()]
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
        samples.from_file(np.random.default_rng(0), data, 100, Detector())


@pytest.mark.parametrize(
    "wrong", [{"steps": 0}, {"rounds": -1}, {"round_loss": 0.5}, {"pileup": (90.0, 30.0)}]
)
def test_impossible_settings_are_named(wrong):
    with pytest.raises(UsageError, match=next(iter(wrong))):
        Settings(**wrong)
