"""A user's encoder as an ONNX graph with the input that the pipeline feeds. This needs no torch."""

from pathlib import Path

import numpy as np

from ringserve.batch import UsageError
from ringserve.detectors.pfrich.hybrid.encoder import INPUT
from ringserve.export.onnx_graph import read_onnx, serialise, true_inputs
from ringserve.runtime.engines.ort import CpuEngine


def read_encoder(path: Path) -> bytes:
    """Read an ``.onnx`` file, whatever its input is called."""
    model = read_onnx(path)
    graph, inputs = model.graph, true_inputs(model)
    if len(inputs) != 1 or len(graph.output) != 1:
        raise UsageError(
            f"{path} has {len(inputs)} input(s) and {len(graph.output)} output(s); "
            "export the encoder alone, from images to embeddings"
        )
    renamed = {INPUT: f"{INPUT}/inner", inputs[0].name: INPUT}
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [renamed.get(name, name) for name in names]
    for values in (graph.input, graph.output, graph.value_info, graph.initializer):
        for value in values:
            value.name = renamed.get(value.name, value.name)
    return serialise(model)


def embedding_width(graph: bytes, size: int) -> int:
    """Run an encoder on an empty image to see how wide its output is."""
    need = f"the encoder must turn float32 images [N, 1, {size}, {size}] into one tensor [N, width]"
    try:
        (output,) = CpuEngine(graph).run({INPUT: np.zeros((1, 1, size, size), np.float32)})
    except Exception as error:  # ONNX Runtime's errors have no other base in common.
        raise UsageError(f"{need}: {' '.join(str(error).split())}") from error
    if output.ndim != 2:
        raise UsageError(f"{need}, not {list(output.shape)}")
    return int(output.shape[1])
