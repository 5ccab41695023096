"""What both pfRICH models do before and after their classifier."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Batch, Ints, InvalidArgumentError
from ringserve.detectors.pfrich import sensor_map
from ringserve.detectors.pfrich.geometry import Detector, Doubles
from ringserve.detectors.pfrich.images import ImageRecipe
from ringserve.detectors.pfrich.method import Method
from ringserve.detectors.pfrich.reconstruction import Reconstruction, reconstruct, totals
from ringserve.detectors.pfrich.safeguards import OFF, Safeguards
from ringserve.detectors.pfrich.signature import SIGNATURE
from ringserve.jit.kernels import kernel
from ringserve.runtime import Bundle, Pipeline, Placement
from ringserve.runtime.pipeline import Trace

MAX_PAIRS = 2_000_000
"""Hits times tracks in one event. Every hit is traced back to every track."""
INDEX_FACTOR = 1.5
"""How far a stated n - 1 may lie from the one that the model was made for, either way."""


@dataclass(frozen=True, kw_only=True)
class CommonSettings:
    """The `settings` of a manifest that both models read."""

    safeguards: Safeguards = OFF
    image: ImageRecipe = field(default_factory=ImageRecipe)
    trained_index: float | None = None
    """The index that the model was made for, once `calibrate` has changed the detector's."""

    def method(self, detector: Detector) -> Method:
        """Return how events of `detector` are reconstructed."""
        return Method(
            detector.optics,
            self.image.binning(detector),
            self.safeguards.fit_start_time,
            self.safeguards.flag_mismatch,
            float(self.trained_index or detector.refractive_index),
        )


class RingPipeline(Pipeline):
    """A pfRICH model. A subclass classifies, and says what that costs."""

    signature = SIGNATURE
    track_cost, pixel_cost = 3.0, 0.0
    """The classifier's microseconds for a track, and for each lit pixel of its image."""

    def __init__(self, bundle: Bundle, placement: Placement) -> None:
        super().__init__(bundle, placement)
        self.detector, common = bundle.detector(Detector), bundle.settings(CommonSettings)
        self.safeguards, self.method = common.safeguards, common.method(self.detector)
        self.efficiency = sensor_map.read_map(bundle, self.method.optics)
        if (
            common != CommonSettings(image=common.image)
            or not common.image.fits_format_1
            or self.detector.is_offset
            or self.efficiency.size
        ):
            self.bundle_format = 2
        index, *others = SIGNATURE.conditions
        refractivity = self.method.trained_index - 1
        low, high = (round(1 + refractivity * INDEX_FACTOR**power, 6) for power in (-1, 1))
        self.signature = replace(
            SIGNATURE, conditions=(replace(index, low=low, high=high), *others)
        )

    def check(self, batch: Batch) -> None:
        if len(batch.arrays["hits"]) * len(batch.arrays["tracks"]) <= MAX_PAIRS:
            return
        hits, tracks = batch.counts["hits"], batch.counts["tracks"]
        event = int((hits * tracks).argmax())
        if hits[event] * tracks[event] > MAX_PAIRS:
            raise InvalidArgumentError(
                f"event {event} has {hits[event]:,} hits and {tracks[event]:,} tracks, and their "
                f"product may be {MAX_PAIRS:,}; if these are several events, list them in "
                "hit_counts and track_counts, or else send the tracks in parts"
            )

    def cost(self, batch: Batch) -> NDArray[np.float64]:
        hits, tracks = batch.counts["hits"], batch.counts["tracks"]
        whole_event = self.method.binning.whole_event
        return _event_costs(hits, tracks, self.track_cost, self.pixel_cost, whole_event)

    def reconstruct(self, batch: Batch, trace: Trace, embedding_width: int = 0) -> Reconstruction:
        """Find every track's rings and features, and note in `trace` what the events were like."""
        found = reconstruct(self.method, self.efficiency, batch, embedding_width)
        self.note(batch, trace, *totals(found.clean_hits, found.start_times))
        return found

    def note(self, batch: Batch, trace: Trace, clean_hits: int, start_times: Doubles) -> None:
        """Record the `totals` of a batch's reconstruction, and the time that it took."""
        trace.ignored_hits += len(batch.arrays["hits"]) - clean_hits
        if self.method.fits_start_time:
            trace.fitted["start_time"] = start_times
        trace.features_done()


@kernel
def _event_costs(
    hits: Ints, tracks: Ints, each_track: float, each_pixel: float, whole_event: bool
) -> Doubles:
    """Estimate each event's microseconds. Every track looks at every hit, and takes some."""
    costs = np.empty(len(hits))
    for event in range(len(hits)):
        takes_all = whole_event or tracks[event] == 1
        pixels = hits[event] if takes_all else min(hits[event], 12 + hits[event] / 50)
        classifying = each_track + each_pixel * min(pixels, 500)
        costs[event] = 0.2 * hits[event] * (tracks[event] + 0.5) + tracks[event] * classifying
    return costs
