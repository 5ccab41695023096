"""Each model as a Triton user would deploy it: plain ONNX graphs, with the rest on the client."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from ringserve.batch import UNLIMITED, Arrays, Floats, offsets
from ringserve.detectors.meg2.padding import Padder
from ringserve.detectors.meg2.transformer.pipeline import Meg2Pipeline
from ringserve.detectors.meg2.transformer.stored import NETWORK
from ringserve.detectors.pfrich.features import EMBEDDING
from ringserve.detectors.pfrich.hybrid.pipeline import ENCODER, TREES, PfrichPipeline
from ringserve.detectors.rich1.yolo.export.bundle import networks_of
from ringserve.detectors.rich1.yolo.export.graphs import plain_graph
from ringserve.detectors.rich1.yolo.pipeline import YoloPipeline
from ringserve.runtime import Trace
from versus_triton.server import HostedModel, Tensors, Tuning

Remote = Callable[[str, Arrays], Awaitable[Floats]]
"""From the name of a graph in Triton, and its inputs, to its output."""


@dataclass(frozen=True)
class Deployment:
    models: dict[str, HostedModel]
    answer: Callable[[Remote, Arrays], Awaitable[Arrays]]
    """What the client does with a request."""
    tunings: Sequence[Tuning]
    events_each: Sequence[int]
    """The sizes of request to compare."""


def rich1_yolo(pipeline: YoloPipeline) -> Deployment:
    """One model a momentum bin. The client draws the images and routes them."""
    size, species = pipeline.contents.image.size, len(pipeline.signature.classes)
    graphs = [plain_graph(weights, size) for weights in networks_of(pipeline.bundle)]

    async def answer(remote: Remote, request: Arrays) -> Arrays:
        status, rows, rings = pipeline.route(pipeline.admit(request, UNLIMITED))
        images, starts = (
            rings.images(pipeline.imager, slice(None)),
            offsets(np.bincount(rings.bins)),
        )
        calls = [
            remote(f"bin{index}", {"images": images[starts[index] : starts[index + 1]]})
            for index in np.unique(rings.bins).tolist()
        ]
        probabilities = np.full((len(status), species), 1 / species, np.float32)
        if calls:
            found = np.concatenate(await asyncio.gather(*calls))
            probabilities[rows] = pipeline.calibrator.with_tails(found)
        return {"probabilities": probabilities, "status": status}

    models = {f"bin{index}": _model(graph) for index, graph in enumerate(graphs)}
    # With a process for each bin, one instance already fills the cores.
    tunings = [Tuning(max_batch=512), Tuning(delay_us=50_000, max_batch=512)]
    return Deployment(models, answer, tunings, (1, 64))


def pfrich(pipeline: PfrichPipeline) -> Deployment:
    """The CNN and the trees as one graph, which spares Triton an ensemble's second hop."""
    encoder, trees = (onnx.load_from_string(pipeline.bundle.read(f)) for f in (ENCODER, TREES))
    graph, trees = encoder.graph, onnx.compose.add_prefix(trees, "trees/")
    graph.input.append(
        onnx.helper.make_tensor_value_info("table", onnx.TensorProto.FLOAT, ["tracks", EMBEDDING])
    )
    graph.initializer.append(onnx.numpy_helper.from_array(pipeline.columns, "columns"))
    graph.node.extend(
        [
            onnx.helper.make_node("Concat", ["table", graph.output.pop().name], ["all"], axis=1),
            onnx.helper.make_node(
                "Gather", ["all", "columns"], [trees.graph.input[0].name], axis=1
            ),
            *trees.graph.node,
        ]
    )
    graph.initializer.extend(trees.graph.initializer)
    graph.output.extend(trees.graph.output)
    encoder.opset_import.extend(opset for opset in trees.opset_import if opset.domain)

    async def answer(remote: Remote, request: Arrays) -> Arrays:
        found = pipeline.reconstruct(pipeline.admit(request, UNLIMITED), Trace())
        status, table, images = found.features
        dense = images.dense(np.arange(len(status)), pipeline.settings.image.image_size)
        return pipeline.outputs(found, await remote("hybrid", {"images": dense, "table": table}))

    tunings = [Tuning(), Tuning(2), Tuning(2, max_batch=8), Tuning(2, delay_us=2000, max_batch=16)]
    return Deployment({"hybrid": _model(encoder)}, answer, tunings, (1, 64))


def meg2(pipeline: Meg2Pipeline) -> Deployment:
    """The Transformer. The client runs our first stage, and so sends only the hits that pass."""
    graph = onnx.load_from_string(pipeline.bundle.read(NETWORK))

    async def answer(remote: Remote, request: Arrays) -> Arrays:
        batch = pipeline.admit(request, UNLIMITED)
        chosen = pipeline.select(batch)
        logits = await remote("transformer", Padder(chosen, batch.counts["cluster"]).feeds([0]))
        return pipeline.finish(batch, chosen, logits[0])

    tunings = [Tuning(), Tuning(2), Tuning(2, batching=False)]
    return Deployment({"transformer": _model(graph)}, answer, tunings, (1,))


def _model(model: onnx.ModelProto) -> HostedModel:
    def tensors(values: Sequence[onnx.ValueInfoProto]) -> Tensors:
        shapes = {value.name: value.type.tensor_type.shape.dim[1:] for value in values}
        return {n: ("float32", [d.dim_value or -1 for d in dims]) for n, dims in shapes.items()}

    inputs, outputs = tensors(model.graph.input), tensors(model.graph.output)
    return HostedModel("graph", inputs, outputs, files={"model.onnx": model.SerializeToString()})
