import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from ringserve.runtime.onnx_nodes import read_layers, read_weights

MATRIX, BIAS = np.arange(6, dtype="f").reshape(3, 2), np.float32([7, 8])
FILTERS = np.arange(18, dtype="f").reshape(2, 1, 3, 3)


def node(operator, *constants, **attributes):
    return helper.make_node(operator, ["x", *constants], ["x"], **attributes)


def model(*nodes):
    raw = {"matrix": MATRIX, "transposed": MATRIX.T, "filters": FILTERS, "shape": np.array([1, 2])}
    tensors = [numpy_helper.from_array(values, name) for name, values in raw.items()]
    tensors.append(helper.make_tensor("bias", TensorProto.FLOAT, [2], BIAS.tolist()))
    inline = helper.make_node("Constant", [], ["inline"], value=numpy_helper.from_array(BIAS))
    graph = helper.make_graph([inline, *nodes], "graph", [], [], tensors)
    return helper.make_model(graph).SerializeToString()


def test_weights_are_found_by_name_however_they_are_stored():
    weights = read_weights(model())
    assert set(weights) == {"matrix", "transposed", "filters", "bias", "inline"}
    for name, values in {"transposed": MATRIX.T, "bias": BIAS, "inline": BIAS}.items():
        np.testing.assert_array_equal(weights[name], values)


@pytest.mark.parametrize(
    "nodes",
    [
        [node("MatMul", "matrix"), node("Add", "bias")],
        [node("Gemm", "matrix", "inline")],
        [node("Gemm", "transposed", "bias", transB=1)],
    ],
)
def test_a_dense_layer_has_one_form_whichever_way_it_was_exported(nodes):
    before, [layer] = read_layers(model(*nodes))
    assert (before, layer.kind, layer.then) == ([], "dense", [])
    np.testing.assert_array_equal(layer.weights, MATRIX)
    np.testing.assert_array_equal(layer.bias, BIAS)


def test_each_layer_lists_the_operators_that_follow_it():
    before, layers = read_layers(
        model(
            node("Log"), node("Conv", "filters"), node("Relu"), node("Reshape", "shape"),
            node("MatMul", "matrix"), node("Add", "x"), node("MatMul", "x"),
            node("LayerNormalization", "bias", epsilon=0.5),
        )
    )  # fmt: skip
    assert before == ["Log"]
    found = [(layer.kind, layer.then) for layer in layers]
    assert found == [("convolution", ["Relu"]), ("dense", ["Add", "MatMul"]), ("norm", [])]
    assert all(layer.bias.tolist() == [0, 0] for layer in layers)
    assert layers[-1].attributes["epsilon"] == 0.5
