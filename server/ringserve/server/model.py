"""One version of one model, as it is served."""

import timeit
from typing import Any

from ringserve.batch import UNLIMITED
from ringserve.runtime import Pipeline, Trace
from ringserve.runtime.loading import reference
from ringserve.server.pace import Pace
from ringserve.server.queue import Queue
from ringserve.server.scheduler import Lane
from ringserve.server.settings import Settings


class Model:
    """A verified and warm pipeline with its lane."""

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
        """For each transport, the part of a reply that never changes."""
        queue = Queue(settings.queue_rows, settings.queue_mib << 20)
        threads = settings.device_lane_threads if pipeline.offloaded else settings.lane_threads
        self.lane = Lane(pipeline, _first_pace(pipeline), queue, threads)
        self.stats, self.queue = self.lane.tally, queue


def _first_pace(pipeline: Pipeline) -> Pace:
    batch = pipeline.admit(reference(pipeline)[0], UNLIMITED)
    times = timeit.repeat(lambda: pipeline.answer(batch, Trace()), repeat=3, number=1)
    return Pace(float(pipeline.cost(batch).sum()), min(times))
