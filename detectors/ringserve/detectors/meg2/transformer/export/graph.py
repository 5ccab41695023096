"""Checks that a hit filter can be served, and one that comes as an ONNX file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ringserve.batch import Arrays, UsageError
from ringserve.detectors.meg2.padding import Padder
from ringserve.detectors.meg2.selection import Selection
from ringserve.detectors.meg2.selector import Selector
from ringserve.detectors.meg2.signature import CLASSES
from ringserve.export.onnx_graph import read_onnx, serialise, true_inputs
from ringserve.runtime.engines.ort import CpuEngine

TOLERANCE = 1e-4
INPUTS = ("hits", "hit_weights", "tiles", "tile_weights")

# Each sample's hits and tiles. The network is never run on a sample with no hits.
_EXAMPLE = ((37, 6), (23, 4))
_OTHER_CASES = (((1, 1),), ((2, 9),), ((301, 33),), ((90, 2), (1, 1), (64, 17)))

Run = Callable[[Arrays], Any]


def trial_feeds(selector: Selector, samples: Arrays) -> list[Arrays]:
    """The network's inputs at several lengths, padded and not. The first has two samples."""
    chosen = selector.of(samples)
    if not len(chosen.rows):
        raise UsageError("no hit passes the time window and the first stage")
    return [_feeds(chosen, sizes) for sizes in (_EXAMPLE, *_OTHER_CASES)]


def check_behaviour(run: Run, selector: Selector, example: Arrays) -> None:
    """A server pads a sample to suit its neighbours, so that must not show in its answer.

    Raises
    ------
    UsageError
        If the network does not take our inputs, or padding or the hits' order changes its answer.
    """
    hits, tiles = _EXAMPLE[-1]
    last = {n: feed[-1:, : hits if n.startswith("hit") else tiles] for n, feed in example.items()}
    padded, alone = _outputs(run, example)[-1:, :hits], _outputs(run, last)
    if not np.allclose(padded, alone, TOLERANCE, TOLERANCE):
        raise UsageError(
            "padding changes the network's answer; it must ignore each hit and tile of weight 0"
        )
    backwards = _outputs(run, {name: feed[:, ::-1] for name, feed in last.items()})[:, ::-1]
    if not np.allclose(backwards, alone, TOLERANCE, TOLERANCE):
        raise UsageError(
            "the order of the hits or tiles changes the network's answer; they come in no set order"
        )
    sums_to_one = (alone >= 0).all() and np.allclose(alone.sum(axis=-1), 1, atol=TOLERANCE)
    if (returns := "probabilities" if sums_to_one else "logits") != selector.conventions.returns:
        raise UsageError(f"the network's outputs are {returns}; give --returns {returns}")


def onnx_filter(path: Path, selector: Selector, samples: Arrays) -> bytes:
    """The graph in ``path``, with our names for its inputs, once it has passed the checks."""
    model = read_onnx(path)
    given = true_inputs(model)
    if [each.type.tensor_type.elem_type for each in given] != [onnx.TensorProto.FLOAT] * 4:
        raise UsageError(
            f"{path} takes {', '.join(each.name for each in given)}; it must take four float32 "
            f"inputs, which are {', '.join(INPUTS)} by name or in that order"
        )
    if {each.name for each in given} != set(INPUTS):
        model = _with_our_names(model)
    graph = serialise(model)
    try:
        engine = CpuEngine(graph)
    except Exception as error:  # ONNX Runtime's errors share no other base.
        raise UsageError(f"ONNX Runtime cannot load {path}: {error}") from error
    example, *others = trial_feeds(selector, samples)
    check_behaviour(lambda feeds: engine.run(feeds)[0], selector, example)
    for feeds in others:
        _outputs(lambda feeds: engine.run(feeds)[0], feeds)
    return graph


def _with_our_names(model: onnx.ModelProto) -> onnx.ModelProto:
    model = onnx.compose.add_prefix(model, "own/")
    for ours, given in zip(INPUTS, true_inputs(model), strict=True):
        model.graph.node.insert(0, onnx.helper.make_node("Identity", [ours], [given.name]))
        given.name = ours
    return model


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


def _outputs(run: Run, feeds: Arrays) -> NDArray[Any]:
    hits, tiles = feeds["hits"], feeds["tiles"]
    need = (
        f"the network must turn hits [S, H, {hits.shape[2]}], hit_weights [S, H], tiles "
        f"[S, T, {tiles.shape[2]}] and tile_weights [S, T] into logits [S, H, {len(CLASSES)}], "
        "for any S, H and T"
    )
    try:
        outputs = run({name: feed.copy() for name, feed in feeds.items()})
    except Exception as error:  # The user's own code, or ONNX Runtime, may raise anything.
        raise UsageError(f"{need}: {error}") from error
    if not (isinstance(outputs, np.ndarray) and outputs.shape == (*hits.shape[:2], len(CLASSES))):
        raise UsageError(need)
    if outputs.dtype != np.float32:
        raise UsageError(f"{need}, in float32 and not {outputs.dtype}")
    return outputs
