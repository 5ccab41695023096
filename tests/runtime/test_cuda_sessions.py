"""What ONNX Runtime is asked to do on a GPU, seen by a stand-in that computes on the CPU."""

import ctypes
import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from nearest_model import labelled, nearest_graph, write_nearest

from ringserve.batch import UsageError
from ringserve.cli.main import main
from ringserve.runtime import Bundle, Placement, load
from ringserve.runtime.engines import find_device, ort_device
from ringserve.runtime.engines.ort import CpuEngine, ort
from ringserve.runtime.engines.ort_device import CUDA, OrtBackend
from ringserve.runtime.loading import locate, open_pipeline

without_cuda = pytest.mark.skipif(CUDA in ort.get_available_providers(), reason="CUDA is installed")


@pytest.fixture
def gpus(monkeypatch):
    """Two GPUs. As on real ones, a graph id replays the buffers of its first run on that thread."""
    state = SimpleNamespace(sessions=[], count=2)
    new_buffer = ort.OrtValue.ortvalue_from_shape_and_type

    class Session(ort.InferenceSession):
        def __init__(self, graph, options, providers, enable_fallback):
            assert not enable_fallback
            super().__init__(graph, options, providers=[ort_device.CPU])
            self.graph, self.graphs = graph, {}
            self.cuda = dict(each for each in providers if isinstance(each, tuple)).get(CUDA)
            if self.cuda:
                state.sessions.append(self)

        def get_providers(self):
            return [CUDA, ort_device.CPU]

        def run(self, outputs, feeds, options=None):
            captures = self.cuda and "enable_cuda_graph" in self.cuda
            assert not captures or options.get_run_config_entry("gpu_graph_id") == "-1"
            return super().run(outputs, feeds)

        def run_with_iobinding(self, binding, options):
            key = threading.current_thread().name, options.get_run_config_entry("gpu_graph_id")
            super().run_with_iobinding(self.graphs.setdefault(key, binding))

    driver = SimpleNamespace(
        cuInit=lambda flags: 0, cuDeviceGetCount=lambda count: setattr(count, "value", state.count)
    )
    foreign = vars(ctypes) | {"CDLL": lambda name: driver, "byref": lambda value: value}
    monkeypatch.setattr(ort_device, "ctypes", SimpleNamespace(**foreign))
    monkeypatch.setattr(ort, "InferenceSession", Session)
    monkeypatch.setattr(ort, "get_available_providers", lambda: [CUDA])
    monkeypatch.setattr(ort, "preload_dlls", lambda: None)
    monkeypatch.setattr(
        ort.OrtValue, "ortvalue_from_shape_and_type", lambda *how: new_buffer(*how[:2])
    )
    find_device.cache_clear()
    yield state
    find_device.cache_clear()


def python(code, **environment):
    command, variables = [sys.executable, "-c", code], os.environ | environment
    return subprocess.run(command, env=variables, capture_output=True, text=True)


def test_each_shape_is_captured_at_load_and_replayed_with_new_inputs(gpus, tmp_path):
    bundle = write_nearest(tmp_path)
    on_cpu, on_gpu = load(bundle), load(bundle, device="cuda")
    captured = dict(gpus.sessions[-1].graphs)
    assert list(captured) == [("device", "1"), ("device", "2"), ("device", "3")]
    for seed, rows in enumerate([3, 3, 300, 9, 3, 300]):
        request = {"hits": [], "tracks": labelled(rows, seed=seed)["tracks"]}
        found, expected = (each.run(**request)["probabilities"] for each in (on_gpu, on_cpu))
        np.testing.assert_allclose(found, expected, atol=1e-6)
    assert gpus.sessions[-1].graphs == captured


@pytest.mark.parametrize("float16", [False, True])
def test_tf32_is_only_for_a_bundle_that_was_checked_at_its_precision(gpus, tmp_path, float16):
    load(write_nearest(tmp_path, float16=float16), device="cuda")
    assert gpus.sessions[-1].cuda == {
        "device_id": "0",
        "enable_cuda_graph": "1",
        "cudnn_conv_algo_search": "HEURISTIC",
        "use_tf32": str(int(float16)),
    }


def test_workers_take_the_gpus_in_turn(gpus, tmp_path):
    bundle = Bundle.open(write_nearest(tmp_path))
    for worker, gpu in enumerate("010"):
        assert open_pipeline(bundle, Placement("cuda", worker=worker)).device == f"cuda:{gpu}"
        assert gpus.sessions[-1].cuda["device_id"] == gpu


@pytest.mark.parametrize(
    ("cost", "precision", "offload", "device"),
    [
        (50, "float32", "costly", "cpu"),
        (50, "float32", "all", "cuda:0"),
        (5000, "float32", "costly", "cuda:0"),
        (5000, "int8", "all", "cpu"),
    ],
)
def test_placement_follows_cost(gpus, tmp_path, cost, precision, offload, device):
    bundle = write_nearest(tmp_path, cost, precision=precision)
    assert load(bundle, device="cuda", offload=offload).device == device


def test_quick_models_and_trees_stay_on_the_cpu(gpus):
    for model in ("rich1", "rich1_likelihood", "pfrich"):
        assert load(model, device="cuda").device == "cpu"
    assert load("pfrich", device="cuda", offload="all").device == "cuda:0"
    encoder = (locate("pfrich") / "encoder.onnx").read_bytes()
    assert gpus.sessions[-1].graph == encoder
    assert not any(b"TreeEnsemble" in session.graph for session in gpus.sessions)


def test_a_driver_without_a_gpu_is_named(gpus):
    gpus.count = 0
    with pytest.raises(UsageError, match=r"driver offers no GPU.*gpu extra"):
        load("rich1", device="cuda")


def test_a_library_that_does_not_load_is_named(gpus, monkeypatch):
    monkeypatch.setattr(ort, "preload_dlls", lambda: print("Failed to load libcublas.so.13"))
    monkeypatch.setattr(ort.InferenceSession, "get_providers", lambda self: [ort_device.CPU])
    with pytest.raises(UsageError, match=r"on cuda:0: Failed to load libcublas\.so\.13.*gpu extra"):
        load("rich1", device="cuda")


@without_cuda
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_the_cpu_never_stands_in_for_cuda_silently():
    with pytest.raises(RuntimeError, match="CUDAExecutionProvider did not load"):
        OrtBackend(nearest_graph(), "cuda:0", 1)


@without_cuda
def test_cuda_with_the_cpu_build_is_an_error_even_for_a_quick_model(serve, capsys):
    cause = "the installed ONNX Runtime is the CPU-only build.*gpu extra"
    with pytest.raises(ConnectionError, match=cause):
        serve("--only", "rich1", "--device", "cuda")
    assert main(["check-gpu", "--engines", "onnxruntime"]) == 1
    assert "CPU-only build" in capsys.readouterr().err


def test_both_builds_at_once_are_an_error(tmp_path):
    for name in ("onnxruntime", "onnxruntime_gpu"):
        (tmp_path / f"{name}-1.32.0.dist-info").mkdir()
    result = python("import ringserve.runtime.engines.ort", PYTHONPATH=str(tmp_path))
    assert "both installed and overwrite each other" in result.stderr


@pytest.mark.parametrize("module", ["runtime.engines.ort_device", "export.gpu.float16"])
def test_telemetry_is_off_before_the_library_is_imported(module):
    spy = f"""
import os, sys
def spy(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        print(os.environ["ORT_DISABLE_TELEMETRY"], flush=True)
        os._exit(0)
sys.addaudithook(spy)
import ringserve.{module}, onnxruntime
"""
    assert python(spy, ORT_DISABLE_TELEMETRY="0").stdout == "1\n"


@pytest.mark.parametrize("threads", [1, 3])
def test_sessions_have_the_threads_asked_for_and_do_not_spin(threads):
    options = CpuEngine(nearest_graph(), threads).session.get_session_options()
    assert (options.intra_op_num_threads, options.inter_op_num_threads) == (threads, 1)
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"


def test_a_plain_model_goes_to_the_gpu_with_no_capture_and_in_full_precision(gpus, tmp_path):
    (tmp_path / "plain/1").mkdir(parents=True)
    (tmp_path / "plain/1/model.onnx").write_bytes(nearest_graph())
    pipeline = load(tmp_path / "plain", device="cuda", offload="all")
    assert pipeline.device == "cuda:0"
    assert pipeline.run(x=[[3.0], [1.0]])["p"].argmax(axis=1).tolist() == [3, 1]
    assert "enable_cuda_graph" not in gpus.sessions[-1].cuda
    assert gpus.sessions[-1].cuda["use_tf32"] == "0"
