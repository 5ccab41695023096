"""Turn one model file into a network for the bundle, proving that it gives the same answers."""

from dataclasses import dataclass
from pathlib import Path
from timeit import repeat
from typing import get_args

import numpy as np
import onnx

from ringserve.batch import Floats, UsageError
from ringserve.detectors.rich1.yolo.export.bundle import PARITY, Network, Opaque
from ringserve.detectors.rich1.yolo.export.graphs import plain_graph
from ringserve.detectors.rich1.yolo.export.onnx_files import OnnxFile, require_size
from ringserve.detectors.rich1.yolo.export.weights import Weights
from ringserve.detectors.rich1.yolo.recipe import ImageSize
from ringserve.export.onnx_graph import read_onnx
from ringserve.runtime.engines.ort import CpuEngine

# Wide enough for a graph that computes in float16.
_SUM_TOLERANCE = 5e-3


@dataclass(frozen=True)
class ModelFile:
    """A file's network, with what the file says of its outputs."""

    network: Network
    names: tuple[str, ...]
    outputs: int


def read_model(path: Path, images: Floats) -> ModelFile:
    """Read an ``.onnx`` or ``.pt`` file, and try it on ``images``."""
    if not path.is_file():
        raise UsageError("there is no such file; a relative path starts at the TOML file's folder")
    if path.suffix.lower() == ".onnx":
        return _from_onnx(OnnxFile(read_onnx(path), images.shape[-1]), images)
    if path.suffix.lower() in (".pt", ".pth"):
        return _from_checkpoint(path, images)
    raise UsageError("it must be an .onnx or a .pt file")


def _from_checkpoint(path: Path, images: Floats) -> ModelFile:
    # Not at the top, so that ONNX files need no torch.
    from ringserve.detectors.rich1.yolo.export.checkpoints import read_checkpoint

    checkpoint = read_checkpoint(path)
    require_size(checkpoint.image_size, images.shape[-1])
    expected = _probabilities(checkpoint.scores(images))
    network: Network | None = Weights.of(checkpoint.yolo) if checkpoint.yolo else None
    if network is None or not _agrees(network, images, expected):
        file = OnnxFile(onnx.load_from_string(checkpoint.graph(images)), images.shape[-1])
        network = _from_onnx(file, images[1:]).network
        if not _agrees(network, images[1:], expected[1:]):
            raise UsageError(f"in ONNX its probabilities change by more than {PARITY:g}")
    return ModelFile(network, checkpoint.names, expected.shape[1])


def _from_onnx(file: OnnxFile, images: Floats) -> ModelFile:
    graph, fixed = file.as_bin_graph(softmax=False), file.fixed_batch
    try:
        engine = CpuEngine(graph)
        scores = _run(engine, images, fixed)
        # Some exporters freeze the batch size inside a graph whose input takes any.
        _run(engine, images[:1], fixed)
    except Exception as error:
        raise UsageError(f"ONNX Runtime cannot run it: {error}") from error
    if scores.ndim != 2 or len(scores) != len(images):
        raise UsageError(f"its output is {list(scores.shape)}, and must be [rings, classes]")
    expected = _probabilities(scores)
    network: Network | None = file.yolo_weights()
    if network is None or not _agrees(network, images, expected):
        graph = graph if expected is scores else file.as_bin_graph(softmax=True)
        seconds = min(repeat(lambda: _run(engine, images, fixed), number=1, repeat=2))
        network = Opaque(graph, fixed, round(1e6 * seconds / len(images), 1))
    return ModelFile(network, file.names, expected.shape[1])


def _probabilities(scores: Floats) -> Floats:
    """``scores`` itself if the model has applied a softmax, and their softmax if it has not."""
    if not np.isfinite(scores).all():
        raise UsageError("its outputs are not finite")
    if scores.min() >= 0 and np.abs(scores.sum(axis=1) - 1).max() < _SUM_TOLERANCE:
        return scores
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def _agrees(network: Network, images: Floats, expected: Floats) -> bool:
    if isinstance(network, Opaque):
        found = _run(CpuEngine(network.graph), images, network.fixed_batch)
    elif images.shape[-1] not in get_args(ImageSize):
        return False
    else:
        graph = plain_graph(network.grey(), images.shape[-1]).SerializeToString()
        found = _run(CpuEngine(graph), images, 0)
    return found.shape == expected.shape and bool(np.abs(found - expected).max() <= PARITY)


def _run(engine: CpuEngine, images: Floats, fixed_batch: int) -> Floats:
    batch = fixed_batch or len(images)
    pieces = [
        engine.run({"images": images.take(range(at, at + batch), axis=0, mode="wrap")})[0]
        for at in range(0, len(images), batch)
    ]
    return np.concatenate(pieces)[: len(images)]
