"""The kernel that stands in for ONNX Runtime on `rich1`'s network."""

import numpy as np
import pytest
import torch

from ringserve.detectors.rich1.unified.network import add_corrections, read_perceptron
from ringserve.detectors.rich1.unified.pipeline import GRAPH
from ringserve.export.torch_graph import to_onnx
from ringserve.networks.rich1 import Scorer
from ringserve.runtime import load
from ringserve.runtime.engines.ort import CpuEngine

COLUMNS = 24


class Doubled(Scorer):
    def forward(self, features):
        return 2 * super().forward(features)


def read(kind, widths):
    torch.manual_seed(0)
    scorer = kind(COLUMNS, widths, {})
    torch.nn.init.normal_(scorer.head.weight)
    example = {"features": np.zeros((2, COLUMNS), np.float32)}
    graph = to_onnx(scorer, example, ["corrections"], {"features": {0: "rings"}})
    return scorer, read_perceptron(graph, CpuEngine(graph, 1), COLUMNS)


def test_the_shipped_network_runs_in_the_kernel():
    assert load("rich1").runs_on[GRAPH] == "kernel"


@pytest.mark.parametrize("widths", [(5,), (50, 17, 3)])
def test_any_widths_and_any_number_of_rings_give_torchs_answers(widths):
    scorer, network = read(Scorer, widths)
    for rings in (0, 1, 16, 37):
        features, scores = torch.randn(rings, COLUMNS), np.ones(rings, np.float32)
        add_corrections(*network, features.numpy(), scores)
        np.testing.assert_allclose(scores - 1, scorer(features).detach()[:, 0], atol=1e-5)


def test_a_graph_that_does_something_else_is_left_to_onnx_runtime():
    assert read(Doubled, (8,))[1] is None
