"""Run samples of unequal length through a network, in groups chosen by their padded cost."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ringserve.batch import Arrays, Floats, Ints
from ringserve.detectors.meg2.crowding import CostTerms
from ringserve.detectors.meg2.padding import Padder, zero_feeds
from ringserve.detectors.meg2.selection import Selection
from ringserve.detectors.meg2.selector import Selector
from ringserve.detectors.meg2.signature import CLASSES, MAX_TILES
from ringserve.runtime.engines import Engine

# In microseconds of one core.
CALL_COST = 150.0
GROUP_COST = 2000.0
"""A dearer group outgrows the processor's cache, and gains nothing more from sharing a call."""
_OPERATIONS_A_MICROSECOND = 80_000.0

_DEVICE_HITS = (128, 256, 512, 768, 1024, 2048, 4096, 8192)
_DEVICE_SAMPLES, _USUAL_TILES, _LONG = 8, 32, 1024


@dataclass(frozen=True)
class Network:
    """An engine, and how to batch for it."""

    engine: Engine
    parameters: int
    lengths: Sequence[int] = ()
    """The numbers of hits that a device's fixed shapes hold; none for an engine of any shape."""

    def logits(self, selection: Selection, tile_counts: Ints) -> Floats:
        """The network's output for each selected hit."""
        padder = Padder(selection, tile_counts)
        logits = np.empty((len(selection.rows), len(CLASSES)), np.float32)
        for samples in self.groups(selection.counts.tolist(), tile_counts.tolist()):
            padder.unpad(self.engine.run(padder.feeds(samples))[0], samples, logits)
        return logits

    @property
    def cost_terms(self) -> CostTerms:
        return cost_terms(self.parameters)

    def groups(self, hits: list[int], tiles: list[int]) -> Iterator[list[int]]:
        """The samples that have hits, longest first, in groups that each make one call.

        A sample joins a group if the padding that this adds costs less than a call of its own.
        """
        if self.lengths:
            hits = [count and self.lengths[bisect_left(self.lengths, count)] for count in hits]
            tiles = [_USUAL_TILES if count <= _USUAL_TILES else MAX_TILES for count in tiles]
        budget = math.inf if self.lengths else GROUP_COST
        order = sorted(filter(hits.__getitem__, range(len(hits))), key=lambda s: -hits[s])
        group: list[int] = []
        most_tiles, spent = 0, 0.0
        for sample in order:
            alone = network_cost(self.parameters, float(hits[sample] + tiles[sample]))
            if group:
                most_tiles = max(most_tiles, tiles[sample])
                each = network_cost(self.parameters, float(hits[group[0]] + most_tiles))
                if (padded := each * (len(group) + 1)) <= min(spent + alone + CALL_COST, budget):
                    group.append(sample)
                    spent = padded
                    continue
                yield group
            group, most_tiles, spent = [sample], tiles[sample], alone
        if group:
            yield group


def cost_terms(parameters: int) -> CostTerms:
    """What a network of this size costs in an engine.

    A row meets each parameter once. Attention grows with the pairs of rows and with the width,
    for which the root of the parameters stands in, so that a user's network needs no description.
    """
    each_row, each_pair = 2 * parameters, 3 * math.sqrt(parameters)
    return CALL_COST, each_row / _OPERATIONS_A_MICROSECOND, each_pair / _OPERATIONS_A_MICROSECOND


def network_cost(parameters: int, rows: float) -> float:
    """Roughly the microseconds of one core for a sample with this many hits and tiles."""
    _, each_row, each_pair = cost_terms(parameters)
    return rows * (each_row + each_pair * rows)


def device_lengths(longest: int) -> tuple[int, ...]:
    """The numbers of hits to fix on a device, for samples of up to ``longest``."""
    return _DEVICE_HITS[: bisect_left(_DEVICE_HITS, longest) + 1]


def shape_buckets(selector: Selector, lengths: Sequence[int]) -> list[Arrays]:
    """A device's shapes. Long samples go one at a time, with room for the largest cluster."""
    short = [
        (n, hits, _USUAL_TILES) for hits in lengths if hits < _LONG for n in (1, _DEVICE_SAMPLES)
    ]
    long = [(1, hits, MAX_TILES) for hits in lengths if hits >= _LONG]
    return [zero_feeds(selector, *shape) for shape in short + long]
