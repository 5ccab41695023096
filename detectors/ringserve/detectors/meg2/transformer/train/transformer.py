"""Train the Transformer on the hits that the first stage passes."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from ringserve.batch import Arrays
from ringserve.detectors.meg2.padding import Padder
from ringserve.detectors.meg2.selector import Selector
from ringserve.detectors.meg2.transformer.train.run import Run
from ringserve.networks.meg2 import HitFilter

_STEPS_A_DRAW = 8
# Telling signal from pileup is the job; telling segments apart must not crowd it out.
_SEGMENT_WEIGHT = 0.2


def train_transformer(
    network: HitFilter,
    selector: Selector,
    run: Run,
    steps: int,
    batch_size: int,
    learning_rate: float,
    device: torch.device,
) -> None:
    """Train ``network`` in place."""

    @lru_cache(maxsize=1)
    def draw(number: int) -> list[Arrays]:
        samples = run.draw("transformer", number, _STEPS_A_DRAW * batch_size)
        batches = _batches(selector, samples)
        return [batches[i] for i in run.rng("order", number).permutation(_STEPS_A_DRAW)]

    def loss_at(step: int) -> Tensor:
        batch = draw(step // _STEPS_A_DRAW)[step % _STEPS_A_DRAW]
        hits, weights, tiles, tile_weights, label = (
            torch.from_numpy(array).to(device) for array in batch.values()
        )
        losses = _losses(network(hits, weights, tiles, tile_weights), label)
        return (losses * weights).sum() / weights.sum().clamp(min=1)

    network.to(device)
    run.fit(network, loss_at, _optimisers(network, learning_rate), steps, "transformer")


def _batches(selector: Selector, samples: Arrays) -> list[Arrays]:
    """Batches of samples of about the same length, so that little goes on padding."""
    selection = selector.of(samples)
    padder, label = Padder(selection, samples["cluster_counts"]), samples["label"][selection.rows]
    groups = [part.tolist() for part in np.split(selection.counts.argsort(), _STEPS_A_DRAW)]
    return [padder.feeds(group) | {"label": padder.pad(label, group)} for group in groups]


def _losses(logits: Tensor, label: Tensor) -> Tensor:
    """Each hit's cross entropy, split into signal or pileup and, for signal, which segment."""
    is_signal, segments = (label > 0).float(), logits[..., 1:]
    signal = segments.logsumexp(-1)
    binary = nn.functional.binary_cross_entropy_with_logits(
        signal - logits[..., 0], is_signal, reduction="none"
    )
    segment = signal - logits.gather(-1, label[..., None])[..., 0]
    return binary + _SEGMENT_WEIGHT * is_signal * segment


def _optimisers(network: HitFilter, learning_rate: float) -> list[torch.optim.Optimizer]:
    """Muon for the matrices, as it learns from far fewer samples, and AdamW for the rest."""
    matrices: list[nn.Parameter] = []
    rest: list[nn.Parameter] = []
    for name, values in network.named_parameters():
        inner = values.ndim == 2 and not name.startswith(("head", "embed_tiles"))
        (matrices if inner else rest).append(values)
    return [
        torch.optim.Muon(matrices, learning_rate, 0.02, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(rest, learning_rate, weight_decay=0.0, fused=True),
    ]
