"""What is checked: bundles, the requests for them, and the CPU's answers to those."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ringserve.batch import Arrays, Floats
from ringserve.bench.workload import requests_of, usual_requests
from ringserve.detectors.rich1 import simulation
from ringserve.runtime import Pipeline, load
from ringserve.runtime.engines import Library

PLAIN, FUSED, FUSED_FLOAT16 = "yolo_plain", "yolo_fused", "yolo_fused_float16"
CNN, TRANSFORMER = "dense_cnn", "transformer"
UNTRAINED = (PLAIN, FUSED, FUSED_FLOAT16, CNN, TRANSFORMER)
SHIPPED_WITH_NETWORKS = ("rich1_yolo", "pfrich", "meg2")

_RINGS = 118
"""The RICH1 paper's event."""
_PFRICH_EVENTS = 48
_REQUESTS = 3
_MOMENTA = (2.0, 100.0)


@dataclass(frozen=True)
class Case:
    """A bundle on the CPU, with requests that differ from each other and its answers to them."""

    on_cpu: Pipeline
    requests: list[dict[str, Any]]
    expected: list[Floats]

    @classmethod
    def of(cls, folder: Path, engine: Library) -> "Case":
        on_cpu = load(folder, engine=engine)
        requests = _requests(on_cpu.bundle.manifest.pipeline)
        return cls(on_cpu, requests, [on_cpu.run(**each)["probabilities"] for each in requests])

    @property
    def name(self) -> str:
        return self.on_cpu.bundle.name

    def together(self) -> Arrays:
        """All the requests as one, which needs a larger shape than any of them."""
        inputs, requests = self.on_cpu.signature.inputs, self.requests
        rows = {x.name: np.concatenate([each[x.name] for each in requests]) for x in inputs}
        return rows | {
            x.counts: np.concatenate([each.get(x.counts, [len(each[x.name])]) for each in requests])
            for x in inputs
        }


@cache
def _requests(family: str) -> list[Arrays]:
    if family != "rich1_yolo":
        return usual_requests(family, _REQUESTS, _PFRICH_EVENTS if family == "pfrich" else 1)
    requests = []
    # A third of a usual event's tracks are too slow for any bin, so these events have more.
    tracked = simulation.Settings(min_particles=190, max_particles=190, tracked_fraction=1.0)
    for event in requests_of(family, simulation.simulate(10 * _REQUESTS, 0, tracked)):
        momenta = event["tracks"][:, 2]
        tracks = event["tracks"][(momenta > _MOMENTA[0]) & (momenta < _MOMENTA[1])]
        if len(tracks) >= _RINGS:
            requests.append({"hits": event["hits"], "tracks": tracks[:_RINGS]})
    return requests[:_REQUESTS]
