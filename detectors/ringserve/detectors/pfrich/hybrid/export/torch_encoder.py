"""A torch encoder: rebuilt from its weights, and exported."""

from pathlib import Path

import numpy as np
import torch

from ringserve.batch import Floats, UsageError
from ringserve.detectors.pfrich.hybrid.encoder import INPUT, probe_images
from ringserve.export.checkpoint import State, read_state, under
from ringserve.export.gpu import TorchNetwork
from ringserve.export.torch_graph import check_parity, to_onnx
from ringserve.export.user_module import build, load_into
from ringserve.networks.pfrich import Encoder

VERSION = str(torch.__version__)


def load_encoder(weights: Path, class_path: str | None) -> torch.nn.Module:
    """Load a checkpoint into the class at ``FILE.py:NAME``, or into our `Encoder`."""
    state = read_state(weights)
    encoder = build(class_path, "--encoder-class") if class_path else _paper_encoder(state, weights)
    return load_into(encoder, state, weights)


def embedding_width(encoder: torch.nn.Module, size: int) -> int:
    """Run `encoder` on empty images to see how wide its output is."""
    need = f"the encoder must turn images [N, 1, {size}, {size}] into one tensor [N, width]"
    try:
        with torch.no_grad():
            output = encoder(torch.zeros(2, 1, size, size))
    except (RuntimeError, TypeError) as error:
        raise UsageError(f"{need}: {error}") from error
    if not (isinstance(output, torch.Tensor) and output.ndim == 2):
        raise UsageError(need)
    return output.shape[1]


def encoder_to_onnx(encoder: torch.nn.Module, size: int) -> bytes:
    """Export an encoder, and compare it with torch on empty, sparse and busy images."""
    probes = probe_images(size)
    images = probes.dense(np.arange(len(probes.starts) - 1), size)
    graph = to_onnx(encoder, {INPUT: images[:2]}, ["embedding"], {INPUT: {0: "tracks"}})
    check_parity(encoder, graph, [{INPUT: images}, {INPUT: images[:1]}])
    return graph


def embed(encoder: torch.nn.Module, images: Floats) -> Floats:
    """Return torch's own embeddings."""
    with torch.no_grad():
        return np.asarray(encoder(torch.from_numpy(images)))


def rebuildable(encoder: torch.nn.Module) -> TorchNetwork | None:
    """Describe our own class for the torch engine, which runs no other."""
    return TorchNetwork(encoder, encoder.arguments) if type(encoder) is Encoder else None


def _paper_encoder(state: State, path: Path) -> Encoder:
    names = ["convolutions.0.weight", "projection.weight"]
    if not all(any(key.endswith(name) for key in state) for name in names):
        raise UsageError(
            f"{path} does not hold a ringserve.networks.pfrich.Encoder; "
            "name its class with --encoder-class FILE.py:NAME"
        )
    state, filters = under(state, names, path), list[int]()
    while (name := f"convolutions.{len(filters)}.weight") in state:
        filters.append(len(state[name]))
    return Encoder(filters, len(state["projection.weight"]))
