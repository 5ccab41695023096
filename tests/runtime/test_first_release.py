"""What the first release wrote still opens, and what it sent is still answered."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from ringserve.runtime import load
from ringserve.runtime.loading import reference

MODELS = ["meg2", "pfrich", "pfrich_likelihood", "rich1", "rich1_likelihood", "rich1_yolo"]
OLD_CLIENT = """
import pickle, sys
from ringserve.client import Client, methods
assert hasattr(methods, "method_for"), "this is not the first release"
with Client(sys.argv[1]) as client:
    requests = pickle.load(sys.stdin.buffer)
    answers = {name: client.run(name, **arrays) for name, arrays in requests.items()}
    answers["stream"] = next(client.identify_stream("rich1", [requests["rich1"]])).arrays
    pickle.dump(([model.name for model in client.models()], answers), sys.stdout.buffer)
"""
# What `--safetensors` did, for the shipped networks, without the wait for the old kernels.
TORCH_WEIGHTS = """
import sys
from dataclasses import replace
from pathlib import Path
from ringserve.export import writer
from ringserve.export.gpu.bundle import GpuOptions, _torch_weights
from ringserve.export.rich1_yolo.weights import stacked_twin
from ringserve.runtime.bundle import SHIPPED, Bundle
from ringserve.runtime.pipelines.rich1_yolo.contents import FUSED_FILE, Contents, read_stacks
old = Bundle.open(SHIPPED / "rich1_yolo/1")
contents = old.settings(Contents)
stacks = read_stacks(old.read(FUSED_FILE), contents.fused, len(contents.bins), contents.image.size)
twin = stacked_twin(contents.fused, stacks, contents.image.size)
settings, weights = _torch_weights({FUSED_FILE: twin}, GpuOptions(safetensors=True))
files = {file: old.read(file) for file in old.manifest.files} | weights
manifest = replace(old.manifest, settings=old.manifest.settings | settings)
writer._write(Path(sys.argv[1]), manifest, files)
"""


def run_old(first_release, program, *arguments, stdin=b""):
    roots = [str(root.parent) for root in first_release.glob("*/ringserve")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(roots)}
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.run(command, input=stdin, env=environment, check=True, stdout=subprocess.PIPE)


@pytest.mark.parametrize("model", MODELS)
def test_a_bundle_of_format_1_gives_the_answers_that_it_stored(first_models, model):
    pipeline = load(first_models / model)
    assert pipeline.bundle.manifest.format == 1
    inputs, stored = reference(pipeline)
    for name, values in pipeline.run(**inputs).items():
        close = np.isclose(values, stored[name], rtol=0, atol=pipeline.bundle.manifest.tolerance)
        assert close.mean() >= 1 - pipeline.may_differ, name


def test_a_bundle_of_format_1_with_torch_weights_runs_on_torch(first_release, tmp_path):
    run_old(first_release, TORCH_WEIGHTS, tmp_path)
    pipeline = load(tmp_path, engine="torch")
    assert pipeline.bundle.manifest.format == 1
    assert pipeline.runs_on["fused.onnx"] == "torch"


def test_the_first_client_works_against_this_server(first_release, server, client):
    requests = {name: reference(load(name))[0] for name in ("rich1", "pfrich", "meg2")}
    done = run_old(first_release, OLD_CLIENT, server.address, stdin=pickle.dumps(requests))
    listed, answers = pickle.loads(done.stdout)
    assert sorted(listed) == MODELS
    for key, found in answers.items():
        name = "rich1" if key == "stream" else key
        expected = client.run(name, **requests[name])
        assert found.keys() == expected.keys()
        for output in expected:
            np.testing.assert_allclose(found[output], expected[output], atol=1e-4)
