"""RICH1's event-wide likelihood fit: the baseline for `rich1`, with nothing to train."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Arrays, Batch, Floats, UsageError, setting
from ringserve.detectors.rich1.calibration import Calibrator
from ringserve.detectors.rich1.events import Method
from ringserve.detectors.rich1.probabilities import probabilities
from ringserve.detectors.rich1.signature import CALIBRATED_SIGNATURE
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

    signature = CALIBRATED_SIGNATURE
    method: Method

    def __init__(self, bundle: Bundle, placement: Placement) -> None:
        super().__init__(bundle, placement)
        self.calibrator = Calibrator(bundle)
        self.bundle_format = self.calibrator.bundle_format

    def correct(self, scores: Floats, features: Floats) -> None:
        """Improve on the fit's ``scores``, in place."""

    def check(self, batch: Batch) -> None:
        self.calibrator.check(batch)

    def cost(self, batch: Batch) -> NDArray[np.float64]:
        return self.calibrator.cost(batch, self.method)

    def compute(self, batch: Batch, trace: Trace) -> Arrays:
        calibrator = self.calibrator
        found = calibrator.describe(self.method, batch)
        calibrator.report(found, trace)
        trace.features_done()
        self.correct(found.scores, found.features)
        chances = probabilities(found.starts, found.scores, calibrator.corrections.tail_power)
        outputs: Arrays = {"probabilities": chances, "status": found.status}
        trace.inference_done()
        if batch.details:
            outputs |= calibrator.details(batch, chances, found.status)
            trace.features_done()
        return outputs


class Rich1LikelihoodPipeline(FitPipeline):
    """The `rich1_likelihood` model."""

    def __init__(self, bundle: Bundle, placement: Placement) -> None:
        super().__init__(bundle, placement)
        self.method = self.calibrator.method(bundle.settings(Fitting).passes)
