import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from ringserve.detectors.pfrich.features import EMBEDDING
from ringserve.detectors.pfrich.hybrid.encoder import Encoder
from ringserve.detectors.pfrich.images import Images
from ringserve.runtime.engines.ort import CpuEngine


def encoder_graph(size, pools, activation="Relu", dilation=1):
    """Three stages with random biases, so that the empty image's activations vary at the border."""
    rng, nodes, constants = np.random.default_rng(0), [], []

    def add(operator, *shapes, **attributes):
        names = [f"w{len(constants) + index}" for index in range(len(shapes))]
        for name, shape in zip(names, shapes, strict=True):
            constants.append(numpy_helper.from_array(rng.normal(0, 0.3, shape).astype("f4"), name))
        source = nodes[-1].output[0] if nodes else "images"
        nodes.append(helper.make_node(operator, [source, *names], [f"x{len(nodes)}"], **attributes))

    for before, after, pool in zip((1, 5, 16), (5, 16, 7), pools, strict=True):
        add("Conv", (after, before, 3, 3), after, pads=[dilation] * 4, dilations=[dilation] * 2)
        add(activation)
        if pool:
            add("MaxPool", kernel_shape=[2, 2], strides=[2, 2])
    add("GlobalAveragePool")
    add("Flatten")
    add("Gemm", (7, 6), 6)
    add("LayerNormalization", 6, 6, epsilon=1e-3)
    inputs = [helper.make_tensor_value_info("images", TensorProto.FLOAT, ["n", 1, size, size])]
    outputs = [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, ["n", 6])]
    graph = helper.make_graph(nodes, "encoder", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", 20)]
    return helper.make_model_gen_version(graph, opset_imports=opsets).SerializeToString()


@pytest.mark.parametrize(
    ("size", "design", "is_sparse"),
    [
        (16, {"pools": (1, 1, 1)}, True),
        (16, {"pools": (1, 1, 0)}, True),
        (12, {"pools": (0, 0, 0)}, True),
        (19, {"pools": (1, 0, 1)}, True),
        (16, {"pools": (1, 1, 1), "activation": "Tanh"}, False),
        (16, {"pools": (1, 1, 1), "dilation": 2}, False),
    ],
)
def test_every_encoder_gives_its_dense_graphs_embedding(size, design, is_sparse):
    graph = encoder_graph(size, **design)
    encoder = Encoder(graph, CpuEngine(graph), size)
    assert (encoder.sparse is not None) == is_sparse

    rng = np.random.default_rng(1)
    lit = rng.random((60, size * size)) < np.linspace(0, 0.1, 60)[:, None]
    rows, pixels = np.nonzero(lit)
    values = rng.choice(np.float32([1, 1, 1, 2, 3, 0.5, 1.7]), len(pixels))
    images = Images(np.searchsorted(rows, np.arange(61)), pixels.copy(), values)
    table = np.zeros((60, EMBEDDING + 6), np.float32)
    encoder.embed(images, table)
    (expected,) = encoder.dense.run({"images": images.dense(np.arange(60), size)})
    assert expected.std(axis=0).max() > 0.01
    np.testing.assert_allclose(table[:, EMBEDDING:], expected, atol=1e-5)
