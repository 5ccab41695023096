"""Convert graphs to float16, and judge what that costs without a GPU."""

import math

import numpy as np
import onnx
from onnx import TensorProto, helper

from ringserve.analysis import merit
from ringserve.batch import Arrays, UsageError
from ringserve.export.onnx_graph import serialise
from ringserve.runtime import Pipeline

TOLERANCE = 0.05
"""How far two devices' float16 answers may lie apart."""
MAY_LOSE = 0.005
"""Of any physics figure."""


def convert(graph: bytes) -> bytes:
    """The graph in float16, with float32 inputs and outputs."""
    # Not at the top, as `ringserve.runtime` has to turn the library's telemetry off first.
    from onnxruntime.transformers.float16 import convert_float_to_float16

    return serialise(convert_float_to_float16(onnx.load_from_string(graph), keep_io_types=True))


def imitate(graph: bytes) -> bytes:
    """The float32 graph, with each input, weight and result rounded to float16 before it is used.

    A CPU runs a float16 graph mostly in float32, which would hide both rounding and overflow.
    """
    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(graph))
    body = model.graph
    values = (*body.input, *body.value_info)
    floats = {v.name for v in values if v.type.tensor_type.elem_type == TensorProto.FLOAT}
    floats |= {tensor.name for tensor in body.initializer if tensor.data_type == TensorProto.FLOAT}
    nodes, done = [], set()
    for node in body.node:
        for place, name in enumerate(node.input):
            if name not in floats:
                continue
            half, rounded = f"{name}.half", f"{name}.rounded"
            if name not in done:
                done.add(name)
                nodes.append(helper.make_node("Cast", [name], [half], to=TensorProto.FLOAT16))
                nodes.append(helper.make_node("Cast", [half], [rounded], to=TensorProto.FLOAT))
            node.input[place] = rounded
        nodes.append(node)
    body.ClearField("node")
    body.node.extend(nodes)
    return serialise(model)


def figures(pipeline: Pipeline, events: Arrays) -> dict[str, float]:
    """The pipeline's physics figures on labelled ``events``, leaving out any that they lack."""
    signature = pipeline.signature
    outputs = pipeline.run(**{name: events[name] for name in signature.arguments if name in events})
    probabilities, classes = outputs["probabilities"], signature.classes
    truth = merit.true_classes(events, classes)
    found = {"accuracy": merit.accuracy(merit.confusion(probabilities, truth))}
    if "mask" in outputs:
        score, signal = merit.signal_score(probabilities), truth > 0
        found["pileup rejection at 98%"] = merit.rejection_at_efficiency(score, signal)
        found["signal kept"] = float(merit.fraction(np.sum(outputs["mask"][signal]), signal.sum()))
    else:
        for name in ("e", "K"):
            columns = classes.index(name), classes.index("pi")
            found[f"{name} efficiency at 1% pi"] = merit.efficiency_at_misid(
                probabilities, truth, *columns
            )
    return {name: round(value, 5) for name, value in found.items() if math.isfinite(value)}


def require_kept(before: dict[str, float], after: dict[str, float]) -> None:
    """Refuse float16 if a figure falls by more than `MAY_LOSE`."""
    if not before:
        raise UsageError("--float16 is refused: there are no labelled rows to judge it on")
    for name, figure in before.items():
        if after[name] < figure - MAY_LOSE:
            raise UsageError(
                f"--float16 is refused: {name} would fall from {figure:.2%} to {after[name]:.2%}"
            )
