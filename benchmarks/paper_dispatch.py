"""What the RICH1 paper does: one call of a bin's own network, for each bin of each event.

It is given every advantage that leaves that design alone: ONNX Runtime in place of torch, our
compiled images, and no network between it and its caller.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from ringserve.batch import Floats, Status, read_only
from ringserve.detectors.rich1.geometry import SPECIES, Detector, track_status
from ringserve.detectors.rich1.yolo.bins import Bin, Binning, derive_bins, edges_of, find_bins
from ringserve.detectors.rich1.yolo.export.graphs import plain_graph
from ringserve.detectors.rich1.yolo.export.weights import Weights
from ringserve.detectors.rich1.yolo.images import Imager
from ringserve.detectors.rich1.yolo.recipe import Recipe
from ringserve.runtime.engines.ort import ort

PAPER_IMAGE = Recipe(size=64)


class PaperDispatch:
    """``PaperDispatch(...)(hits, tracks)`` gives one event's probabilities."""

    def __init__(self, networks: Iterable[Weights], bins: Sequence[Bin], recipe: Recipe) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        self._sessions = [
            ort.InferenceSession(
                plain_graph(each, recipe.size).SerializeToString(),
                options,
                ["CPUExecutionProvider"],
            )
            for each in networks
        ]
        self._shares = [each.shares() for each in bins]
        self._edges = edges_of(bins)
        self._imager = Imager(Detector(), recipe)
        self._optics = Detector(min_momentum=bins[0].low, max_momentum=bins[-1].high).optics

    def __call__(self, hits: Floats, tracks: Floats) -> Floats:
        good = np.flatnonzero(track_status(self._optics, tracks) == Status.GOOD)
        spans = np.tile([0, len(hits)], (len(good), 1))
        images = self._imager.draw(
            self._imager.blank(len(good)), read_only(hits), spans, tracks[good]
        )
        bins = find_bins(self._edges, tracks[good, 2])
        probabilities = np.full((len(tracks), len(SPECIES)), 1 / len(SPECIES), np.float32)
        for index in np.unique(bins):
            chosen = bins == index
            (answers,) = self._sessions[index].run(None, {"images": images[chosen]})
            probabilities[good[chosen]] = answers @ self._shares[index]
        return probabilities


def paper_networks(bins: Sequence[Bin]) -> list[Weights]:
    """A YOLO11s for each bin. The weights are seeded and untrained, which time does not notice."""
    return [Weights.random("s", len(each.classes), seed) for seed, each in enumerate(bins)]


def paper_baseline(bins: Sequence[Bin] = ()) -> PaperDispatch:
    """YOLO11s at 64 x 64, by default over the shipped model's bins. It takes 22 MB for each."""
    bins = bins or derive_bins(Detector(), Binning())
    return PaperDispatch(paper_networks(bins), bins, PAPER_IMAGE)
