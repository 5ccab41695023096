"""--float16 and --safetensors, and the GPU options of every trainer."""

from importlib import import_module

import numpy as np
import onnx
import pytest
from nearest_model import labelled, nearest_graph, write_nearest

from ringserve.batch import BundleError, UsageError
from ringserve.cli.main import main
from ringserve.export.gpu import float16
from ringserve.runtime import load
from ringserve.runtime.bundle import versions
from ringserve.runtime.registry import families

OFFLOADING = ("rich1_yolo", "pfrich", "meg2")


def test_float16_is_accepted_where_it_keeps_the_figures(tmp_path):
    exact, half = (load(write_nearest(tmp_path, float16=wanted)) for wanted in (False, True))
    manifest = half.bundle.manifest
    assert manifest.precision == "float16"
    figures = manifest.provenance["float16_figures"]
    assert figures["float16"] == figures["float32"]
    assert figures["float16"]["K efficiency at 1% pi"] == 1
    graph = onnx.load_from_string(half.bundle.read("nearest.onnx")).graph
    assert {tensor.data_type for tensor in graph.initializer} == {onnx.TensorProto.FLOAT16}
    events = labelled(50, seed=2)
    found, expected = (
        each.run(hits=events["hits"], tracks=events["tracks"])["probabilities"]
        for each in (half, exact)
    )
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, atol=3e-3)


@pytest.mark.parametrize(
    ("origin", "cause"), [(5000, "accuracy would fall from 100.00% to"), (1e5, "overflow")]
)
def test_float16_is_refused_where_it_would_round_or_overflow(tmp_path, origin, cause):
    with pytest.raises(UsageError, match=f"--float16 is refused: .*{cause}"):
        write_nearest(tmp_path, origin=origin, float16=True)
    assert not versions(tmp_path / "nearest")


def test_a_conversion_that_changes_the_answers_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(float16, "convert", lambda graph: nearest_graph(origin=1))
    with pytest.raises(UsageError, match="it changes the reference probabilities"):
        write_nearest(tmp_path, float16=True)


def test_the_torch_engine_says_what_it_lacks(tmp_path):
    with pytest.raises(UsageError, match="rebuilds only ringserve's own networks"):
        write_nearest(tmp_path, safetensors=True)
    with pytest.raises(BundleError, match="train or export it with --safetensors"):
        load(write_nearest(tmp_path), engine="torch")


def test_int8_goes_with_neither_option(tmp_path):
    with pytest.raises(UsageError, match="cannot be combined with int8"):
        write_nearest(tmp_path, precision="int8", float16=True)


@pytest.mark.parametrize("model", OFFLOADING)
@pytest.mark.parametrize("command", ["train", "export"])
def test_the_commands_offer_both_options(command, model, capsys):
    with pytest.raises(SystemExit):
        main([command, model, "--help"])
    assert {"--float16,", "--safetensors,"} <= set(capsys.readouterr().out.split())


@pytest.mark.parametrize("model", families(lambda family: family.train))
def test_training_on_a_missing_gpu_stops_before_any_work(model, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(import_module("torch").cuda, "is_available", lambda: False)
    preset = ["--preset", "paper"] if model in OFFLOADING else []
    assert main(["train", model, "--device", "cuda", *preset, "--output", str(tmp_path)]) == 1
    assert "finds no GPU" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
