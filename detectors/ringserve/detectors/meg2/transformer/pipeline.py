"""Hits and a cluster to each hit's probabilities, and the mask."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import UNLIMITED, Arrays, Batch, Floats
from ringserve.detectors.meg2.crowding import PASSED, sample_costs
from ringserve.detectors.meg2.features import USUAL_HITS
from ringserve.detectors.meg2.first_stage import MAX_SURVIVORS
from ringserve.detectors.meg2.selection import Selection
from ringserve.detectors.meg2.signature import MAX_HITS, SIGNATURE
from ringserve.detectors.meg2.transformer.answers import probabilities_and_mask
from ringserve.detectors.meg2.transformer.compiled import CompiledNetwork, compile_network
from ringserve.detectors.meg2.transformer.network import (
    Network,
    device_lengths,
    network_cost,
    shape_buckets,
)
from ringserve.detectors.meg2.transformer.stored import NETWORK, BundleSettings, read_selector
from ringserve.runtime.bundle import Bundle
from ringserve.runtime.engines import Placement
from ringserve.runtime.pipeline import Pipeline, Trace

_SAMPLES_A_DEVICE_BATCH = 32


class Meg2Pipeline(Pipeline):
    """The `meg2` model."""

    signature = SIGNATURE
    may_differ = 0.02  # A hit that sits on the mask's threshold can flip with another rounding.

    def __init__(self, bundle: Bundle, placement: Placement) -> None:
        super().__init__(bundle, placement)
        self.settings = bundle.settings(BundleSettings)
        self.signature, self.bundle_format = self.settings.signature(), self.settings.format
        self.selector = read_selector(bundle)
        rounds, parameters = len(self.selector.stage.cuts), self.settings.parameters
        usual = network_cost(parameters, (PASSED if rounds else 1.0) * USUAL_HITS)
        self.network: Network | CompiledNetwork
        if self.offloads(usual):
            longest = min(MAX_SURVIVORS if rounds else MAX_HITS, self.settings.max_hits)
            lengths = device_lengths(longest)
            engine = self.device_engine(NETWORK, shape_buckets(self.selector, lengths))
            self.network = Network(engine, parameters, lengths)
            self.batch_cost = max(self.batch_cost, _SAMPLES_A_DEVICE_BATCH * usual)
        else:
            self.network = Network(self.engine(NETWORK), parameters)
            if compiled := compile_network(bundle.read(NETWORK), self.network, self.selector):
                self.network, self.runs_on[NETWORK] = compiled, "kernel"
        wires = self.selector.detector.wires_per_layer, self.selector.detector.live_wires
        self._cost_constants = wires, rounds, self.network.cost_terms

    def check(self, batch: Batch) -> None:
        self.selector.detector.check_wires(batch.arrays["hits"])

    def cost(self, batch: Batch) -> NDArray[np.float64]:
        hits, counts = batch.arrays["hits"], batch.counts
        return sample_costs(*self._cost_constants, hits, counts["hits"], counts["cluster"])

    def compute(self, batch: Batch, trace: Trace) -> Arrays:
        selection = self.select(batch)
        trace.ignored_hits += len(selection.log_odds) - sum(selection.in_window.tolist())
        trace.features_done()
        outputs = self.finish(
            batch, selection, self.network.logits(selection, batch.counts["cluster"])
        )
        trace.inference_done()
        return outputs

    def features(self, **arrays: Any) -> Selection:
        """Return what the network sees, for the same arguments as `run`.

        The columns of its ``features`` and ``tiles`` are ``settings.hit_features`` and
        ``settings.tile_features``.
        """
        return self.select(self.admit(arrays, UNLIMITED))

    def select(self, batch: Batch) -> Selection:
        """All that comes before the network."""
        arrays, counts = batch.arrays, batch.counts
        return self.selector(arrays["hits"], counts["hits"], arrays["cluster"], counts["cluster"])

    def finish(self, batch: Batch, selection: Selection, outputs: Floats) -> Arrays:
        """All that comes after the network, given its ``outputs`` for the selected hits."""
        thresholds = self.settings.thresholds
        z_resolution = batch.conditions[:, 0] if thresholds.by_z_resolution else None
        cuts = thresholds.at(batch.options["efficiency"], selection.in_window, z_resolution)
        if thresholds.most_hits and np.count_nonzero(crowded := selection.cut_raised):
            # A hit that was dropped only for lack of room has not been judged, so it is kept.
            lowest = 1 / (1 + math.exp(-self.selector.stage.cuts.min()))
            cuts[crowded] = np.minimum(cuts[crowded], lowest)
        logits = self.selector.conventions.logits(outputs)
        scores = selection.log_odds, selection.rows, selection.weights, logits
        probabilities, mask = probabilities_and_mask(scores, batch.counts["hits"], cuts)
        return {"probabilities": probabilities, "mask": mask}
