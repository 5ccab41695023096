"""``ringserve export calo``: fit a small network to the simulation, and write its bundle."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx.parser
from onnx import numpy_helper

from ringserve.batch import UNLIMITED, Arrays, Floats, Ints, validate
from ringserve.export.writer import Destination, plain, write_bundle
from ringserve.runtime import Manifest
from ringserve_calo import simulation
from ringserve_calo.pipeline import NETWORK, SIGNATURE, shower_shapes

_GRAPH = """
<ir_version: 9, opset_import: ["": 18]>
calo (float[N, 3] shapes) => (float[N, 2] probabilities) {
    summed = Gemm(shapes, hidden_weights, hidden_bias)
    hidden = Tanh(summed)
    logits = MatMul(hidden, weights)
    probabilities = Softmax(logits)
}"""


@dataclass(frozen=True)
class Settings:
    source: simulation.Settings = field(default_factory=simulation.Settings)


def export(settings: Settings, destination: Destination) -> Path:
    events = simulation.simulate(4000, 0, settings.source)
    batch = validate(SIGNATURE, {name: events[name] for name in SIGNATURE.arrays}, UNLIMITED)
    graph = onnx.parser.parse_model(_GRAPH)
    for name, values in _fit(shower_shapes(batch), events["label"]).items():
        graph.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
    manifest = Manifest("calo", detector=plain(settings.source.detector))
    reference = simulation.simulate(20, 1, settings.source)
    return write_bundle(destination, manifest, {NETWORK: graph.SerializeToString()}, reference)


def _fit(shapes: Floats, label: Ints) -> Arrays:
    """A random hidden layer, and logistic regression on it by Newton's method."""
    rng = np.random.default_rng(0)
    hidden_weights = rng.normal(0, 0.5, (shapes.shape[1], 16)) / shapes.std(axis=0)[:, None]
    hidden_bias = rng.normal(0, 1, 16) - shapes.mean(axis=0) @ hidden_weights
    hidden, weights = np.tanh(shapes @ hidden_weights + hidden_bias), np.zeros(16)
    for _ in range(20):
        pi0 = 1 / (1 + np.exp(-hidden @ weights))
        curvature = (hidden.T * pi0 * (1 - pi0)) @ hidden + np.eye(16)
        weights -= np.linalg.solve(curvature, hidden.T @ (pi0 - label) + weights)
    return {
        "hidden_weights": hidden_weights,
        "hidden_bias": hidden_bias,
        "weights": np.column_stack([-weights, weights]) / 2,
    }
