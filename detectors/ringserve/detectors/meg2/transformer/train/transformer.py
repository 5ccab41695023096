"""Train the Transformer on the hits that the first stage passes."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from ringserve.batch import Arrays
from ringserve.detectors.meg2.padding import Padder
from ringserve.detectors.meg2.samples import weights_of
from ringserve.detectors.meg2.selector import Selector
from ringserve.detectors.meg2.transformer.train.run import Run
from ringserve.networks.meg2 import HitFilter
from ringserve.training.weighting import Weighting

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
        hits, presence, tiles, tile_weights, label, weights = (
            torch.from_numpy(array).to(device) for array in batch.values()
        )
        logits = network(hits, presence, tiles, tile_weights).flatten(0, 1)
        mean = _loss(run.samples.weighting, logits, label.ravel(), (presence * weights).ravel())
        # That mean counted the padding.
        return mean * presence.numel() / presence.sum().clamp(min=1)

    network.to(device)
    run.fit(network, loss_at, _optimisers(network, learning_rate), steps, "transformer")


def _batches(selector: Selector, samples: Arrays) -> list[Arrays]:
    """Batches of samples of about the same length, so that little goes on padding."""
    selection = selector.of(samples)
    padder, rows = Padder(selection, samples["cluster_counts"]), selection.rows
    truth = {"label": samples["label"][rows], "weight": weights_of(samples)[rows]}
    groups = [part.tolist() for part in np.split(selection.counts.argsort(), _STEPS_A_DRAW)]
    return [
        padder.feeds(group) | {name: padder.pad(values, group) for name, values in truth.items()}
        for group in groups
    ]


def _loss(weighting: Weighting, logits: Tensor, label: Tensor, weights: Tensor) -> Tensor:
    """The mean cross entropy, split into signal or pileup and, for signal, which segment."""
    is_signal, segments = label > 0, logits[:, 1:]
    log_odds = segments.logsumexp(-1) - logits[:, 0]
    binary = weighting.binary_cross_entropy(log_odds, is_signal, weights)
    segment = weighting.cross_entropy(segments, (label - 1).clamp(min=0), weights * is_signal)
    return binary + _SEGMENT_WEIGHT * segment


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
