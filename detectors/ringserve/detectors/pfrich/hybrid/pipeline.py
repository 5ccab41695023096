"""Hits and tracks to features, an embedding and probabilities."""

import logging
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import UNLIMITED, Arrays, Batch, BundleError, Floats, Ints, UsageError, quoted
from ringserve.detectors.pfrich.answers import answers
from ringserve.detectors.pfrich.features import (
    GOOD,
    Features,
    compute_features,
    event_costs,
    feature_names,
)
from ringserve.detectors.pfrich.geometry import SPECIES, Detector
from ringserve.detectors.pfrich.hits import ImageRecipe
from ringserve.detectors.pfrich.hybrid.encoder import INPUT, Encoder
from ringserve.detectors.pfrich.signature import SIGNATURE
from ringserve.runtime.bundle import Bundle
from ringserve.runtime.engines import Placement
from ringserve.runtime.forest import Forest, predict, read_forest
from ringserve.runtime.pipeline import Pipeline, Trace

logger = logging.getLogger(__name__)

ENCODER = "encoder.onnx"
TREES = "trees.onnx"

# In microseconds of one core.
TREES_COST = 10.0
PIXEL_COST = 1.5
SPARSE_COST = 12 * PIXEL_COST
DENSE_COST = 500.0

DEVICE_BATCHES = (1, 16, 64, 256)
USUAL_BATCH = 16
"""Tracks. Events are tiny, so whether a GPU pays is judged on several."""


def pair_file(first: str, second: str) -> str:
    """Name the file of the dedicated classifier between two species."""
    return f"trees_{first}_{second}.onnx"


@dataclass(frozen=True)
class BundleSettings:
    """The `settings` of a manifest."""

    image: ImageRecipe
    features: tuple[str, ...]
    """The trees' inputs, in order."""
    species: tuple[str, ...]
    """The trees' classes, in order."""
    share_below_threshold: bool
    pairs: tuple[tuple[str, str], ...] = ()
    """The species between which the bundle has a dedicated classifier."""
    feature_importance: dict[str, float] = field(default_factory=dict)


class PfrichPipeline(Pipeline):
    """The `pfrich` model."""

    signature = SIGNATURE
    may_differ = 0.02  # A row that sits on a tree's split can flip with another rounding.

    def __init__(self, bundle: Bundle, placement: Placement) -> None:
        super().__init__(bundle, placement)
        self.settings = settings = bundle.settings(BundleSettings)
        self.optics, self.binning = bundle.detector(Detector).optics, settings.image.binning
        self.encoder = self._open_encoder()
        self.columns = _positions(settings.features, feature_names(self.encoder.width))
        self.forest = self._open_forest(TREES)
        self._pair_forests: dict[str, Forest] = {}
        self.species = _positions(settings.species, SPECIES)
        if len(self.species) != len(self.forest.base_margins):
            raise BundleError(f"the trees of {bundle.path} do not have one class a species")
        self.dark_slowness = self.optics.mean_index if settings.share_below_threshold else math.inf

    def cost(self, batch: Batch) -> NDArray[np.float64]:
        rates = (TREES_COST, PIXEL_COST) if self.encoder.sparse else (DENSE_COST, 0.0)
        return event_costs(batch.counts["hits"], batch.counts["tracks"], *rates)

    def compute(self, batch: Batch, trace: Trace) -> Arrays:
        features = self._describe(batch, trace)
        shares = predict(*self.forest, features.table)
        outputs = answers(features, shares, self.species, self.dark_slowness)
        trace.inference_done()
        return outputs

    def features(self, **arrays: Any) -> Features:
        """Return what the trees see, for the same arguments as `run`.

        ``features(...).table[:, pipeline.columns]`` is their input, in the order of
        ``pipeline.settings.features``.
        """
        return self._describe(self.admit(arrays, UNLIMITED), Trace())

    def separate(self, first: str, second: str, **arrays: Any) -> Floats:
        """Run a dedicated classifier: "e" against "pi", or "pi" against "K".

        Returns
        -------
        ndarray of shape (tracks, 2)
            The probabilities of `first` and `second`; halves for a flagged track.

        Raises
        ------
        UsageError
            If the bundle has no classifier for these two.
        """
        backwards = (second, first) in self.settings.pairs
        if not (backwards or (first, second) in self.settings.pairs):
            known = ", ".join(map("/".join, self.settings.pairs)) or "none"
            raise UsageError(
                f"{self.bundle.name} has no dedicated {first}/{second} classifier; it has {known}"
            )
        # Opened on first use, as a server never runs them.
        file = pair_file(second, first) if backwards else pair_file(first, second)
        if file not in self._pair_forests:
            self._pair_forests[file] = self._open_forest(file)
        features = self.features(**arrays)
        shares = predict(*self._pair_forests[file], features.table)
        shares[features.status != GOOD] = 0.5
        return shares[:, ::-1] if backwards else shares

    def _describe(self, batch: Batch, trace: Trace) -> Features:
        features = compute_features(self.optics, self.binning, batch, self.encoder.width)
        trace.features_done()
        self.encoder.embed(features.images, features.table)
        return features

    def _open_encoder(self) -> Encoder:
        size = self.binning.size
        if not self.offloads(USUAL_BATCH * SPARSE_COST):
            encoder = Encoder(self.bundle.read(ENCODER), self.engine(ENCODER), size)
            if encoder.sparse:
                return encoder
            if not self.offloads(USUAL_BATCH * DENSE_COST):
                logger.warning("%s: the CNN has no sparse form and runs dense", self.bundle.name)
                return encoder
        buckets = [{INPUT: np.zeros((rows, 1, size, size), np.float32)} for rows in DEVICE_BATCHES]
        self.batch_cost = 2 * DEVICE_BATCHES[-1] * DENSE_COST
        return Encoder(None, self.device_engine(ENCODER, buckets), size, DEVICE_BATCHES[-1])

    def _open_forest(self, file: str) -> Forest:
        return read_forest(self.bundle.read(file), self.columns)


def _positions(names: tuple[str, ...], known: tuple[str, ...]) -> Ints:
    if unknown := [name for name in names if name not in known]:
        raise BundleError(f"the manifest's settings name {quoted(unknown[0])}, which is unknown")
    return np.array([known.index(name) for name in names], np.int64)
