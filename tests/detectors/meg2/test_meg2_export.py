import runpy
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from ringserve.batch import InvalidArgumentError, UsageError
from ringserve.cli.main import main
from ringserve.detectors.meg2.first_stage import FirstStage
from ringserve.detectors.meg2.simulation import simulate
from ringserve.detectors.meg2.transformer.export.bundle import Draft
from ringserve.detectors.meg2.transformer.export.command import Settings, export
from ringserve.detectors.meg2.transformer.network import network_cost
from ringserve.detectors.meg2.transformer.stored import NETWORK
from ringserve.export.expected import Expect
from ringserve.export.writer import Destination
from ringserve.runtime import load

NO_PROOF = Expect(no_expect=True)
# As many columns as the first stage adds, so that the shipped graph runs without it.
FURTHER = tuple(f"own{number}" for number in range(21))
NETWORKS = """
import torch

class Raw(torch.nn.Module):
    def __init__(self, hit_features=3, tile_features=4):
        super().__init__()
        self.hits, self.tiles = torch.nn.Linear(hit_features, 8), torch.nn.Linear(tile_features, 8)
        self.attention = torch.nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, hits, hit_weights, tiles, tile_weights):
        hits, tiles = self.hits(hits / 500), self.tiles(tiles / 500)
        return hits + self.attention(hits, tiles, tiles, tile_weights == 0)[0]

class Unmasked(Raw):
    def forward(self, hits, hit_weights, tiles, tile_weights):
        return super().forward(hits, hit_weights, tiles, torch.ones_like(tile_weights))

class Ordered(Raw):
    def forward(self, *feeds):
        return super().forward(*feeds).cumsum(1)

class Binary(Raw):
    def forward(self, *feeds):
        return super().forward(*feeds)[..., :2]

class Softmax(Raw):
    def forward(self, *feeds):
        return super().forward(*feeds).softmax(-1)

class OnFeatures(torch.nn.Linear):
    def __init__(self):
        super().__init__(57, 8)

    def forward(self, hits, hit_weights, tiles, tile_weights):
        return super().forward(hits)
"""


def saved(folder, name):
    (folder / "net.py").write_text(NETWORKS)
    torch.manual_seed(0)
    network = runpy.run_path(f"{folder}/net.py")[name]().eval()
    torch.save(network.state_dict(), folder / "net.pt")
    return network


def test_a_users_network_on_raw_columns_serves_any_number_of_hits(tmp_path):
    network, validation = saved(tmp_path, "Raw"), simulate(20, 0)
    np.savez(tmp_path / "validation.npz", **validation)
    command = f"""export meg2 --weights {tmp_path}/net.pt --network-class {tmp_path}/net.py:Raw
        --validation {tmp_path}/validation.npz --no-expect --output {tmp_path}/models"""
    assert main(command.split()) == 0

    model, is_signal = load(tmp_path / "models"), validation.pop("label") > 0
    assert model.run(**validation)["mask"][is_signal].mean() == pytest.approx(0.98, abs=0.002)
    cluster = validation["cluster"][:3] * np.float32([1, 1, 1, 0])
    timely = validation["hits"][abs(validation["hits"][:, 2] - 100) < 100]
    for hits in (timely[:0], timely[:1], timely[:1234]):
        feeds = (hits, np.ones(len(hits)), cluster, np.ones(3))
        with torch.no_grad():
            expected = network(*(torch.tensor(feed)[None] for feed in feeds))[0].softmax(-1)
        found = model.run(hits=hits, cluster=cluster)["probabilities"]
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)


def test_a_users_network_can_follow_our_features_and_first_stage(tmp_path):
    network = saved(tmp_path, "OnFeatures")
    settings = Settings(
        tmp_path / "net.pt", f"{tmp_path}/net.py:OnFeatures", features_from="meg2",
        validation_samples=5, expect=NO_PROOF,
    )  # fmt: skip
    model, sample = load(export(settings, Destination(tmp_path, "own"))), simulate(1, 1)
    del sample["label"]
    chosen, found = load("meg2").features(**sample), model.run(**sample)["probabilities"]
    with torch.no_grad():
        expected = network(torch.tensor(chosen.features), None, None, None).softmax(-1).numpy()
    whole = chosen.weights == 1
    np.testing.assert_allclose(found[chosen.rows[whole]], expected[whole], rtol=0, atol=1e-5)
    dropped = np.setdiff1d(np.arange(len(found)), chosen.rows)
    assert len(dropped) > len(chosen.rows)
    np.testing.assert_allclose(found[dropped, 0], 1 / (1 + np.exp(chosen.log_odds[dropped])), 1e-5)


def test_a_dear_network_refuses_samples_that_would_take_it_seconds():
    model, samples = load("meg2"), simulate(2, 0)
    graph = onnx.load_from_string(model.bundle.read(NETWORK))
    graph.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(2_000_000, "f"), "more"))
    with Draft(graph.SerializeToString(), None, model.selector, samples).rehearse() as staged:
        assert staged.settings.max_hits == 8192
    every_hit = replace(model.selector, stage=FirstStage.absent(), further_columns=FURTHER)
    samples["hits"] = np.pad(samples["hits"], ((0, 0), (0, len(FURTHER))))
    with Draft(graph.SerializeToString(), None, every_hit, samples).rehearse() as dear:
        limit = dear.settings.max_hits
        assert network_cost(dear.settings.parameters, limit) == pytest.approx(1e6, rel=0.01)
        with pytest.raises(InvalidArgumentError, match=f"the limit is {limit:,}"):
            dear.run(hits=np.zeros((limit + 1, 24)), cluster=np.ones((1, 4)))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("Unmasked", {}, "padding changes"),
        ("Ordered", {}, "the order of the hits"),
        ("Softmax", {}, "give --returns probabilities"),
        ("Raw", {"hit_columns": ("charge",)}, "lacks your --hit-columns"),
        ("Raw", {"hit_columns": ("z",)}, "only the columns after"),
        ("Binary", {}, r"into logits \[S, H, 8\]"),
        ("OnFeatures", {}, r"must turn hits \[S, H, 3\]"),
        ("OnFeatures", {"features_from": "meg2", "first_stage": False}, r"hits \[S, H, 36\]"),
        ("Raw", {"features_from": "pfrich"}, "needs a meg2 bundle"),
        ("Raw", {"network_class": None}, "does not fit HitFilter"),
    ],
)
def test_a_network_that_would_be_served_wrongly_is_refused(tmp_path, name, options, message):
    saved(tmp_path, name)
    options = {"network_class": f"{tmp_path}/net.py:{name}", "validation_samples": 2} | options
    options["expect"] = NO_PROOF
    with pytest.raises(UsageError, match=message):
        export(Settings(tmp_path / "net.pt", **options), Destination(tmp_path / "models", "own"))
    assert not (tmp_path / "models").exists()
