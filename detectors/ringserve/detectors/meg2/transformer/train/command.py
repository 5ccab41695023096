"""``ringserve train meg2``: the calibration, the first stage, the Transformer, the thresholds."""

from dataclasses import asdict, astuple, dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch

from ringserve.batch import Arrays, UsageError, section, setting
from ringserve.detectors.meg2 import simulation
from ringserve.detectors.meg2.faults import Spread
from ringserve.detectors.meg2.geometry import Detector
from ringserve.detectors.meg2.selector import CALIBRATION_SAMPLES, Selector
from ringserve.detectors.meg2.transformer.calibrate.measure import (
    Scores,
    measure_thresholds,
    with_z_levels,
)
from ringserve.detectors.meg2.transformer.export.bundle import Draft
from ringserve.detectors.meg2.transformer.export.torch_filter import new_network, torch_filter
from ringserve.detectors.meg2.transformer.train import samples
from ringserve.detectors.meg2.transformer.train.baseline import Baseline
from ringserve.detectors.meg2.transformer.train.rounds import add_round
from ringserve.detectors.meg2.transformer.train.run import Run
from ringserve.detectors.meg2.transformer.train.transformer import train_transformer
from ringserve.export.gpu import GpuOptions
from ringserve.export.writer import Destination
from ringserve.networks.meg2 import SIZES, Preset
from ringserve.training.loop import recipe_of, torch_device

TAKES_WEIGHTS = True

_STAGE, _SIMULATION = "first stage", "simulation, without --data"


class Plan(NamedTuple):
    """What the options of these names are when they are left out."""

    tracks: int
    steps: int
    learning_rate: float
    rounds: int


PLANS: dict[Preset, Plan] = {
    "compact": Plan(50_000, 4_000, 4e-3, 3),
    "paper": Plan(1_000_000, 200_000, 1e-3, 0),
}


@dataclass(frozen=True)
class Settings:
    """How to train `meg2`."""

    preset: Preset = setting(
        "compact",
        "The network's size, and with it tracks, steps, learning rate and rounds",
        common=True,
    )
    tracks: int | None = setting(None, "Signal tracks to simulate", group=_SIMULATION)
    steps: int | None = setting(None, "Training steps of the Transformer", common=True)
    learning_rate: float | None = setting(None, "Peak learning rate of the Transformer")
    batch_size: int = setting(16, "Samples in each step")
    rounds: int | None = setting(None, "Rounds of the first stage; 0 leaves it out", group=_STAGE)
    round_steps: int = setting(3000, "Training steps of each round", group=_STAGE)
    round_loss: float = setting(0.002, "Share of the signal that a round may drop", group=_STAGE)
    validation_samples: int = setting(4000, "Held-out samples that set the thresholds")
    baseline_trees: int = setting(150, "Boosted trees to compare with; 0 leaves them out")
    pileup: tuple[float, float] = setting(
        (30.0, 90.0), "Range of the pileup level", group=_SIMULATION
    )
    device: Literal["cpu", "cuda"] = setting("cpu", "Where the Transformer trains", common=True)
    seed: int = setting(0, "Seed of the simulation, the split and the training")
    spread: Spread = section(Spread, "faults added in training")
    response: simulation.Response = section(simulation.Response, _SIMULATION)
    detector: Detector = field(default_factory=Detector)
    gpu: GpuOptions = field(default_factory=GpuOptions)

    def __post_init__(self) -> None:
        values = vars(self) | self.plan._asdict()
        positive = "tracks steps learning_rate batch_size round_steps validation_samples"
        for name in positive.split():
            if not values[name] > 0:
                raise UsageError(f"{name} must be positive, not {values[name]}")
        for name in ("rounds", "baseline_trees", "seed"):
            if values[name] < 0:
                raise UsageError(f"{name} must not be negative")
        if not 0 <= self.round_loss <= 0.1:
            raise UsageError(f"round_loss must be from 0 to 0.1, not {self.round_loss}")
        low, high = (simulation.Settings(level).pileup for level in self.pileup)
        if low > high:
            raise UsageError("pileup takes the lowest level and then the highest")

    @property
    def plan(self) -> Plan:
        """The preset's plan, with whatever was given in its place."""
        given = {name: getattr(self, name) for name in Plan._fields}
        return PLANS[self.preset]._replace(**{n: v for n, v in given.items() if v is not None})


def train(settings: Settings, data: Arrays | None, destination: Destination) -> Path:
    """Train on `data`, or on simulated samples, and write the bundle."""
    device, plan = torch_device(settings.device), settings.plan
    source = _samples(settings, data).with_faults(settings.spread, settings.detector.wires)
    # What only the Transformer depends on is left out, so that another one reuses the rounds.
    shared = (
        plan.tracks, settings.round_steps, settings.round_loss, settings.validation_samples,
        settings.pileup, settings.seed,
        astuple(settings.spread), astuple(settings.response), astuple(settings.detector),
    )  # fmt: skip
    run = Run(source, settings.seed, destination.checkpoints, recipe_of(shared, data))
    first = run.draw("calibration", 0, min(CALIBRATION_SAMPLES, settings.batch_size * plan.steps))
    calibrated = selector = Selector.calibrated(settings.detector, first)
    for _ in range(plan.rounds):
        selector = add_round(selector, run, settings.round_steps, settings.round_loss)

    size, network = SIZES[settings.preset], new_network(selector, settings.preset, settings.seed)
    run = replace(run, recipe=recipe_of((run.recipe, size, plan, settings.batch_size), None))
    train_transformer(
        network, selector, run, plan.steps, settings.batch_size, plan.learning_rate, device
    )

    # A file is the user's own chamber. The simulation stands for any chamber within the spread.
    validation = sharp = source.validation
    if data is None:
        rng, spread, wires = run.rng("validation", 0), settings.spread, settings.detector.wires
        validation = source.faulty_validation(rng, spread, wires)
        sharp = source.faulty_validation(rng, replace(spread, max_z_coarsening=1), wires)
    baselines = {}
    if settings.baseline_trees:
        score = Baseline.train(calibrated, first, settings.baseline_trees).score(validation)
        baselines["boosted trees"] = np.column_stack([1 - score, score])
    draft = Draft(*torch_filter(network, selector, first), selector, validation)
    with draft.rehearse() as pipeline:
        scores = Scores.of(pipeline, validation)
        held_out = scores.held_out().judge(scores.columns(), baselines)
        thresholds = with_z_levels(measure_thresholds(scores), pipeline, sharp, source.z_resolution)
    provenance = {
        "torch": str(torch.__version__),
        "data": f"simulation, pileup {settings.pileup}" if data is None else "a file",
        "training": asdict(size) | plan._asdict() | {"seed": settings.seed},
        "faults": asdict(settings.spread),
        "held_out": held_out,
    }
    return draft.publish(thresholds, destination, provenance, settings.gpu)


def _samples(settings: Settings, data: Arrays | None) -> samples.Samples:
    rng, held_out = np.random.default_rng(settings.seed), settings.validation_samples
    if data is not None:
        return samples.from_file(rng, data, held_out, settings.response, settings.detector)
    return samples.simulated(
        rng, settings.plan.tracks, held_out, settings.pileup, settings.response, settings.detector
    )
