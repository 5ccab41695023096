"""The pfRICH's per-track likelihood: the baseline for `pfrich`, with nothing to train."""

from dataclasses import dataclass

from ringserve.batch import Arrays, Batch
from ringserve.detectors.pfrich.answers import named_outputs
from ringserve.detectors.pfrich.likelihood.identify import identify_events
from ringserve.detectors.pfrich.method import without_names
from ringserve.detectors.pfrich.pipeline import RingPipeline
from ringserve.detectors.pfrich.reconstruction import events_of
from ringserve.runtime import Bundle, Placement
from ringserve.runtime.pipeline import Trace


@dataclass(frozen=True)
class BundleSettings:
    """The `settings` of a manifest that only the likelihood reads."""

    overlap_chance: float = 0.0


class PfrichLikelihoodPipeline(RingPipeline):
    """The `pfrich_likelihood` model."""

    def __init__(self, bundle: Bundle, placement: Placement) -> None:
        super().__init__(bundle, placement)
        chance = float(bundle.settings(BundleSettings).overlap_chance)
        if chance:
            self.bundle_format = 2
        self._fields = without_names(self.method)
        usual_strays = 2.0 * self.detector.stray_hits
        self._tempering = usual_strays, chance, float(self.safeguards.min_probability)

    def compute(self, batch: Batch, trace: Trace) -> Arrays:
        probabilities, angles, status, rings, (clean_hits, start_times) = identify_events(
            self._fields, self.efficiency, events_of(batch), *self._tempering
        )
        self.note(batch, trace, clean_hits, start_times)
        return named_outputs(probabilities, angles, status, rings if batch.details else None)
