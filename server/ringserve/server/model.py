"""One version of one model, as it is served."""

import timeit
from typing import Any

from ringserve.batch import UNLIMITED
from ringserve.runtime import Pipeline, Trace
from ringserve.server.costs import CALL_COST, CostModel
from ringserve.server.scheduler import Batcher
from ringserve.server.settings import Settings
from ringserve.server.stats import ModelStats


class Model:
    """A verified and warm pipeline with its batcher."""

    def __init__(self, pipeline: Pipeline, settings: Settings) -> None:
        bundle = pipeline.bundle
        self.pipeline = pipeline
        self.name, self.version = bundle.name, bundle.version
        self.provenance = {
            "checksum": bundle.checksum,
            "device": pipeline.device,
            "precision": bundle.manifest.precision,
        }
        self.reply_heads: dict[object, Any] = {}
        """For each codec, the part of a reply that never changes."""
        self.share_flags = [spec.share_flag for spec in pipeline.signature.inputs if spec.shareable]
        self.stats = ModelStats(pipeline.signature)
        threads = settings.device_threads if pipeline.offloaded else settings.model_threads
        self.batcher = Batcher(pipeline, _first_costs(pipeline), self.stats, threads)


def _first_costs(pipeline: Pipeline) -> CostModel:
    if (sample := pipeline.sample()) is None:
        return CostModel(CALL_COST, 1e-6 * CALL_COST)
    batch = pipeline.admit(sample, UNLIMITED)
    times = timeit.repeat(lambda: pipeline.answer(batch, Trace()), repeat=3, number=1)
    return CostModel(float(pipeline.cost(batch).sum()) + CALL_COST, min(times))
