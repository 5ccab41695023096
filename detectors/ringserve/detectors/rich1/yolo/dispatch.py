"""Three ways to take rings, sorted by bin, through their bins' networks."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ringserve.batch import Floats, Ints, offsets
from ringserve.detectors.rich1.geometry import SPECIES
from ringserve.detectors.rich1.yolo.contents import TILE, Contents
from ringserve.detectors.rich1.yolo.images import Imager
from ringserve.detectors.rich1.yolo.kernel import classify
from ringserve.detectors.rich1.yolo.program import Program
from ringserve.runtime.engines import Engine
from ringserve.runtime.pipeline import Trace

DEVICE_TILES = (1, 4, 16, 32, 40, 48, 64)
DEVICE_RINGS = (1, 8, 32, 128)

# Images are drawn for this many rings at a time, so that memory does not grow with the batch.
_KERNEL_RINGS = 512
# Less work than this, in microseconds, does not pay for waking another thread.
_WORTH_A_THREAD = 400.0


class Rings(NamedTuple):
    """Good tracks in order of their bins."""

    hits: Floats
    spans: Ints
    """Where in ``hits`` those near each track start and stop."""
    tracks: Floats
    gains: Floats
    """What a hit counts for in each track's image."""
    bins: Ints

    def images(self, imager: Imager, rows: slice, room: int = 0) -> Floats:
        """The images of ``rows``, followed by empty ones up to ``room``."""
        tracks, spans = self.tracks[rows], self.spans[rows]
        images = imager.blank(room or len(tracks))
        return imager.draw(images, self.hits, spans, tracks, gains=self.gains[rows])


Dispatch = Callable[[Rings, Imager, Trace], Floats]
"""Gives each ring's probabilities for the five species."""


def in_kernel(program: Program, ring_cost: float, threads: int) -> Dispatch:
    """Fused networks on the CPU: one compiled call, whatever the bins."""
    pool = ThreadPoolExecutor(threads, "yolo")

    def run(images: Floats, bins: Ints, probabilities: Floats) -> None:
        parts = min(threads, int(len(bins) * ring_cost / _WORTH_A_THREAD))
        if parts < 2:
            classify(program, images, bins, probabilities)
        else:
            pieces = (np.array_split(each, parts) for each in (images, bins, probabilities))
            list(pool.map(lambda *part: classify(program, *part), *pieces))

    def dispatch(rings: Rings, imager: Imager, trace: Trace) -> Floats:
        probabilities = np.empty((len(rings.bins), len(SPECIES)), np.float32)
        for rows in _slices(0, len(rings.bins), _KERNEL_RINGS):
            images = rings.images(imager, rows)
            trace.features_done()
            run(images, rings.bins[rows], probabilities[rows])
            trace.inference_done()
        return probabilities

    return dispatch


def in_tiles(engine: Engine) -> Dispatch:
    """The fused graph. A bin takes as many tiles as it needs, and an empty one takes none."""

    def dispatch(rings: Rings, imager: Imager, trace: Trace) -> Floats:
        counts, size = np.bincount(rings.bins), imager.recipe.size
        tiles = -(-counts // TILE)
        slots = np.arange(len(rings.bins)) + (offsets(tiles) * TILE - offsets(counts))[rings.bins]
        bins = np.repeat(np.arange(len(tiles)), tiles * TILE)
        # A slot that is left over has no hits to draw.
        spans, tracks = np.zeros((len(bins), 2), np.int64), np.ones((len(bins), 3), np.float32)
        gains = np.ones(len(bins), np.float32)
        spans[slots], tracks[slots] = rings.spans, rings.tracks
        gains[slots] = rings.gains
        tiled = Rings(rings.hits, spans, tracks, gains, bins)
        probabilities = np.empty((len(bins), len(SPECIES)), np.float32)
        for rows in _slices(0, len(bins), DEVICE_TILES[-1] * TILE):
            images = tiled.images(imager, rows).reshape(-1, TILE, size, size)
            trace.features_done()
            (answers,) = engine.run({"images": images, "bins": bins[rows][::TILE]})
            probabilities[rows] = answers.reshape(-1, len(SPECIES))
            trace.inference_done()
        return _normalised(probabilities[slots])

    return dispatch


def bin_by_bin(contents: Contents, engines: Sequence[Engine]) -> Dispatch:
    """A graph for each bin, whose classes' probabilities are split over their species."""
    shares = [each.shares() for each in contents.bins]

    def dispatch(rings: Rings, imager: Imager, trace: Trace) -> Floats:
        probabilities = np.empty((len(rings.bins), len(SPECIES)), np.float32)
        starts = offsets(np.bincount(rings.bins)).tolist()
        for index in range(len(starts) - 1):
            fixed = contents.fixed_batches[index]
            for rows in _slices(starts[index], starts[index + 1], fixed or DEVICE_RINGS[-1]):
                images = rings.images(imager, rows, fixed)
                trace.features_done()
                (answers,) = engines[index].run({"images": images})
                probabilities[rows] = answers[: rows.stop - rows.start] @ shares[index]
                trace.inference_done()
        return _normalised(probabilities)

    return dispatch


def _normalised(probabilities: Floats) -> Floats:
    """A graph in float16 leaves the sums a little off."""
    return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))


def _slices(start: int, stop: int, length: int) -> list[slice]:
    return [slice(at, min(at + length, stop)) for at in range(start, stop, length)]
