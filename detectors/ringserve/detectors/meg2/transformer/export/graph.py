"""A hit filter in torch as an ONNX graph, for any number of hits and tiles."""

import numpy as np
import torch

from ringserve.batch import Arrays, UsageError
from ringserve.detectors.meg2.padding import Padder
from ringserve.detectors.meg2.selection import Selection
from ringserve.detectors.meg2.selector import Selector
from ringserve.detectors.meg2.signature import CLASSES
from ringserve.export.torch_graph import check_parity, to_onnx

_TOLERANCE = 1e-4
_HITS, _TILES = {0: "samples", 1: "hit_rows"}, {0: "samples", 1: "tile_rows"}
_FREE_AXES = {"hits": _HITS, "hit_weights": _HITS, "tiles": _TILES, "tile_weights": _TILES}

# Each sample's hits and tiles. The network is never run on a sample with no hits.
_EXAMPLE = ((37, 6), (23, 4))
_CASES = (((1, 1),), ((2, 9),), ((301, 33),), ((90, 2), (1, 1), (64, 17)), _EXAMPLE)


def network_to_onnx(network: torch.nn.Module, selector: Selector, samples: Arrays) -> bytes:
    """Export ``network``, and compare it with torch at other lengths, padded and not.

    Raises
    ------
    UsageError
        If it does not take our inputs, or if padding or the hits' order changes its answer.
    """
    network.cpu().eval()
    chosen = selector.of(samples)
    if not len(chosen.rows):
        raise UsageError("the first stage passes no hit; train it for more steps")
    example = _feeds(chosen, _EXAMPLE)
    _check_behaviour(network, example)
    try:
        graph = to_onnx(network, example, ["logits"], _FREE_AXES)
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise UsageError(f"torch cannot export the network for any length: {cause}") from error
    check_parity(network, graph, [_feeds(chosen, case) for case in _CASES], _TOLERANCE)
    return graph


def _feeds(chosen: Selection, sizes: tuple[tuple[int, int], ...]) -> Arrays:
    """Real hits and tiles, dealt out to samples of the given sizes."""
    hit_counts, tile_counts = np.array(sizes).T
    rng = np.random.default_rng(0)
    hits = rng.integers(len(chosen.rows), size=hit_counts.sum())
    dealt = chosen._replace(
        weights=chosen.weights[hits],
        features=chosen.features[hits],
        counts=hit_counts,
        tiles=rng.choice(chosen.tiles, tile_counts.sum()),
    )
    return Padder(dealt, tile_counts).feeds(list(range(len(sizes))))


def _check_behaviour(network: torch.nn.Module, example: Arrays) -> None:
    """A server pads a sample to suit its neighbours, so that must not show in its answer."""
    feeds = [torch.from_numpy(feed) for feed in example.values()]
    count, tile_count = _EXAMPLE[-1]
    hits, tiles = [f[-1:, :count] for f in feeds[:2]], [f[-1:, :tile_count] for f in feeds[2:]]
    padded, alone = _logits(network, feeds)[-1:, :count], _logits(network, hits + tiles)
    if not torch.allclose(padded, alone, _TOLERANCE, _TOLERANCE):
        raise UsageError(
            "padding changes the network's answer; it must ignore each hit and tile of weight 0"
        )
    backwards = _logits(network, [feed.flip(1) for feed in hits + tiles]).flip(1)
    if not torch.allclose(backwards, alone, _TOLERANCE, _TOLERANCE):
        raise UsageError(
            "the order of the hits or tiles changes the network's answer; they come in no set order"
        )


def _logits(network: torch.nn.Module, feeds: list[torch.Tensor]) -> torch.Tensor:
    hits, _, tiles, _ = feeds
    need = (
        f"the network must turn hits [S, H, {hits.shape[2]}], hit_weights [S, H], tiles "
        f"[S, T, {tiles.shape[2]}] and tile_weights [S, T] into logits [S, H, {len(CLASSES)}]"
    )
    try:
        with torch.no_grad():
            logits = network(*feeds)
    except (AssertionError, IndexError, RuntimeError, TypeError, ValueError) as error:
        raise UsageError(f"{need}: {error}") from error
    if not (isinstance(logits, torch.Tensor) and logits.shape == (*hits.shape[:2], len(CLASSES))):
        raise UsageError(need)
    return logits
