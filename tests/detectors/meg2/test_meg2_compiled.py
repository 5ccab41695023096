import numpy as np
import onnx
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ringserve.detectors.meg2.selection import Selection
from ringserve.detectors.meg2.transformer.compiled import CompiledNetwork, compile_network
from ringserve.detectors.meg2.transformer.network import Network
from ringserve.detectors.meg2.transformer.stored import NETWORK
from ringserve.runtime import load
from ringserve.runtime.engines.ort import CpuEngine

SIZES = st.lists(st.tuples(st.integers(0, 70), st.integers(1, 35)), min_size=1, max_size=4)


@pytest.fixture(scope="module")
def model():
    return load("meg2")


@pytest.fixture(scope="module")
def graph(model):
    return Network(model.engine(NETWORK), model.settings.parameters)


def selection(model, sizes):
    hits, tiles = np.array(sizes).T.copy()
    rng, count = np.random.default_rng(1), hits.sum()
    features = rng.standard_normal((count, len(model.settings.hit_features)), np.float32)
    cluster = rng.standard_normal((tiles.sum(), len(model.settings.tile_features)), np.float32)
    weights = rng.choice(np.float32([1, 1, 0.3, 1e-6, 1e-40]), count)
    return Selection(np.arange(count), weights, features, hits, cluster, None, None, None), tiles


def test_the_shipped_model_runs_in_the_kernel_but_not_on_a_devices_path():
    for offload, kind, runs_on in (
        ("costly", CompiledNetwork, "kernel"),
        ("all", Network, "onnxruntime"),
    ):
        loaded = load("meg2", offload=offload)
        assert isinstance(loaded.network, kind)
        assert loaded.runs_on == {NETWORK: runs_on}


@given(SIZES)
@example([(0, 1)])
@example([(1, 1), (0, 4), (15, 17), (16, 8), (17, 9)])
@example([(3, 512), (701, 3)])
def test_the_kernel_gives_the_graphs_logits(model, graph, sizes):
    given = selection(model, sizes)
    np.testing.assert_allclose(model.network.logits(*given), graph.logits(*given), 0, 1e-4)


def other_operator(nodes):
    next(node for node in nodes if node.op_type == "Relu").op_type = "Elu"


def other_wiring(nodes):
    joined = [node for node in nodes if node.op_type == "Concat"][-1]
    joined.input.reverse()


def other_epsilon(nodes):
    norm = next(node for node in nodes if node.op_type == "LayerNormalization")
    next(each for each in norm.attribute if each.name == "epsilon").f = 1e-6


def other_scale(nodes):
    next(node for node in nodes if node.op_type == "Mul").op_type = "Add"


@pytest.mark.parametrize("change", [other_operator, other_wiring, other_epsilon, other_scale])
def test_a_graph_that_is_not_quite_ours_is_left_to_its_engine(model, change):
    changed = onnx.load_from_string(model.bundle.read(NETWORK))
    change(changed.graph.node)
    file = changed.SerializeToString()
    assert compile_network(file, Network(CpuEngine(file), 1), model.selector) is None
