"""An author with a stock Transformer and a fourth hit column, who has never seen our code."""

import runpy
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch

from ringserve.cli.main import main
from ringserve.client import Client
from ringserve.detectors.meg2.simulation import simulate
from ringserve.runtime import load

pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")

AUTHOR = '''
import numpy as np
import torch
from torch import nn

class Filter(nn.Module):
    """Lengths in cm, times from the earliest tile, and pileup as the last class."""

    def __init__(self, width):
        super().__init__()
        self.hit_in, self.tile_in = nn.Linear(4, width), nn.Linear(4, width)
        self.transformer = nn.Transformer(width, 2, 1, 1, 2 * width, batch_first=True)
        self.out = nn.Linear(width, 8)
        self.register_buffer("hit_scale", torch.tensor([1000.0, 50.0, 20.0, 1.0]))
        self.register_buffer("tile_scale", torch.tensor([30.0, 30.0, 50.0, 1.0]))

    def forward(self, hits, hit_weights, tiles, tile_weights):
        mixed = self.transformer(
            self.tile_in(tiles / self.tile_scale),
            self.hit_in(hits / self.hit_scale),
            src_key_padding_mask=tile_weights == 0,
            tgt_key_padding_mask=hit_weights == 0,
            memory_key_padding_mask=tile_weights == 0,
        )
        return self.out(mixed)

@torch.no_grad()
def answer(network, hits, tiles):
    start = tiles[:, 3].min()
    hits = torch.tensor((hits - [0, 0, start, 0]) / [1, 10, 1, 1]).float()[None]
    tiles = torch.tensor((tiles - [0, 0, 0, start]) / [10, 10, 10, 1]).float()[None]
    logits = network(hits, torch.ones(hits.shape[:2]), tiles, torch.ones(tiles.shape[:2]))
    return np.roll(logits[0].softmax(-1).numpy(), 1, axis=1)
'''
RIGHT = {"--length-unit": "cm", "--time-origin": "earliest", "--pileup-class": "last"}


def events(answer, count, seed):
    samples = simulate(count, seed)
    charge = np.random.default_rng(seed).gamma(2, size=len(samples["hits"]))
    samples["hits"] = np.column_stack([samples["hits"], charge]).astype(np.float32)
    hits = np.split(samples["hits"], np.cumsum(samples["hit_counts"])[:-1])
    tiles = np.split(samples["cluster"], np.cumsum(samples["cluster_counts"])[:-1])
    return samples | {"probabilities": np.vstack(list(map(answer, hits, tiles)))}


def command(folder, weights, name, options):
    return [
        "export", "meg2", "--weights", str(weights), "--hit-columns", "charge", "--name", name,
        "--expect", f"{folder}/expected.npz", "--output", f"{folder}/models",
        *(word for option in options.items() for word in option),
    ]  # fmt: skip


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("author")


@pytest.fixture(scope="module")
def fresh(folder):
    """Export the author's checkpoint, and return other events with the author's answers."""
    (folder / "net.py").write_text(AUTHOR)
    author = runpy.run_path(f"{folder}/net.py")
    torch.manual_seed(0)
    network = author["Filter"](16).eval()
    state = {f"model.{name}": values for name, values in network.state_dict().items()}
    torch.save({"state_dict": state, "epoch": 3}, folder / "last.ckpt")

    def answer(hits, tiles):
        return author["answer"](network, hits, tiles)

    np.savez(folder / "expected.npz", **events(answer, 3, 1))
    options = RIGHT | {"--network-class": f"{folder}/net.py:Filter(16)"}
    assert main(command(folder, folder / "last.ckpt", "own", options)) == 0
    return events(answer, 4, 2)


@pytest.fixture(scope="module")
def graph(folder, fresh):
    """The same network as an ONNX file with names of its own."""
    model = onnx.load(folder / "models/own/1/transformer.onnx")
    onnx.save(onnx.compose.add_prefix(model, "my_"), folder / "filter.onnx")
    return folder / "filter.onnx"


def request(samples):
    return {name: samples[name] for name in ("hits", "hit_counts", "cluster", "cluster_counts")}


def test_the_author_gets_their_own_answers_from_the_server(folder, fresh, serve):
    server = serve("--models", folder / "models", "--only", "own")
    with Client(server.address) as client:
        reply = client.filter_hits("own", **request(fresh))
    np.testing.assert_allclose(reply.probabilities, fresh["probabilities"], 0, 1e-4)
    model = load(folder / "models/own")
    assert model.signature.inputs[0].columns == ("wire", "z", "t", "charge")
    assert model.runs_on == {"transformer.onnx": "onnxruntime"}
    provenance = model.bundle.manifest.provenance
    assert provenance["expect"]["checked"]
    held_out = provenance["held_out"]
    assert held_out["value"] < 0.5 < 0.9 < held_out["baselines"]["the shipped model"]


@pytest.mark.parametrize(
    ("forgotten", "advice"),
    [
        ("--length-unit", "It would match with --length-unit cm"),
        ("--time-origin", "It would match with --time-origin earliest"),
        ("--pileup-class", "say with --pileup-class"),
    ],
)
def test_one_wrong_convention_is_refused_and_named(folder, graph, capsys, forgotten, advice):
    options = {option: value for option, value in RIGHT.items() if option != forgotten}
    assert main(command(folder, graph, "wrong", options)) != 0
    assert advice in capsys.readouterr().err
    assert not list((folder / "models").glob("wrong/*/manifest.json"))


def test_an_onnx_filter_needs_no_torch_and_validation_takes_branches_and_units(
    folder, fresh, graph
):
    for name, samples in {"theirs": np.load(folder / "expected.npz"), "labelled": fresh}.items():
        renamed = {"turn" if key == "label" else key: rows for key, rows in samples.items()}
        np.savez(folder / f"{name}.npz", **renamed | {"hits": samples["hits"] / [1, 10, 1, 1]})
    options = RIGHT | {
        "--validation": f"{folder}/labelled.npz", "--branch": "label=turn", "--unit": "hits_z=cm",
    }  # fmt: skip
    words = [w.replace("expected", "theirs") for w in command(folder, graph, "plain", options)]
    program = (
        "import sys; sys.modules['torch'] = None\n"
        "from ringserve.cli.main import main; sys.exit(main(sys.argv[1:]))"
    )
    subprocess.run([sys.executable, "-c", program, *words], check=True)
    outputs = load(folder / "models/plain").run(**request(fresh))
    np.testing.assert_allclose(outputs["probabilities"], fresh["probabilities"], 0, 1e-4)
    assert outputs["mask"][fresh["label"] > 0].mean() == pytest.approx(0.98, abs=0.01)
