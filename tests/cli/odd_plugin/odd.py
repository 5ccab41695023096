"""Two models that share no name with ours: a classifier of pulses, and a regression."""

from dataclasses import dataclass, replace

import numpy as np

from ringserve.batch import Input, Output, Signature
from ringserve.export.writer import write_bundle
from ringserve.runtime import Manifest, ModelFamily, Pipeline

SORTER = ModelFamily("odd:Sorter", train="odd", simulate="odd")
GAUGE = ModelFamily("odd:Gauge", train="odd", simulate="odd")


@dataclass(frozen=True)
class Settings:
    family: str = "sorter"


class Sorter(Pipeline):
    signature = Signature(
        (Input("pulses", "pulse_counts", ("height",), ("",), 10),),
        (Output("scores", "pulses", ("gamma", "$neutron/2")),),
        Output("kind", "pulses", dtype="int64"),
    )

    def cost(self, batch):
        return np.ones(batch.events)

    def compute(self, batch, trace):
        neutron = 1 / (1 + np.exp(-2 * batch.arrays["pulses"]))
        return {"scores": np.hstack([1 - neutron, neutron])}


class Gauge(Sorter):
    signature = replace(
        Sorter.signature, outputs=(Output("energy", "pulses"),), truth=Output("deposit", "pulses")
    )

    def compute(self, batch, trace):
        return {"energy": batch.arrays["pulses"][:, 0].copy()}


def simulate(events, seed, settings=None):
    rng = np.random.default_rng(seed)
    kind = rng.integers(2, size=2 * events)
    pulses = rng.normal(2 * kind - 1)[:, None].astype(np.float32)
    counts = np.full(events, 2)
    return {"pulses": pulses, "pulse_counts": counts, "kind": kind, "deposit": pulses[:, 0]}


def train(settings, data, destination):
    print("Learnt from", {name: len(values) for name, values in sorted(data.items())})
    return write_bundle(destination, Manifest(settings.family, {}), {}, simulate(2, 0))
