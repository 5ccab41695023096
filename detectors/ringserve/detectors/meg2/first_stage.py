"""The cheap first stage: rounds of a small perceptron, each of which sheds hits that are pileup.

The first round sees a hit and the cluster. Later rounds also see how the surviving neighbours
support it. A hit does not vanish at a cut: its weight ramps from 1 to 0, and scales both what it
says of others and how far later rounds may change its own score. Answers are thus continuous.
"""

import math
from typing import NamedTuple

import numpy as np

from ringserve.batch import Floats, Ints
from ringserve.detectors.meg2.features import HIT_FEATURES
from ringserve.detectors.meg2.neighbours import LOG_ODDS, NEIGHBOUR_FEATURES
from ringserve.jit.kernels import kernel
from ringserve.jit.matrices import RELU, TOGETHER, multiply, packed
from ringserve.jit.vectors import WIDTH, aligned, blocks_of, load, store

ALL_FEATURES = (*HIT_FEATURES, *NEIGHBOUR_FEATURES)
RAMP = 1.5
"""The rise in log odds over which a hit's weight goes from 0 to 1."""
MAX_SURVIVORS = 2048
"""A round raises its cut so as to pass no more hits than this, which bounds time and memory."""
MAX_LOG_ODDS = 16.0


class FirstStage(NamedTuple):
    """The perceptrons, each array with one entry a round. With no rounds, every hit passes.

    A layer is [outputs, 1 + inputs], with the bias first.
    """

    entry: Floats
    hidden: Floats
    score: Floats
    cuts: Floats
    """The log odds below which a hit is dropped."""

    @classmethod
    def absent(cls, width: int = 0) -> "FirstStage":
        shapes = (width, 1 + len(ALL_FEATURES)), (width, 1 + width), (1, 1 + width), ()
        return cls(*(np.zeros((0, *shape), np.float32) for shape in shapes))

    @property
    def features(self) -> tuple[str, ...]:
        """What is known of the hits that pass."""
        return ALL_FEATURES if len(self.cuts) else HIT_FEATURES

    def packed(self) -> "Rounds":
        """The form that kernels take."""
        entry, hidden, score = map(_packed_rounds, self[:3])
        return Rounds(entry, hidden, score, self.cuts)


class Rounds(NamedTuple):
    """A `FirstStage` with a packed matrix for each layer and round."""

    entry: Floats
    hidden: Floats
    score: Floats
    cuts: Floats


def _packed_rounds(layers: Floats) -> Floats:
    if not len(layers):
        return np.zeros((0, 0, 0, WIDTH), np.float32)
    return np.array([packed(layer[:, 1:].T, layer[:, 0]) for layer in layers])


@kernel
def score_round(stage: Rounds, round_: int, columns: Floats, hits: int) -> Floats:
    """The log odds that one round gives to each of the first ``hits`` columns."""
    entry, hidden, score = stage.entry[round_], stage.hidden[round_], stage.score[round_]
    width, blocks = hidden.shape[1] - 1, -(-hits // WIDTH)
    given = blocks_of(len(columns) if round_ > 0 else LOG_ODDS)
    first, second = blocks_of(len(entry) * WIDTH), blocks_of(len(entry) * WIDTH)
    log_odds = aligned(blocks)
    for block in range(blocks):
        for feature in range(len(given)):
            store(given, feature, load(columns[feature], block))
        multiply(entry, given, first, RELU)
        multiply(hidden, first[:width], second, RELU)
        multiply(score, second[:width], first[:TOGETHER], -MAX_LOG_ODDS)
        store(log_odds, block, load(first, 0))
    return log_odds


@kernel
def ramp(excess: float) -> float:
    """The weight of a hit whose log odds are ``excess`` above the cut: 3x² - 2x³."""
    x = min(max(excess / RAMP, 0.0), 1.0)
    return x * x * (3 - 2 * x)


@kernel
def sigmoid(log_odds: float) -> float:
    return 1 / (1 + math.exp(-log_odds))


@kernel
def passing(log_odds: Floats, rows: Ints, hits: int, cut: float) -> int:
    passed = 0
    for i in range(hits):
        passed += log_odds[rows[i]] > cut
    return passed


@kernel
def affordable_cut(log_odds: Floats, rows: Ints, hits: int, cut: float) -> float:
    """The lowest cut from ``cut`` up that at most `MAX_SURVIVORS` hits pass, by bisection."""
    if hits <= MAX_SURVIVORS or passing(log_odds, rows, hits, cut) <= MAX_SURVIVORS:
        return cut
    low, high = cut, MAX_LOG_ODDS + 1
    for _ in range(30):
        middle = 0.5 * (low + high)
        too_many = passing(log_odds, rows, hits, middle) > MAX_SURVIVORS
        low, high = (middle, high) if too_many else (low, middle)
    return high
