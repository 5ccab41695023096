import json
import os
import subprocess
import sys
from dataclasses import replace
from importlib import import_module

import numpy as np
import onnx
import pytest
import torch
from yolo_files import STAND_IN, as_ultralytics, save_linear, settled_yolo

from ringserve.batch import UsageError, read_only
from ringserve.cli.main import main
from ringserve.client import Client
from ringserve.detectors.rich1.geometry import Detector
from ringserve.detectors.rich1.simulation import simulate
from ringserve.detectors.rich1.yolo.bins import UNGROUPED
from ringserve.detectors.rich1.yolo.export import int8
from ringserve.detectors.rich1.yolo.export.bundle import networks_of, write_model
from ringserve.detectors.rich1.yolo.export.graphs import plain_graph
from ringserve.detectors.rich1.yolo.export.packaging import Packaging
from ringserve.detectors.rich1.yolo.export.weights import Weights
from ringserve.detectors.rich1.yolo.images import Imager
from ringserve.detectors.rich1.yolo.recipe import Recipe
from ringserve.export.writer import Destination
from ringserve.runtime import load

EVENT = simulate(1, seed=5)
HITS, TRACKS = EVENT["hits"], EVENT["tracks"][:22]
TRACKS[:, 2] = np.resize([5, 30], len(TRACKS))
IMAGER = Imager(Detector(), Recipe(32))
IMAGES = IMAGER.draw(IMAGER.blank(22), read_only(HITS), np.tile([0, len(HITS)], (22, 1)), TRACKS)
LINEAR = np.random.default_rng(0).normal(size=(3, 32, 32, 5))
LINEAR_ANSWER = torch.tensor(np.einsum("nij,cijk->nk", IMAGES[:, 0], LINEAR)).softmax(1).numpy()
AS_TEXT = ["11", "13", "211", "2212", "321"]
IN_OUR_ORDER = [0, 1, 2, 4, 3]
FIVE = 'classes = ["e", "mu", "pi", "K", "p"]'


def one_bin(low, high, model="linear.onnx", more=""):
    return f"[[bin]]\nlow = {low}\nhigh = {high}\nmodel = '{model}'\n{more}\n"


def export(folder, text, *options, image="[image]\nsize = 32\n", encoding="utf-8"):
    (folder / "bins.toml").write_bytes((image + text).encode(encoding))
    places = ["--bins", str(folder / "bins.toml"), "--output", str(folder / "models")]
    return main(["export", "rich1_yolo", *places, "--no-expect", *options])


def answer(folder):
    return load(folder / "models").run(hits=HITS, tracks=TRACKS)["probabilities"]


def torch_answer(network, channels):
    return network(torch.tensor(IMAGES).repeat(1, channels, 1, 1)).softmax(1).numpy(force=True)


@pytest.fixture
def folder(tmp_path):
    save_linear(tmp_path / "linear.onnx", LINEAR, names=str(dict(enumerate(AS_TEXT))))
    save_linear(tmp_path / "nameless.onnx", LINEAR)
    return tmp_path


@pytest.fixture
def ultralytics(tmp_path, monkeypatch):
    (tmp_path / "site/ultralytics/nn").mkdir(parents=True)
    (tmp_path / "site/ultralytics/__init__.py").touch()
    (tmp_path / "site/ultralytics/nn/tasks.py").write_text(STAND_IN)
    monkeypatch.syspath_prepend(tmp_path / "site")
    yield import_module("ultralytics.nn.tasks")
    for name in ("ultralytics", "ultralytics.nn", "ultralytics.nn.tasks"):
        sys.modules.pop(name)


def test_yolos_in_all_three_formats_are_fused_and_keep_their_own_answers(folder, ultralytics):
    colour, ours = settled_yolo(5, 3, IMAGES), settled_yolo(3, 1, IMAGES)
    model = as_ultralytics(colour, ultralytics.ClassificationModel(), AS_TEXT)
    torch.save({"model": model, "train_args": {"imgsz": 32, "project": folder}}, folder / "a.pt")
    torch.save({"network": ours.state_dict()}, folder / "ours.pt")
    graph = plain_graph(Weights.of(colour), 32)
    graph.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    onnx.helper.set_model_props(graph, {"names": str(model.names)})
    onnx.save(graph, folder / "a.onnx")
    grouped = one_bin(20, 100, "ours.pt", 'classes = ["kaon", ["e", "mu", 211], "p"]')
    for file in ("a.pt", "a.onnx"):
        assert export(folder, grouped + one_bin(2, 20, file, FIVE)) == 0
        assert load(folder / "models").contents.fused == "narrow"
        found, high = answer(folder), torch_answer(ours, 1)[1::2]
        np.testing.assert_allclose(
            found[::2], torch_answer(colour, 3)[::2, IN_OUR_ORDER], atol=1e-4
        )
        np.testing.assert_allclose(
            found[1::2], high[:, [1, 1, 1, 0, 2]] / [3, 3, 3, 1, 1], atol=1e-4
        )


def test_a_graph_with_yolos_weights_and_other_arithmetic_is_served_as_it_is(folder):
    graph = plain_graph(Weights.random("narrow", 5, seed=0), 32)
    next(node for node in graph.graph.node if node.op_type == "Sigmoid").op_type = "Tanh"
    onnx.save(graph, folder / "tanh.onnx")
    assert export(folder, one_bin(2, 100, "tanh.onnx", FIVE)) == 0
    assert load(folder / "models").contents.fused is None


@pytest.mark.parametrize("batch", ["batch", 1, 4, 16])
@pytest.mark.parametrize("softmax", [True, False])
def test_any_architecture_and_batch_size_works_with_one_softmax(folder, batch, softmax):
    save_linear(folder / "own.onnx", LINEAR, batch, softmax)
    assert export(folder, one_bin(2, 20) + one_bin(20, 100, "own.onnx", FIVE)) == 0
    found = answer(folder)
    np.testing.assert_allclose(found[::2], LINEAR_ANSWER[::2, IN_OUR_ORDER], atol=1e-5)
    np.testing.assert_allclose(found[1::2], LINEAR_ANSWER[1::2], atol=1e-5)


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        (["K_ring", "p_ring", "pi"], '{ p_ring = "p", K_ring = "kaon" }'),
        (["0", "1", "2"], '["K", "p", "pi"]'),
        (["0", "1", "2"], '{ 2 = "pi", 0 = "K", 1 = "p" }'),
    ],
)
def test_names_that_are_not_species_are_translated(folder, names, classes):
    save_linear(folder / "own.onnx", LINEAR[..., :3], names=str(dict(enumerate(names))))
    assert export(folder, one_bin(2, 100, "own.onnx", f"classes = {classes}")) == 0
    own = LINEAR_ANSWER[:, :3] / LINEAR_ANSWER[:, :3].sum(axis=1, keepdims=True)
    np.testing.assert_allclose(answer(folder)[:, [3, 4, 2]], own, atol=1e-5)


def test_onnx_files_are_exported_without_torch(folder):
    onnx.save(plain_graph(Weights.random("narrow", 5, seed=0), 32), folder / "own.onnx")
    (folder / "bins.toml").write_text("[image]\nsize = 32\n" + one_bin(2, 100, "own.onnx", FIVE))
    code = "import sys; sys.modules['torch'] = None; from ringserve.cli.main import main"
    options = ["export", "rich1_yolo", "--bins", "bins.toml", "--no-expect", "--output", "models"]
    subprocess.run(
        [sys.executable, "-c", f"{code}; sys.exit(main({options}))"], cwd=folder, check=True
    )
    manifest = load(folder / "models").bundle.manifest
    assert (manifest.format, manifest.provenance["expect"]) == (1, {"checked": False})


def test_a_file_saved_on_windows_gives_the_same_bundle(folder):
    text = one_bin('"2"', 100, r".\linear.onnx").replace("\n", "\r\n")
    assert export(folder, text, encoding="utf-8-sig") == 0
    np.testing.assert_allclose(answer(folder), LINEAR_ANSWER[:, IN_OUR_ORDER], atol=1e-5)


def test_detector_constants_come_from_the_file_and_then_the_options(folder):
    text = one_bin(2, 150) + "[detector]\nrefractive_index = 1.0005\nmax_radius = 120\n"
    assert export(folder, text, "--max-radius", "130") == 0
    model = load(folder / "models")
    assert model.bundle.detector(Detector) == Detector(refractive_index=1.0005, max_radius=130)
    assert model.run(hits=HITS, tracks=[[0, 0, 140], [0, 0, 151]])["status"].tolist() == [0, 2]
    assert str(folder) not in json.dumps(model.bundle.manifest.provenance)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (one_bin(2, 10) + one_bin(12, 20), "gap from 10.0 to 12.0 GeV"),
        (one_bin(2, 10) + one_bin(9, 20), "2-10 and 9-20 GeV overlap"),
        (one_bin(10, 2), "10-2 GeV needs 0 < low < high"),
        (one_bin(2, "inf"), "both finite"),
        ("", "missing required field `bin`"),
        ("pixel = 'binary'\n" + one_bin(2, 9), "unknown key 'pixel' in [image]"),
        ("rows = 'all'\n" + one_bin(2, 9), "rows in [image] is 'all'; use one of fixed, band"),
        ("[[bin]]\nlow = 2,5", "line 4"),
        (one_bin(2, 9, "lost.onnx"), "lost.onnx: there is no such file"),
        ('[[bin]]\nlow = 2\nhigh = 9\nmodel = "runs\\best.pt"', "write / in place of a backslash"),
        (one_bin(2, 9, "bins.toml"), "must be an .onnx or a .pt"),
        (one_bin(2, 9, "text.onnx"), "not a whole ONNX file"),
        (one_bin(2, 9, "text.pt"), "torch cannot read it"),
        (one_bin(2, 9, "large.onnx"), "input size is 64 pixels, and [image] has size = 32"),
        (one_bin(2, 9, "nameless.onnx"), "does not name its classes"),
        (one_bin(2, 9, more=FIVE.replace('"p"', '"deuteron"')), "unknown class 'deuteron'"),
        (one_bin(2, 9, more='classes = ["pi", "K+p"]'), "2 classes, and the model has 5 outputs"),
        (one_bin(2, 9, more=FIVE.replace('"p"', '"K+p"')), "K is in more than one class"),
        (one_bin(2, 9, "partly.onnx"), "unknown class 'light'"),
        (one_bin(2, 9, "partly.onnx", 'classes = ["K", "pi"]'), "classes are '321', 'light'"),
        (one_bin(2, 9, "partly.onnx", 'classes = {lite = "pi"}'), "`classes` has 'lite'"),
        (one_bin(2, 9, "two.onnx", 'classes = ["pi", "p"]'), "other species than the model"),
        ("phi_degrees = [-3.14, 3.14]\n" + one_bin(2, 9), "a range in degrees"),
    ],
)
def test_a_faulty_description_is_refused_by_name(folder, capsys, text, message):
    save_linear(folder / "large.onnx", np.ones((3, 64, 64, 5)))
    save_linear(folder / "partly.onnx", LINEAR[..., :2], names="{0: '321', 1: 'light'}")
    save_linear(folder / "two.onnx", LINEAR[..., :2], names="{0: 'K', 1: 'pi'}")
    for name in ("text.onnx", "text.pt"):
        (folder / name).write_text("version https://git-lfs.github.com/spec/v1")
    assert export(folder, text) == 1
    assert message in capsys.readouterr().err
    assert not (folder / "models").exists()


def test_bins_that_differ_cannot_be_forced_into_one_graph(folder, capsys):
    assert export(folder, one_bin(2, 9), "--dispatch", "fused") == 1
    assert "cannot be fused" in capsys.readouterr().err


def test_an_ultralytics_checkpoint_needs_ultralytics_and_the_size_it_was_trained_at(
    folder, ultralytics, monkeypatch, capsys
):
    model = as_ultralytics(settled_yolo(5, 3, IMAGES), ultralytics.ClassificationModel(), AS_TEXT)
    torch.save({"ema": model, "model": None, "train_args": {"imgsz": 64}}, folder / "a.pt")
    assert export(folder, one_bin(2, 9, "a.pt")) == 1
    assert "input size is 64 pixels" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "ultralytics", None)
    assert export(folder, one_bin(2, 9, "a.pt")) == 1
    assert "needs the ultralytics package" in capsys.readouterr().err


@pytest.mark.parametrize("how", ["mkdir", "save"])
def test_a_checkpoint_runs_no_code_of_its_own(folder, how):
    class Maker:
        def __reduce__(self):
            made = str(folder / "made")
            return (os.mkdir, (made,)) if how == "mkdir" else (np.save, (made, 1))

    torch.save({"model": Maker()}, folder / "a.pt")
    assert export(folder, one_bin(2, 9, "a.pt")) == 1
    assert not list(folder.glob("made*"))


def test_a_graph_with_a_fixed_batch_size_can_be_quantised(folder):
    graph = plain_graph(networks_of(load("rich1_yolo").bundle)[27], 32)
    graph.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 3
    for node in graph.graph.node:
        node.input[:] = [name.replace("model.", "") for name in node.input]
    for tensor in graph.graph.initializer:
        tensor.name = tensor.name.replace("model.", "")
    onnx.save(graph, folder / "own.onnx")
    text = "rows = 'band'\n" + one_bin(25.41, 30.49, "own.onnx", FIVE)
    assert export(folder, text, "--int8", "--check-events", "120") == 0
    model = load(folder / "models")
    assert (model.bundle.manifest.precision, model.contents.fixed_batches) == ("int8", (3,))
    assert model.bundle.manifest.provenance["kaon_efficiency"]["int8"] > 0.98


def test_int8_is_judged_on_efficiency_and_named_in_the_reply(tmp_path, monkeypatch, serve):
    shipped = load("rich1_yolo")
    bins = [replace(each, classes=UNGROUPED) for each in shipped.contents.bins[27:29]]
    model = networks_of(shipped.bundle)[27:29], bins, shipped.contents.image
    packaging = Packaging(int8=True, check_events=100)
    with pytest.raises(UsageError, match="raise --check-events"):
        write_model(*model, Destination(tmp_path, "few"), replace(packaging, check_events=1))
    write_model(*model, Destination(tmp_path, "small"), packaging)
    request = {"hits": HITS, "tracks": TRACKS * [1, 1, 0] + [0, 0, 28]}
    with Client(serve("--models", tmp_path, "--only", "small").address) as client:
        reply = client.identify("small", **request)
    assert reply.model.precision == "int8"
    assert 0 < np.abs(reply.probabilities - shipped.run(**request)["probabilities"]).mean() < 0.05

    quantise = int8.quantise
    monkeypatch.setattr(int8, "quantise", lambda g, images, n: quantise(g, images * 1000, n))
    with pytest.raises(UsageError, match="the kaon efficiency would fall"):
        write_model(*model, Destination(tmp_path, "too-coarse"), packaging)
