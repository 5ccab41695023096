"""Train the CNN on its own, under a small classifier that is then thrown away."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import nn

from ringserve.batch import UsageError, setting
from ringserve.detectors.pfrich.features import ETA, MOMENTUM
from ringserve.detectors.pfrich.geometry import SPECIES
from ringserve.detectors.pfrich.hybrid.train.sample import Sample
from ringserve.networks.pfrich import Encoder
from ringserve.training.loop import fit, torch_device
from ringserve.training.weighting import Weighting


@dataclass(frozen=True)
class CnnSettings:
    """The encoder, and how it is trained."""

    filters: tuple[int, ...] = setting((32, 64, 128), "Filters of each convolution")
    embedding_width: int = setting(64, "Width of the embedding")
    batch_size: int = setting(64, "Images in a step")
    cnn_learning_rate: float = setting(2e-3, "The CNN's peak learning rate")
    sparsity: float = setting(0.1, "Penalty on the CNN's active units; fewer are quicker to serve")
    bfloat16: bool = setting(False, "Train the CNN in mixed precision; quicker on recent hardware")
    device: Literal["cpu", "cuda"] = setting("cpu", "Where the CNN trains")

    def __post_init__(self) -> None:
        if min(*self.filters, self.embedding_width, self.batch_size, self.cnn_learning_rate) <= 0:
            raise UsageError(
                "filters, embedding_width, batch_size and cnn_learning_rate must be positive"
            )
        if not self.sparsity >= 0:
            raise UsageError(f"sparsity must not be negative, not {self.sparsity}")


def activity(activations: torch.Tensor) -> torch.Tensor:
    """mean|a| / rms(a), the square root of the active share. Rescaling a layer cannot lower it."""
    mean, square = activations.mean(dtype=torch.float32), activations.square().mean()
    return mean * (square.float() + 1e-12).rsqrt()


def train_encoder(
    settings: CnnSettings,
    sample: Sample,
    size: int,
    *,
    steps: int,
    seed: int,
    checkpoint: Path,
    recipe: str,
) -> Encoder:
    """Learn species from images. The classifier also sees p and eta, which set a ring's size."""
    device = torch_device(settings.device)
    torch.manual_seed(seed)
    encoder = Encoder(settings.filters, settings.embedding_width)
    classifier = nn.Sequential(
        nn.Linear(settings.embedding_width + 2, 64), nn.ReLU(), nn.Linear(64, len(SPECIES))
    )
    network = nn.ModuleList([encoder, classifier]).to(device)
    table = sample.features.table
    context = np.stack([np.log(table[sample.train, MOMENTUM]), table[sample.train, ETA]], axis=1)
    context = (context - context.mean(axis=0)) / (context.std(axis=0) + 1e-6)
    weights = sample.weights(sample.train)
    weighting = Weighting.of(weights)

    def loss_at(step: int) -> torch.Tensor:
        drawn = np.random.default_rng([seed, step]).integers(len(context), size=settings.batch_size)
        rows = sample.train[drawn]
        arrays = sample.features.images.dense(rows, size), context[drawn], sample.truth[rows]
        images, kinematics, truth = (torch.from_numpy(array).to(device) for array in arrays)
        with torch.autocast(device.type, torch.bfloat16, enabled=settings.bfloat16):
            *hidden, last = encoder.stages(images.to(memory_format=torch.channels_last))
        logits = classifier(torch.cat([encoder.embed(last.float()), kinematics], dim=1))
        loss = weighting.cross_entropy(logits, truth, torch.from_numpy(weights[drawn]).to(device))
        return loss + settings.sparsity * sum(activity(stage) for stage in hidden)

    optimiser = torch.optim.AdamW(network.parameters(), settings.cnn_learning_rate)
    fit(
        network,
        loss_at,
        [optimiser],
        steps=steps,
        title="pfRICH encoder",
        checkpoint=checkpoint,
        recipe=recipe,
    )
    return encoder.cpu()
