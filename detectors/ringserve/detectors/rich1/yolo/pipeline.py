"""Sort a batch's rings by momentum bin, run each bin's network once, and put the rows back."""

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Arrays, Batch, Ints, Status
from ringserve.detectors.rich1.geometry import SPECIES, Detector, track_status
from ringserve.detectors.rich1.signature import SIGNATURE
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
from ringserve.detectors.rich1.yolo.images import Imager
from ringserve.detectors.rich1.yolo.program import build_program
from ringserve.runtime.bundle import Bundle
from ringserve.runtime.engines import Placement
from ringserve.runtime.pipeline import Pipeline, Trace

_USUAL_RINGS = 118
# A batch may hold this many tracks for each bin, so that reading a bin's weights pays.
_TRACKS_A_BIN = 32
_HIT_AND_TRACK_COST = 0.0004


class YoloPipeline(Pipeline):
    """Polar images of the rings, each classified by the network of its momentum bin."""

    signature = SIGNATURE

    def __init__(self, bundle: Bundle, placement: Placement) -> None:
        super().__init__(bundle, placement)
        self.contents = contents = bundle.settings(Contents)
        detector = bundle.detector(Detector)
        self.imager = Imager(detector, contents.image)
        self._edges = edges_of(contents.bins)
        self._labels = [each.label for each in contents.bins]
        lowest, highest = self._edges[[0, -1]].tolist()
        self._optics = detector.optics._replace(min_momentum=lowest, max_momentum=highest)
        self._dispatch = self._open_networks()
        full_bins = _TRACKS_A_BIN * max(len(contents.bins), 16) * contents.ring_cost
        self.batch_cost = max(self.batch_cost, full_bins)

    def cost(self, batch: Batch) -> NDArray[np.float64]:
        ring = self.contents.ring_cost + _HIT_AND_TRACK_COST * batch.counts["hits"]
        return np.asarray(5.0 + batch.counts["tracks"] * ring)

    def route(self, batch: Batch) -> tuple[Ints, Ints, dispatch.Rings]:
        """Every track's status, and the rows and rings of the good ones in order of their bins."""
        tracks = batch.arrays["tracks"]
        status = track_status(self._optics, tracks)
        good = np.flatnonzero(status == Status.GOOD.value)
        bins = find_bins(self._edges, tracks[good, 2])
        rows = good[bins.argsort(kind="stable")]
        bins.sort()
        hits, spans = self.imager.arrange(
            batch.arrays["hits"], batch.counts["hits"], tracks, batch.counts["tracks"]
        )
        return status, rows, dispatch.Rings(hits, spans[rows], tracks[rows], bins)

    def compute(self, batch: Batch, trace: Trace) -> Arrays:
        status, rows, rings = self.route(batch)
        for label, count in zip(self._labels, np.bincount(rings.bins).tolist(), strict=False):
            if count:
                trace.count(label, count)
        probabilities = np.full((len(status), len(SPECIES)), 1 / len(SPECIES), np.float32)
        probabilities[rows] = self._dispatch(rings, trace)
        return {"probabilities": probabilities, "status": status}

    def _open_networks(self) -> dispatch.Dispatch:
        contents, imager, size = self.contents, self.imager, self.contents.image.size
        # CUDA has no kernels for ONNX Runtime's int8 convolutions.
        int8 = self.bundle.manifest.precision == "int8"
        offloads = self.offloads(0.0 if int8 else _USUAL_RINGS * contents.ring_cost)
        if contents.fused is None:
            engines = [
                self.device_engine(bin_file(index), self._ring_blanks(fixed))
                if offloads
                else self.engine(bin_file(index))
                for index, fixed in enumerate(contents.fixed_batches)
            ]
            return dispatch.bin_by_bin(imager, contents, engines)
        if offloads:
            buckets: list[Arrays] = [
                {
                    "images": np.zeros((tiles, TILE, size, size), np.float32),
                    "bins": np.zeros(tiles, np.int64),
                }
                for tiles in dispatch.DEVICE_TILES
            ]
            return dispatch.in_tiles(imager, self.device_engine(FUSED_FILE, buckets))
        stacks = read_stacks(self.bundle.read(FUSED_FILE), contents.fused, len(self._labels), size)
        program = build_program(fused_layers(contents.fused), stacks, size)
        return dispatch.in_kernel(imager, program, contents.ring_cost, self.placement.threads)

    def _ring_blanks(self, fixed: int) -> list[Arrays]:
        sizes = (fixed,) if fixed else dispatch.DEVICE_RINGS
        return [{"images": self.imager.blank(rings)} for rings in sizes]
