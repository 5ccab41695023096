"""The Transformer's weights taken from its graph, for a kernel that is shown to be the same."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Floats, Ints
from ringserve.detectors.meg2.selection import Selection
from ringserve.detectors.meg2.selector import Selector
from ringserve.detectors.meg2.signature import CLASSES
from ringserve.detectors.meg2.transformer.attention import EPSILON, Weights, transform
from ringserve.detectors.meg2.transformer.network import Network, network_cost
from ringserve.jit.matrices import packed
from ringserve.jit.vectors import WIDTH
from ringserve.runtime.onnx_nodes import Node, read_nodes

TOLERANCE = 1e-4
_SHARE_OF_COST, _CALL_COST = 0.6, 40.0

# The operators of `ringserve.networks.meg2.HitFilter`, once exported.
_LINEAR, _NORM = "MatMul Add ", "LayerNormalization "
_PERCEPTRON = f"{_LINEAR}Relu {_LINEAR}"
_HEADS = "(?:Split ){3}(?:Transpose MatMul Mul Add Softmax MatMul )+Concat "
_ATTENTION = f"{_NORM}{_LINEAR}MatMul MatMul {_HEADS}{_LINEAR}Add "
_FEED = f"{_NORM}{_PERCEPTRON}Add "
_FORM = re.compile(
    f"(?:Greater Clip Log Where Unsqueeze ){{2}}{_LINEAR}(?P<encoder>(?:{_ATTENTION}{_FEED})*)"
    f"{_NORM}{_PERCEPTRON}(?P<decoder>(?:{_ATTENTION}{_ATTENTION}{_FEED})+){_NORM}{_LINEAR}"
)
# The hits and tiles of the samples on which kernel and graph must agree.
_PROBES = ((1, 1), (7, 19), (53, 6))

Affine = tuple[NDArray[np.float64], NDArray[np.float64]]
"""A matrix [inputs, outputs] and a bias. A layer norm's scale is a diagonal matrix."""


@dataclass(frozen=True)
class CompiledNetwork:
    """A `Network` that needs no engine and no padding."""

    weights: Weights
    parameters: int

    def cost(self, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        """Roughly the microseconds of one core for samples with this many hits and tiles."""
        return _SHARE_OF_COST * network_cost(self.parameters, rows) + _CALL_COST

    def logits(self, selection: Selection, tile_counts: Ints) -> Floats:
        """The network's output for each selected hit."""
        logits = np.empty((len(selection.rows), len(CLASSES)), np.float32)
        hit = tile = 0
        for hits, tiles in zip(selection.counts.tolist(), tile_counts.tolist(), strict=True):
            if hits:
                own, cluster = slice(hit, hit + hits), selection.tiles[tile : tile + tiles]
                features, weights = selection.features[own], selection.weights[own]
                transform(self.weights, features, weights, cluster, logits[own])
            hit, tile = hit + hits, tile + tiles
        return logits


def compile_network(graph: bytes, network: Network, selector: Selector) -> CompiledNetwork | None:
    """The kernel for ``graph``, if that has the form it evaluates and gives the same answers."""
    hits, tiles = np.array(_PROBES).T
    rng = np.random.default_rng(0)
    probes = Selection(
        np.arange(hits.sum()),
        rng.uniform(0.01, 1, hits.sum()).astype(np.float32),
        rng.standard_normal((hits.sum(), len(selector.hit_features)), np.float32),
        hits,
        rng.standard_normal((tiles.sum(), len(selector.tile_features)), np.float32),
        np.zeros(hits.sum(), np.float32),
        hits,
    )
    weights = _read_weights(read_nodes(graph), probes.features.shape[1], probes.tiles.shape[1])
    if weights is None:
        return None
    compiled = CompiledNetwork(weights, network.parameters)
    found, expected = compiled.logits(probes, tiles), network.logits(probes, tiles)
    return compiled if np.allclose(found, expected, TOLERANCE, TOLERANCE) else None


def _read_weights(nodes: list[Node], hit_features: int, tile_features: int) -> Weights | None:
    """The kernel trusts the shapes, so each is checked here."""
    form = _FORM.fullmatch("".join(f"{node.operator} " for node in nodes))
    epsilons = [node.attributes.get("epsilon", EPSILON) for node in nodes]
    if not (form and np.allclose(epsilons, EPSILON, 1e-3, 0)):
        return None
    encoders, decoders = (form[part].count("Relu") for part in ("encoder", "decoder"))
    layers = list(_affines(nodes))
    # The tiles' embedding comes first, and the last feed-forward's exit before the head's two.
    if len(layers) < 3 or layers[-3][0].ndim != 2:
        return None
    hidden, width = layers[-3][0].shape
    square, perceptron = [(width, width)], [(width, hidden), (hidden, width)]
    shapes = [
        (tile_features, width), *(6 * square + perceptron) * encoders, *square,
        (hit_features, hidden), (hidden, width), *(11 * square + perceptron) * decoders, *square,
        (width, len(CLASSES)),
    ]  # fmt: skip
    found = [(matrix.shape, bias.shape) for matrix, bias in layers]
    heads = form[0].count("Softmax") / (encoders + 2 * decoders)
    if found != [(s, s[1:]) for s in shapes] or width != heads * WIDTH or hidden % WIDTH:
        return None
    return _folded(iter(layers), encoders, decoders)


def _affines(nodes: list[Node]) -> Iterator[Affine]:
    for node, following in pairwise(nodes):
        weights = [each.astype(np.float64) for each in node.weights]
        if node.operator == "MatMul" and weights:
            bias = following.weights if following.operator == "Add" else []
            yield weights[0], bias[0].astype(np.float64) if bias else np.zeros(weights[0].shape[-1])
        elif node.operator == "LayerNormalization" and len(weights) == 2:
            yield np.diag(weights[0].ravel()), weights[1]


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
    return Weights(tile_entry, hit_entry, hit_exit, *stacks, head, encoders)


def _then(first: Affine, second: Affine, scale: float = 1.0) -> Affine:
    return scale * first[0] @ second[0], scale * (first[1] @ second[0] + second[1])
