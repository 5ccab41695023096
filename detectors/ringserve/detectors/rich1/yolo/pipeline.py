"""Sort a batch's rings by momentum bin, run each bin's network once, and put the rows back."""

import copy

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Arrays, Batch, Floats, Ints, Status
from ringserve.detectors.rich1.calibration import Calibrator
from ringserve.detectors.rich1.geometry import SPECIES, track_status
from ringserve.detectors.rich1.signature import CALIBRATED_SIGNATURE
from ringserve.detectors.rich1.yolo import dispatch
from ringserve.detectors.rich1.yolo.bins import edges_of, find_bins
from ringserve.detectors.rich1.yolo.contents import (
    FUSED_FILE,
    TILE,
    Contents,
    bin_file,
    fused_layers,
    read_stacks,
)
from ringserve.detectors.rich1.yolo.crowding import Crowding
from ringserve.detectors.rich1.yolo.images import Imager
from ringserve.detectors.rich1.yolo.program import build_program
from ringserve.detectors.rich1.yolo.recipe import Recipe
from ringserve.runtime.bundle import Bundle
from ringserve.runtime.engines import Placement
from ringserve.runtime.pipeline import Pipeline, Trace

USUAL_RINGS = 118
# A batch may hold this many tracks for each bin, so that reading a bin's weights pays.
_TRACKS_A_BIN = 32
_HIT_AND_TRACK_COST = 0.0004
# In int8, one rounding can tip a step of 1/255, and a deep network can magnify that.
_INT8_MAY_DIFFER = 0.02
# The last digits of an event's fitted constants can move a hit into the next pixel.
_FITTED_MAY_DIFFER = 0.05


class YoloPipeline(Pipeline):
    """Polar images of the rings, each classified by the network of its momentum bin."""

    signature = CALIBRATED_SIGNATURE

    def __init__(self, bundle: Bundle, placement: Placement) -> None:
        super().__init__(bundle, placement)
        self.contents = contents = bundle.settings(Contents)
        self.calibrator = calibrator = Calibrator(bundle)
        self.imager = Imager(calibrator.detector, contents.image)
        self.bundle_format = calibrator.bundle_format if contents.image.in_format_1 else 2
        if calibrator.corrections.self_calibration:
            self.may_differ = _FITTED_MAY_DIFFER
        elif bundle.manifest.precision == "int8":
            self.may_differ = _INT8_MAY_DIFFER
        self._crowding = Crowding(calibrator.detector, calibrator.constants, self.imager.reach)
        self._edges = edges_of(contents.bins)
        self._labels = [each.label for each in contents.bins]
        lowest, highest = self._edges[[0, -1]].tolist()
        self._optics = calibrator.optics._replace(min_momentum=lowest, max_momentum=highest)
        self._dispatch = self._open_networks()
        full_bins = _TRACKS_A_BIN * max(len(contents.bins), 16) * contents.ring_cost
        self.batch_cost = max(self.batch_cost, full_bins)

    def cost(self, batch: Batch) -> NDArray[np.float64]:
        ring = self.contents.ring_cost + _HIT_AND_TRACK_COST * batch.counts["hits"]
        before = self.calibrator.cost(batch) + self._crowding.cost(batch)
        return np.asarray(5.0 + before + batch.counts["tracks"] * ring)

    def check(self, batch: Batch) -> None:
        self.calibrator.check(batch)
        self._crowding.check(batch)

    def with_recipe(self, recipe: Recipe) -> "YoloPipeline":
        """The same networks, given other images of the same size."""
        other = copy.copy(self)
        other.imager = Imager(self.calibrator.detector, recipe)
        return other

    def route(self, batch: Batch, trace: Trace | None = None) -> tuple[Ints, Ints, dispatch.Rings]:
        """Every track's status, and the rows and rings of the good ones in order of their bins.

        The rings are as the detector that the networks were trained for would have seen them.
        """
        seen = self.calibrator.nominal(batch, trace or Trace())
        status = track_status(self._optics, batch.arrays["tracks"])
        status[seen.mismatched & (status == Status.GOOD.value)] = Status.MISMATCHED_LIGHT.value
        good = np.flatnonzero(status == Status.GOOD.value)
        bins = find_bins(self._edges, seen.tracks[good, 2])
        rows = good[bins.argsort(kind="stable")]
        bins.sort()
        hits, spans = self.imager.arrange(
            seen.hits, batch.counts["hits"], seen.tracks, batch.counts["tracks"]
        )
        gains = self.imager.gains(seen.light[rows])
        return status, rows, dispatch.Rings(hits, spans[rows], seen.tracks[rows], gains, bins)

    def classify(self, rings: dispatch.Rings, trace: Trace) -> Floats:
        """The networks' own probabilities for each species."""
        return self._dispatch(rings, self.imager, trace)

    def compute(self, batch: Batch, trace: Trace) -> Arrays:
        status, rows, rings = self.route(batch, trace)
        for label, count in zip(self._labels, np.bincount(rings.bins).tolist(), strict=False):
            if count:
                trace.count(label, count)
        probabilities = np.full((len(status), len(SPECIES)), 1 / len(SPECIES), np.float32)
        probabilities[rows] = self.calibrator.with_tails(self.classify(rings, trace))
        outputs: Arrays = {"probabilities": probabilities, "status": status}
        if batch.details:
            outputs |= self.calibrator.details(batch, probabilities, status)
            trace.features_done()
        return outputs

    def _open_networks(self) -> dispatch.Dispatch:
        contents, size = self.contents, self.contents.image.size
        # CUDA has no kernels for ONNX Runtime's int8 convolutions.
        int8 = self.bundle.manifest.precision == "int8"
        offloads = self.offloads(0.0 if int8 else USUAL_RINGS * contents.ring_cost)
        if contents.fused is None:
            engines = [
                self.device_engine(bin_file(index), self._ring_buckets(fixed))
                if offloads
                else self.engine(bin_file(index))
                for index, fixed in enumerate(contents.fixed_batches)
            ]
            return dispatch.bin_by_bin(contents, engines)
        if offloads:
            buckets: list[Arrays] = [
                {
                    "images": np.zeros((tiles, TILE, size, size), np.float32),
                    "bins": np.zeros(tiles, np.int64),
                }
                for tiles in dispatch.DEVICE_TILES
            ]
            return dispatch.in_tiles(self.device_engine(FUSED_FILE, buckets))
        self.runs_on[FUSED_FILE] = "kernel"
        stacks = read_stacks(self.bundle.read(FUSED_FILE), contents.fused, len(self._labels), size)
        program = build_program(fused_layers(contents.fused), stacks, size)
        return dispatch.in_kernel(program, contents.ring_cost, self.placement.threads)

    def _ring_buckets(self, fixed: int) -> list[Arrays]:
        sizes = (fixed,) if fixed else dispatch.DEVICE_RINGS
        return [{"images": self.imager.blank(rings)} for rings in sizes]
