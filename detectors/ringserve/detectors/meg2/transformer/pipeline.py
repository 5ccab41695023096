"""Hits and a cluster to each hit's probabilities, and the mask."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import UNLIMITED, Arrays, Batch
from ringserve.detectors.meg2.features import USUAL_HITS
from ringserve.detectors.meg2.first_stage import MAX_SURVIVORS
from ringserve.detectors.meg2.selection import Selection
from ringserve.detectors.meg2.signature import MAX_HITS, SIGNATURE
from ringserve.detectors.meg2.transformer.answers import keep, probabilities_of
from ringserve.detectors.meg2.transformer.compiled import CompiledNetwork, compile_network
from ringserve.detectors.meg2.transformer.network import (
    Network,
    device_blanks,
    device_lengths,
    network_cost,
)
from ringserve.detectors.meg2.transformer.stored import NETWORK, BundleSettings, read_selector
from ringserve.runtime.bundle import Bundle
from ringserve.runtime.engines import Placement
from ringserve.runtime.pipeline import Pipeline, Trace

# The share of hits that a first stage passes, and its microseconds a hit and a round.
_PASSED, _ROUND_COST = 0.2, 0.14
_FEATURE_COST = 0.1
_SAMPLES_A_DEVICE_BATCH = 32


class Meg2Pipeline(Pipeline):
    """The `meg2` model."""

    signature = SIGNATURE
    may_differ = 0.02  # A hit that sits on a cut can flip with another rounding.

    def __init__(self, bundle: Bundle, placement: Placement) -> None:
        super().__init__(bundle, placement)
        self.settings = bundle.settings(BundleSettings)
        self.selector = read_selector(bundle)
        rounds, parameters = len(self.selector.stage.cuts), self.settings.parameters
        self._hit_cost = _FEATURE_COST + rounds * _ROUND_COST
        self._passed, self._longest = (_PASSED, MAX_SURVIVORS) if rounds else (1.0, MAX_HITS)
        usual = network_cost(parameters, self._passed * USUAL_HITS)
        self.network: Network | CompiledNetwork
        if self.offloads(usual):
            lengths = device_lengths(self._longest)
            engine = self.device_engine(NETWORK, device_blanks(self.selector, lengths))
            self.network = Network(engine, parameters, lengths)
            self.batch_cost = max(self.batch_cost, _SAMPLES_A_DEVICE_BATCH * usual)
        else:
            network = Network(self.engine(NETWORK), parameters)
            self.network = compile_network(bundle.read(NETWORK), network, self.selector) or network

    def check(self, batch: Batch) -> None:
        self.selector.detector.check_wires(batch.arrays["hits"])

    def cost(self, batch: Batch) -> NDArray[np.float64]:
        hits = batch.counts["hits"]
        rows = np.minimum(self._passed * hits, self._longest) + batch.counts["cluster"]
        return self.network.cost(rows) + self._hit_cost * hits

    def compute(self, batch: Batch, trace: Trace) -> Arrays:
        selection = self._select(batch)
        trace.features_done()
        logits = self.network.logits(selection, batch.counts["cluster"])
        probabilities = probabilities_of(selection, logits)
        thresholds = self.settings.thresholds.at(batch.options["efficiency"], selection.in_window)
        mask = keep(probabilities, batch.counts["hits"], thresholds)
        trace.inference_done()
        return {"probabilities": probabilities, "mask": mask}

    def features(self, **arrays: Any) -> Selection:
        """Return what the network sees, for the same arguments as `run`.

        The columns of its ``features`` and ``tiles`` are ``settings.hit_features`` and
        ``settings.tile_features``.
        """
        return self._select(self.admit(arrays, UNLIMITED))

    def _select(self, batch: Batch) -> Selection:
        arrays, counts = batch.arrays, batch.counts
        return self.selector(arrays["hits"], counts["hits"], arrays["cluster"], counts["cluster"])
