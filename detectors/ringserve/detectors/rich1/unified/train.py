"""``ringserve train rich1``."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from ringserve.batch import Arrays, Floats, Ints, UsageError, setting
from ringserve.detectors.rich1 import simulation
from ringserve.detectors.rich1.calibration import Fitter
from ringserve.detectors.rich1.constants import Corrections
from ringserve.detectors.rich1.probabilities import HYPOTHESES
from ringserve.detectors.rich1.signature import batch_of
from ringserve.detectors.rich1.unified.examples import Examples, examples_of
from ringserve.detectors.rich1.unified.export import Description, write_model
from ringserve.detectors.rich1.unified.pipeline import Detail
from ringserve.detectors.rich1.unified.samples import Sample, varied_samples
from ringserve.export.writer import Destination, plain
from ringserve.networks.rich1 import Scorer
from ringserve.training.held_out import HeldOut
from ringserve.training.loop import fit, recipe_of, torch_device
from ringserve.training.weighting import Weighting

TAKES_WEIGHTS = True

_USUAL_STEPS = 15_000
# A small file is not shown more often than this, or the network would learn it by heart.
_MOST_EPOCHS = 30
# A rarer species is not weighted up any further in the held-out figure, or it would be all noise.
_RAREST = 0.05


@dataclass(frozen=True)
class Settings:
    """How to train `rich1`."""

    events: int = setting(8_000, "Events to simulate when there is no --data", common=True)
    steps: int | None = setting(
        None,
        f"Training steps (default: {_USUAL_STEPS}, or {_MOST_EPOCHS} epochs if that is fewer)",
        common=True,
    )
    batch_size: int = setting(1024, "Tracks in a step")
    learning_rate: float = setting(0.02, "Peak learning rate")
    widths: tuple[int, ...] = setting((32, 16), "Widths of the network's hidden layers")
    seed: int = setting(0, "Seed of the simulation and the training", common=True)
    device: Literal["cpu", "cuda"] = setting("cpu", "Where to train")
    tail_power: int = setting(8, "Odds fall as this power of a large deficit in ln L; 0 for exp")
    detail: Detail = field(default_factory=Detail)
    usual: simulation.Settings = field(default_factory=simulation.Settings)

    def __post_init__(self) -> None:
        counts = (self.events, self.batch_size, 1 if self.steps is None else self.steps)
        if min(*counts, min(self.widths, default=0)) < 1 or not 0 < self.learning_rate < np.inf:
            raise UsageError("events, steps, batch_size, learning_rate and widths must be positive")
        if self.seed < 0:
            raise UsageError(f"seed must not be negative, not {self.seed}")


def train(settings: Settings, data: Arrays | None, destination: Destination) -> Path:
    """Train on ``data``, or on a spread of simulated events, and write the bundle."""
    device, detector = torch_device(settings.device), settings.usual.detector
    corrections = Corrections(True, True, settings.tail_power)
    samples: Iterable[Sample]
    if data:
        constants = Fitter(detector, corrections).typical_constants(batch_of(data))
        samples = [Sample(data, constants)]
    else:
        constants = settings.usual.constants
        samples = varied_samples(settings.events, settings.seed, settings.usual)
    examples = examples_of(samples, detector, corrections, settings.detail, settings.seed)
    shown = np.flatnonzero(~examples.held_out)
    tracks, weighting = len(shown), Weighting.of(examples.weights[shown])
    steps = settings.steps or min(_USUAL_STEPS, _MOST_EPOCHS * tracks // settings.batch_size + 1)

    torch.manual_seed(settings.seed)
    corrections = corrections.starting_from(constants)
    described = Description(detector, settings.detail, settings.widths, calibration=corrections)
    scorer = described.build().to(device)
    untrained = _held_out_probabilities(scorer, examples, device)

    def loss_at(step: int) -> torch.Tensor:
        rows = np.random.default_rng([settings.seed, step]).choice(shown, settings.batch_size)
        log_priors, species, weights = (
            torch.from_numpy(array.take(rows, axis=0)).to(device)
            for array in (examples.log_priors, examples.species, examples.weights)
        )
        logits = _logits(scorer, examples, rows, device) + log_priors
        return weighting.cross_entropy(logits, species, weights)

    fit(
        scorer,
        loss_at,
        [torch.optim.AdamW(scorer.parameters(), settings.learning_rate, fused=True)],
        steps=steps,
        title="training",
        checkpoint=destination.checkpoints / "scorer.pt",
        recipe=recipe_of(settings, data),
    )
    held_out = _held_out(examples).judge(
        _held_out_probabilities(scorer, examples, device), {"the likelihood": untrained}, untrained
    )
    made = {"data": "file" if data else "simulation", "tracks": tracks, "steps": steps}
    return write_model(
        scorer, destination, made | {"training": plain(settings), "held_out": held_out}
    )


def _logits(scorer: Scorer, examples: Examples, rows: Ints, device: torch.device) -> torch.Tensor:
    """[tracks, species], for equal priors. A species without a ring scores 0, as in serving."""
    rings = examples.starts[rows, None] + np.arange(HYPOTHESES)
    lit = rings < examples.starts[rows + 1, None]
    rings = rings[lit]
    features, scores, slots = (
        torch.from_numpy(array).to(device)
        for array in (examples.features.take(rings, 0), examples.scores[rings], np.flatnonzero(lit))
    )
    dark = torch.zeros(lit.size, device=device)
    return dark.index_add(0, slots, scores + scorer(features)[:, 0]).view(lit.shape)


@torch.no_grad()
def _held_out_probabilities(scorer: Scorer, examples: Examples, device: torch.device) -> Floats:
    logits = _logits(scorer, examples, np.flatnonzero(examples.held_out), device)
    return logits.softmax(dim=1).cpu().numpy()


def _held_out(examples: Examples) -> HeldOut:
    """Weighted so that the species are about equally common at each momentum, as is assumed."""
    species, counts = (
        examples.species[examples.held_out],
        np.exp(examples.log_priors[examples.held_out]),
    )
    shares = counts[np.arange(len(species)), species] / counts.sum(axis=1)
    return HeldOut(species, examples.weights[examples.held_out] / np.maximum(shares, _RAREST))
