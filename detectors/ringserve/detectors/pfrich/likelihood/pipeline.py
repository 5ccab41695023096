"""The pfRICH's per-track likelihood: the baseline for `pfrich`, with nothing to train."""

import math

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Arrays, Batch
from ringserve.detectors.pfrich.answers import answers
from ringserve.detectors.pfrich.features import compute_features, event_costs
from ringserve.detectors.pfrich.geometry import SPECIES, Detector
from ringserve.detectors.pfrich.hits import ImageRecipe
from ringserve.detectors.pfrich.signature import SIGNATURE
from ringserve.runtime.bundle import Bundle
from ringserve.runtime.engines import Placement
from ringserve.runtime.pipeline import Pipeline, Trace


class PfrichLikelihoodPipeline(Pipeline):
    """The `pfrich_likelihood` model."""

    signature = SIGNATURE

    def __init__(self, bundle: Bundle, placement: Placement) -> None:
        super().__init__(bundle, placement)
        self.optics, self.binning = bundle.detector(Detector).optics, ImageRecipe().binning

    def cost(self, batch: Batch) -> NDArray[np.float64]:
        return event_costs(batch.counts["hits"], batch.counts["tracks"], 2.0, 0.0)

    def compute(self, batch: Batch, trace: Trace) -> Arrays:
        features = compute_features(self.optics, self.binning, batch)
        trace.features_done()
        return answers(features, features.posteriors(), np.arange(len(SPECIES)), math.inf)
