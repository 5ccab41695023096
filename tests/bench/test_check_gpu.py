"""``ringserve check-gpu`` in its small form, and the graphs that are meant for capture."""

import json
import shutil

import numpy as np
import onnx
import pytest
import torch
from capture_rules import obstacles
from nearest_model import onnx_graph

from ringserve.batch import BundleError
from ringserve.bench.gpu.cases import FUSED, PLAIN, SHIPPED_WITH_NETWORKS, UNTRAINED, Case
from ringserve.bench.gpu.trial import PAPER, check
from ringserve.cli.main import main
from ringserve.export.gpu import float16
from ringserve.runtime import Pipeline, Placement, load
from ringserve.runtime.engines.ort_device import OrtBackend
from ringserve.runtime.engines.torch_device import rebuild

SMALL = ["check-gpu", "--small", "--device", "cpu", "--seconds", "0", "--bundles"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("untrained")
    assert main([*SMALL, str(folder), "--prepare"]) == 0
    return folder


@pytest.fixture
def offloaded(monkeypatch):
    """Loads a model on the GPU's path, and gives its bundle and the buckets of each graph."""

    def opened(model):
        buckets, real = {}, Pipeline.device_engine
        monkeypatch.setattr(
            Pipeline,
            "device_engine",
            lambda self, file, shapes: real(self, file, buckets.setdefault(file, shapes)),
        )
        bundle = load(model, offload="all").bundle
        assert buckets
        return bundle, buckets

    return opened


def results(report):
    rows = [line.split() for line in report.splitlines()]
    return [(row[0], row[1]) for row in rows if row[1:2] in (["ok"], ["FAILED"])]


def test_both_engines_pass_every_case(models, capsys):
    assert main([*SMALL, str(models)]) == 0
    report = capsys.readouterr().out
    assert results(report) == 2 * [(name, "ok") for name in (PAPER, *UNTRAINED)]
    assert report.count("no GPU and no CUDA graph is involved") == 2
    assert report.count("of the paper's dispatch") == 4


def test_a_wrong_network_fails_the_command(models, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("ringserve.bench.gpu.UNTRAINED", (PLAIN, FUSED))
    for name in (PLAIN, FUSED):
        shutil.copytree(models / name, tmp_path / name)
    file = tmp_path / PLAIN / "1" / "manifest.json"
    manifest = json.loads(file.read_text())
    first, second = manifest["settings"]["torch_twins"].values()
    first["weights"], second["weights"] = second["weights"], first["weights"]
    file.write_text(json.dumps(manifest))
    assert main([*SMALL, str(tmp_path), "--engines", "torch"]) == 1
    report = capsys.readouterr().out
    assert dict(results(report)) == {PLAIN: "FAILED", FUSED: "ok"}
    assert "does not reproduce its reference probabilities" in report


@pytest.mark.parametrize("name", UNTRAINED)
def test_a_replay_that_keeps_its_first_input_is_caught(models, name, monkeypatch):
    case, bind, first = Case.of(models / name, "onnxruntime"), OrtBackend.bind, {}

    def stale_bind(backend, blank):
        replay = bind(backend, blank)

        def stale(feeds):
            # Only the floats, so that the right bin's network still answers.
            floats = {key: x for key, x in feeds.items() if x.dtype.kind == "f"}
            return replay(feeds | first.setdefault(replay, floats))

        return stale

    monkeypatch.setattr(OrtBackend, "bind", stale_bind)
    pipeline = type(case.on_cpu)(case.on_cpu.bundle, Placement(offload="all"))
    outcome = check(case, lambda request: pipeline.run(**request)["probabilities"])
    assert outcome.fault
    assert outcome.replay > pipeline.bundle.manifest.tolerance


def test_fused_and_plain_dispatch_agree(models):
    fused, plain = (Case.of(models / name, "onnxruntime") for name in (FUSED, PLAIN))
    np.testing.assert_allclose(fused.expected, plain.expected, atol=1e-4)
    assert [len(rows) for rows in fused.expected] == [118] * 3


@pytest.mark.parametrize("name", [*UNTRAINED, *SHIPPED_WITH_NETWORKS])
def test_graphs_for_the_gpu_can_be_captured(models, offloaded, name):
    bundle, buckets = offloaded(models / name if name in UNTRAINED else name)
    for file in buckets:
        graphs = [bundle.read(file)]
        if bundle.manifest.precision == "float32" and name in UNTRAINED:
            graphs.append(float16.convert(graphs[0]))
        for graph in graphs:
            assert obstacles(onnx.load_from_string(graph)) == []


@pytest.mark.parametrize("name", UNTRAINED)
def test_torch_networks_can_be_captured(models, offloaded, name):
    """The meta device has no values, so it refuses to read them, or to mix with host tensors."""
    bundle, buckets = offloaded(models / name)
    file, (blank, *_) = next(iter(buckets.items()))
    inputs = [torch.tensor(zeros, device="meta") for zeros in blank.values()]
    assert rebuild(bundle, file).eval().to("meta")(*inputs).is_meta


@pytest.mark.parametrize(
    ("body", "obstacle"),
    [
        ("y = Atan(x)", "Atan cannot be captured"),
        ("k = Cast<to = 9>(x) y = Compress<axis = 0>(x, k)", "Compress cannot be captured"),
        ("k = Cast<to = 7>(x) y = Expand(x, k)", "Expand has a shape that depends on the data"),
        ("n = Shape(x) m = Cast<to = 1>(n) y = Div(x, m)", "Div needs a copy from the host"),
    ],
)
def test_the_capture_rules_find_obstacles(body, obstacle):
    assert obstacles(onnx_graph(f"g (float[1] x) => (float[M] y) {{ {body} }}")) == [obstacle]


@pytest.mark.parametrize("network", ["os.system", "yolo.torch", "nowhere.Net", "..batch.Batch"])
def test_a_manifest_can_name_only_our_networks(models, network):
    bundle = load(models / PLAIN).bundle
    bundle.manifest.settings["torch_twins"]["bin_00.onnx"]["network"] = network
    with pytest.raises(BundleError, match="names the unknown network"):
        rebuild(bundle, "bin_00.onnx")
