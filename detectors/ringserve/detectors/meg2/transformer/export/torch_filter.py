"""A hit filter in torch as an ONNX graph, for any number of hits and tiles."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from ringserve.batch import Arrays, UsageError
from ringserve.detectors.meg2.selector import Selector
from ringserve.detectors.meg2.signature import CLASSES
from ringserve.detectors.meg2.transformer.export.graph import (
    TOLERANCE,
    check_behaviour,
    trial_feeds,
)
from ringserve.export.checkpoint import read_state
from ringserve.export.gpu import TorchNetwork
from ringserve.export.torch_graph import check_parity, to_onnx
from ringserve.export.user_module import build, load_into
from ringserve.networks.meg2 import SIZES, HitFilter, Preset

_HITS, _TILES = {0: "samples", 1: "hit_rows"}, {0: "samples", 1: "tile_rows"}
_FREE_AXES = {"hits": _HITS, "hit_weights": _HITS, "tiles": _TILES, "tile_weights": _TILES}


def new_network(selector: Selector, preset: Preset, seed: int = 0) -> HitFilter:
    """An untrained Transformer for the features of ``selector``."""
    torch.manual_seed(seed)
    features = len(selector.hit_features), len(selector.tile_features)
    return HitFilter(*features, len(CLASSES), **asdict(SIZES[preset]))


def saved_network(
    weights: Path, class_path: str | None, selector: Selector, preset: Preset
) -> torch.nn.Module:
    """The user's own class, or else our Transformer, with these ``weights``."""
    state = read_state(weights)
    network = build(class_path, "--network-class") if class_path else new_network(selector, preset)
    return load_into(network, state, weights)


def torch_filter(
    network: torch.nn.Module, selector: Selector, samples: Arrays
) -> tuple[bytes, TorchNetwork | None]:
    """The graph of ``network``, once it has passed the checks, and its torch engine's form."""

    def run(feeds: Arrays) -> Any:
        with torch.no_grad():
            return network(*map(torch.from_numpy, feeds.values())).numpy()

    network.cpu().eval()
    cases = trial_feeds(selector, samples)
    with _no_fast_path():
        check_behaviour(run, selector, cases[0])
        try:
            graph = to_onnx(network, cases[0], ["logits"], _FREE_AXES)
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise UsageError(f"torch cannot export the network for any length: {cause}") from error
        check_parity(network, graph, cases, TOLERANCE)
    return graph, TorchNetwork(network, network.arguments) if type(network) is HitFilter else None


@contextmanager
def _no_fast_path() -> Iterator[None]:
    """torch's own Transformer layers take a short cut that fills padded rows otherwise."""
    before = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(before)
