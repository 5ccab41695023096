"""Hits and tracks to features, an embedding and probabilities."""

import logging
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ringserve.batch import UNLIMITED, Arrays, Batch, BundleError, Floats, Ints, UsageError, quoted
from ringserve.detectors.pfrich.answers import fill_probabilities, named_outputs
from ringserve.detectors.pfrich.features import GOOD, Features, feature_names
from ringserve.detectors.pfrich.geometry import SPECIES
from ringserve.detectors.pfrich.hybrid.encoder import INPUT, Encoder
from ringserve.detectors.pfrich.pipeline import CommonSettings, RingPipeline
from ringserve.detectors.pfrich.reconstruction import Reconstruction
from ringserve.detectors.pfrich.signature import TRACK_COLUMNS, with_track_columns
from ringserve.runtime.bundle import Bundle
from ringserve.runtime.engines import Placement
from ringserve.runtime.forest import Forest, predict, read_forest
from ringserve.runtime.pipeline import Trace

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


@dataclass(frozen=True, kw_only=True)
class BundleSettings(CommonSettings):
    """The `settings` of a manifest."""

    features: tuple[str, ...]
    """The trees' inputs, in order."""
    species: tuple[str, ...]
    """The trees' classes, in order."""
    share_below_threshold: bool
    track_columns: tuple[str, ...] = ()
    """The caller's own columns, which follow ours in `tracks`."""
    pairs: tuple[tuple[str, str], ...] = ()
    """The species between which the bundle has a dedicated classifier."""
    feature_importance: dict[str, float] = field(default_factory=dict)


class PfrichPipeline(RingPipeline):
    """The `pfrich` model."""

    may_differ = 0.02  # A row that sits on a tree's split can flip with another rounding.

    def __init__(self, bundle: Bundle, placement: Placement) -> None:
        super().__init__(bundle, placement)
        self.settings = settings = bundle.settings(BundleSettings)
        self.encoder = self._open_encoder()
        sparse = self.encoder.sparse is not None
        self.track_cost, self.pixel_cost = (TREES_COST, PIXEL_COST) if sparse else (DENSE_COST, 0.0)
        computed = feature_names(self.encoder.width)
        sent = TRACK_COLUMNS + settings.track_columns
        self.columns = _positions(settings.features, computed + sent)
        self._reads_tracks = bool(self.columns.max() >= len(computed))
        if self._reads_tracks or settings.track_columns:
            # Nothing here knows how a condition would change what the caller computed.
            self.signature, self.bundle_format = with_track_columns(settings.track_columns), 2
        self.forest = self._open_forest(TREES)
        self.runs_on[TREES] = "kernel"
        self._pair_forests: dict[str, Forest] = {}
        self.species = _positions(settings.species, SPECIES)
        if len(self.species) != len(self.forest.base_margins):
            raise BundleError(f"the trees of {bundle.path} do not have one class a species")
        self._dark_slowness = (
            self.method.trained_index if settings.share_below_threshold else np.inf
        )

    def compute(self, batch: Batch, trace: Trace) -> Arrays:
        found = self._describe(batch, trace)
        outputs = self.outputs(found, predict(*self.forest, found.features.table), batch.details)
        trace.inference_done()
        return outputs

    def outputs(self, found: Reconstruction, scores: Floats, details: bool = False) -> Arrays:
        """Return the answers, given the trees' probabilities of ``self.species``."""
        (status, table, _), floor = found.features, float(self.safeguards.min_probability)
        probabilities = fill_probabilities(
            status, table, scores, self.species, self._dark_slowness, floor
        )
        return named_outputs(probabilities, found.angles, status, found.rings if details else None)

    def features(self, *, fit_start_time: bool = False, **arrays: Any) -> Features:
        """Return features to train on, for the same arguments as `run`.

        ``fit_start_time`` is off, as it is for `ringserve export pfrich`. Set as in this bundle's
        ``safeguards``, ``features(...).table[:, pipeline.columns]`` is what its own trees see.
        """
        other = copy(self)
        other.method = self.method._replace(fits_start_time=bool(fit_start_time))
        return other._describe(self.admit(arrays, UNLIMITED), Trace()).features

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
        features = self.features(fit_start_time=self.safeguards.fit_start_time, **arrays)
        scores = predict(*self._pair_forests[file], features.table)
        floor = self.safeguards.min_probability
        scores = floor + (1 - 2 * floor) * scores
        scores[features.status != GOOD] = 0.5
        return scores[:, ::-1] if backwards else scores

    def _describe(self, batch: Batch, trace: Trace) -> Reconstruction:
        found = self.reconstruct(batch, trace, self.encoder.width)
        features = found.features
        self.encoder.embed(features.images, features.table)
        if self._reads_tracks:
            table = np.hstack([features.table, batch.arrays["tracks"]])
            return found._replace(features=features._replace(table=table))
        return found

    def _open_encoder(self) -> Encoder:
        size = self.settings.image.image_size
        if not self.offloads(USUAL_BATCH * SPARSE_COST):
            # A bundle of format 1 keeps its last digits, which can decide a tree's split.
            graph, patterns = self.bundle.read(ENCODER), self.bundle_format > 1
            encoder = Encoder(graph, self.engine(ENCODER), size, patterns=patterns)
            if encoder.sparse:
                self.runs_on[ENCODER] = "kernel"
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
    """Of two columns with one name, the later counts: the caller's own stands for ours."""
    places = {name: place for place, name in enumerate(known)}
    if unknown := [name for name in names if name not in places]:
        raise BundleError(f"the manifest's settings name {quoted(unknown[0])}, which is unknown")
    return np.array([places[name] for name in names], np.int64)
