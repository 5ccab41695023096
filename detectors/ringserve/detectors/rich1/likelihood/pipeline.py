"""RICH1's event-wide likelihood fit: the baseline for `rich1`, with nothing to train."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Arrays, Batch, Floats, UsageError, setting
from ringserve.detectors.rich1.features import describe, fit_cost
from ringserve.detectors.rich1.geometry import Detector
from ringserve.detectors.rich1.probabilities import probabilities
from ringserve.detectors.rich1.signature import SIGNATURE
from ringserve.runtime.bundle import Bundle
from ringserve.runtime.engines import Placement
from ringserve.runtime.pipeline import Pipeline, Trace

_MOST_PASSES = 20


@dataclass(frozen=True)
class Fitting:
    """The settings in the manifest."""

    passes: int = setting(3, "How many times each track is scored against the others' light")

    def __post_init__(self) -> None:
        if not 2 <= self.passes <= _MOST_PASSES:
            raise UsageError(f"passes must lie in 2-{_MOST_PASSES}, not {self.passes}")


class FitPipeline(Pipeline):
    """What both models do: fit each event, and turn its rings' scores into probabilities."""

    signature = SIGNATURE

    def __init__(self, bundle: Bundle, placement: Placement, passes: int, few_tracks: int) -> None:
        super().__init__(bundle, placement)
        self.optics = bundle.detector(Detector).optics
        self.passes, self.few_tracks = passes, few_tracks

    def correct(self, scores: Floats, features: Floats) -> None:
        """Improve on the fit's ``scores``, in place."""

    def cost(self, batch: Batch) -> NDArray[np.float64]:
        return fit_cost(self.passes, self.few_tracks, batch.counts["hits"], batch.counts["tracks"])

    def compute(self, batch: Batch, trace: Trace) -> Arrays:
        status, starts, scores, features = describe(
            self.optics, self.passes, self.few_tracks, batch
        )
        trace.features_done()
        self.correct(scores, features)
        outputs: Arrays = {"probabilities": probabilities(starts, scores), "status": status}
        trace.inference_done()
        return outputs


class Rich1LikelihoodPipeline(FitPipeline):
    """The `rich1_likelihood` model."""

    def __init__(self, bundle: Bundle, placement: Placement) -> None:
        super().__init__(bundle, placement, bundle.settings(Fitting).passes, few_tracks=0)
