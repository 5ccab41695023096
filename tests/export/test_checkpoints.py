"""Checkpoints and class files as people save them."""

import argparse
import collections
import dataclasses
import functools
import pathlib
import subprocess
import sys

import numpy as np
import pytest
import torch

from ringserve.batch import UsageError
from ringserve.export.checkpoint import read_state
from ringserve.export.user_module import build, load_into


class AttributeDict(dict):
    """As Lightning keeps its hyperparameters."""


@dataclasses.dataclass(slots=True)
class Schedule:
    steps: int = 3


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return exec, (f"open({str(self.path)!r}, 'w')",)


def network(seed):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))


def prefixed(prefix, seed=1):
    return {prefix + name: each for name, each in network(seed).state_dict().items()}


def loaded(path):
    return load_into(network(0), read_state(path), path)[0].weight


BESIDE = {
    "best": np.float64(0.3),
    "means": np.arange(3.0),
    "random": np.random.default_rng(0),
    "args": argparse.Namespace(rate=0.1, data=pathlib.Path("data")),
    "hyper_parameters": AttributeDict(width=3, optimizer=functools.partial(torch.optim.Adam)),
    "schedule": Schedule(),
    "history": collections.defaultdict(list, loss=collections.deque([1.0, 0.5])),
    "optimizer": {"state": {0: {"step": torch.tensor(1.0)}}},
}


@pytest.mark.parametrize(
    "stored",
    [
        prefixed(""),
        prefixed("_orig_mod.module."),
        prefixed("module._orig_mod."),
        {"state_dict": prefixed("model._orig_mod.") | {"loss.weight": torch.ones(3)}} | BESIDE,
        {"encoder": prefixed("module."), "epoch": 3} | BESIDE,
        {"model": "small", "model_state_dict": prefixed("")},
        prefixed("model."),
    ],
)
def test_the_weights_are_found(stored, tmp_path):
    torch.save(stored, tmp_path / "last.ckpt")
    assert torch.equal(loaded(tmp_path / "last.ckpt"), network(1)[0].weight)


def test_two_networks_in_one_file_need_a_choice(tmp_path):
    torch.save({"state_dict": prefixed("net.") | prefixed("ema.", 2)}, tmp_path / "two.ckpt")
    with pytest.raises(UsageError, match=r"each of 'net', 'ema'; name one, as in .*two.ckpt:net"):
        loaded(tmp_path / "two.ckpt")
    assert torch.equal(loaded(tmp_path / "two.ckpt:ema"), network(2)[0].weight)


def test_a_layer_that_the_class_lacks_is_refused(tmp_path):
    torch.save(prefixed("net.") | {"net.2.weight": torch.ones(1)}, tmp_path / "more.pt")
    with pytest.raises(UsageError, match=r"does not fit Sequential.*2\.weight"):
        loaded(tmp_path / "more.pt")


def test_no_code_in_a_checkpoint_runs(tmp_path):
    torch.save({"model": prefixed(""), "note": Touch(tmp_path / "ran")}, tmp_path / "odd.pt")
    assert torch.equal(loaded(tmp_path / "odd.pt"), network(1)[0].weight)
    assert not (tmp_path / "ran").exists()
    torch.save(network(1), tmp_path / "whole.pt")
    with pytest.raises(UsageError, match="is not a state_dict"):
        read_state(tmp_path / "whole.pt")


def test_a_class_file_imports_its_neighbours_and_takes_arguments(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    (package := tmp_path / "thesis_code").mkdir()
    (package / "__init__.py").touch()
    (package / "sizes.py").write_text("INPUTS = 7")
    (package / "thesis_layers.py").write_text("from torch.nn import Linear")
    (package / "net.py").write_text(
        "from thesis_layers import Linear\nfrom .sizes import INPUTS\n"
        "def Net(width, bias=True, note=''): return Linear(INPUTS, width, bias)\n"
        "if __name__ == '__main__': raise SystemExit('training')"
    )
    module = build(f"{package}/net.py:Net(4, bias=False, note='a:b')", "--class")
    assert (module.weight.shape, module.bias) == ((4, 7), None)
    with pytest.raises(UsageError, match="must be Python literals"):
        build(f"{package}/net.py:Net(len('four'))", "--class")


def test_the_toolkit_imports_no_torch():
    names = ("checkpoint", "expected", "gpu", "onnx_graph", "torch_graph", "user_module", "writer")
    imports = "".join(f"import ringserve.export.{name}; " for name in names)
    code = f"import sys; sys.modules['torch'] = None; {imports}"
    subprocess.run([sys.executable, "-c", code], check=True)
