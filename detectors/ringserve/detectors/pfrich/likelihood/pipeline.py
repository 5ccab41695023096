"""The pfRICH's per-track likelihood: the baseline for `pfrich`, with nothing to train."""

from dataclasses import dataclass

from ringserve.batch import Arrays, Batch
from ringserve.detectors.pfrich.likelihood.overlaps import allow_for_overlaps
from ringserve.detectors.pfrich.pipeline import RingPipeline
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
        self.overlap_chance = bundle.settings(BundleSettings).overlap_chance
        self.usual_strays = 2.0 * self.detector.stray_hits
        if self.overlap_chance:
            self.bundle_format = 2

    def compute(self, batch: Batch, trace: Trace) -> Arrays:
        found = self.reconstruct(batch, trace)
        posteriors = found.features.posteriors()
        if self.overlap_chance:
            counts = found.clean_hits, batch.counts["tracks"]
            allow_for_overlaps(
                *counts, found.rings, self.usual_strays, self.overlap_chance, posteriors
            )
        return self.outputs(found, posteriors, batch.details)
