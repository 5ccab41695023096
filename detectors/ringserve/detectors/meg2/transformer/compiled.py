"""The Transformer's weights taken from its graph, for a kernel that is shown to be the same."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Floats, Ints, read_only
from ringserve.detectors.meg2.crowding import CostTerms
from ringserve.detectors.meg2.selection import Selection
from ringserve.detectors.meg2.selector import Selector
from ringserve.detectors.meg2.signature import CLASSES
from ringserve.detectors.meg2.transformer.attention import EPSILON, Weights, transform
from ringserve.detectors.meg2.transformer.network import Network, cost_terms
from ringserve.jit.matrices import packed
from ringserve.jit.vectors import WIDTH, aligned
from ringserve.runtime.onnx_nodes import Layer, read_layers

TOLERANCE = 1e-4
_SHARE_OF_COST, _CALL_COST = 0.6, 40.0

# What `ringserve.networks.meg2.HitFilter` has before its first layer, and between its layers.
_MASKING = {"Greater", "Clip", "Log", "Where"}
_BETWEEN = {"Relu", "Add", "Split", "Transpose", "MatMul", "Mul", "Softmax", "Concat"}
# How many layers with weights there are in an encoder layer, in a decoder layer, and besides.
_ENCODER, _DECODER, _OTHERS = 8, 13, 6
# The hits and tiles of the samples on which kernel and graph must agree.
_PROBES = ((1, 1), (7, 19), (53, 6))

Affine = tuple[NDArray[np.float64], NDArray[np.float64]]
"""A matrix [inputs, outputs] and a bias. A layer norm's scale is a diagonal matrix."""


@dataclass(frozen=True)
class CompiledNetwork:
    """A `Network` that needs no engine and no padding."""

    weights: Weights
    parameters: int

    @property
    def cost_terms(self) -> CostTerms:
        _, each_row, each_pair = cost_terms(self.parameters)
        return _CALL_COST, _SHARE_OF_COST * each_row, _SHARE_OF_COST * each_pair

    def logits(self, selection: Selection, tile_counts: Ints) -> Floats:
        """The network's output for each selected hit."""
        hits = selection.features, selection.weights, selection.counts
        tiles = selection.tiles, read_only(tile_counts)
        return transform(self.weights[:], hits, tiles, len(CLASSES))


def compile_network(graph: bytes, network: Network, selector: Selector) -> CompiledNetwork | None:
    """The kernel for ``graph``, if that has the form it evaluates and gives the same answers."""
    hits, tiles = np.array(_PROBES).T.copy()
    rng = np.random.default_rng(0)
    probes = Selection(
        np.arange(hits.sum()),
        rng.uniform(0.01, 1, hits.sum()).astype(np.float32),
        rng.standard_normal((hits.sum(), len(selector.hit_features)), np.float32),
        hits,
        rng.standard_normal((tiles.sum(), len(selector.tile_features)), np.float32),
        np.zeros(hits.sum(), np.float32),
        hits,
        np.zeros(len(hits), np.bool_),
    )
    weights = _read_weights(graph, probes.features.shape[1], probes.tiles.shape[1])
    if weights is None:
        return None
    compiled = CompiledNetwork(weights, network.parameters)
    found, expected = compiled.logits(probes, tiles), network.logits(probes, tiles)
    return compiled if np.allclose(found, expected, TOLERANCE, TOLERANCE) else None


def _read_weights(graph: bytes, hit_features: int, tile_features: int) -> Weights | None:
    """The kernel trusts the shapes, so each is checked here. The probes check the wiring."""
    before, layers = read_layers(graph)
    between = [operator for layer in layers for operator in layer.then]
    epsilons = [layer.attributes.get("epsilon", EPSILON) for layer in layers]
    if not (set(before) <= _MASKING and set(between) <= _BETWEEN and len(layers) > _OTHERS):
        return None
    # Each encoder or decoder layer has one Relu, and so has the hits' embedding.
    depth = between.count("Relu") - 1
    decoders = (len(layers) - _OTHERS - _ENCODER * depth) // (_DECODER - _ENCODER)
    # The last feed-forward's exit comes before the head's two layers.
    if not (0 < decoders <= depth and layers[-3].kind == "dense"):
        return None
    encoders, (hidden, width) = depth - decoders, layers[-3].weights.shape
    norm, attention = [(width,)], [(width,), *[(width, width)] * 4]
    feed = [*norm, (width, hidden), (hidden, width)]
    shapes = [
        (tile_features, width), *(attention + feed) * encoders, *norm,
        (hit_features, hidden), (hidden, width), *(2 * attention + feed) * decoders, *norm,
        (width, len(CLASSES)),
    ]  # fmt: skip
    if [layer.weights.shape for layer in layers] != shapes or width % WIDTH or hidden % WIDTH:
        return None
    if not np.allclose(epsilons, EPSILON, 1e-3, 0):
        return None
    return _folded(map(_affine, layers), encoders, decoders)


def _affine(layer: Layer) -> Affine:
    matrix = np.diag(layer.weights) if layer.kind == "norm" else layer.weights
    return matrix.astype(np.float64), layer.bias.astype(np.float64)


def _folded(layers: Iterator[Affine], encoders: int, decoders: int) -> Weights:
    attentions, entries, exits = [], [], []

    def attention(memory_norm: Affine | None = None) -> None:
        norm, query, key, value, out = (next(layers) for _ in range(5))
        query = _then(norm, query, math.log2(math.e) / math.sqrt(WIDTH))
        key, value = _then(memory_norm or norm, key), _then(memory_norm or norm, value)
        # The shares of the values sum to 1, so their bias can wait for the next layer.
        out = out[0], _then(value, out)[1]
        attentions.append([packed(*each) for each in (query, key, value, out)])

    def feed() -> None:
        entries.append(packed(*_then(next(layers), next(layers))))
        exits.append(packed(*next(layers)))

    tile_entry = packed(*next(layers))
    for _ in range(encoders):
        attention()
        feed()
    tile_norm, hit_entry, hit_exit = next(layers), packed(*next(layers)), packed(*next(layers))
    for _ in range(decoders):
        attention()
        attention(tile_norm)
        feed()
    head = packed(*_then(next(layers), next(layers)))
    stacks = np.array(attentions), np.array(entries), np.array(exits)
    matrices = tile_entry, hit_entry, hit_exit, *stacks, head
    return Weights._make([*map(_on_cache_lines, matrices), encoders])


def _on_cache_lines(matrices: Floats) -> Floats:
    copy = aligned(matrices.size // WIDTH).reshape(matrices.shape)
    copy[...] = matrices
    return copy


def _then(first: Affine, second: Affine, scale: float = 1.0) -> Affine:
    return scale * first[0] @ second[0], scale * (first[1] @ second[0] + second[1])
