"""Train the first stage a round at a time, each on the hits that the earlier ones pass."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from ringserve.batch import Arrays, Floats, UsageError
from ringserve.detectors.meg2.first_stage import ALL_FEATURES, FirstStage
from ringserve.detectors.meg2.samples import quantiles, weights_of
from ringserve.detectors.meg2.selector import Selector
from ringserve.detectors.meg2.transformer.train.run import Run

WIDTH = 32
_HITS_A_STEP, _STEPS_A_DRAW, _SAMPLES_A_DRAW = 2048, 150, 1024
_LEARNING_RATE = 1e-2
# A hit just above the cut has next to no weight, so the cut sits below those it should keep.
_CUT_MARGIN = 0.3


def add_round(selector: Selector, run: Run, steps: int, signal_loss: float) -> Selector:
    """``selector`` with one more round, whose cut costs about ``signal_loss`` of the signal."""
    title = f"round-{len(selector.stage.cuts) + 1}"

    @lru_cache(maxsize=1)
    def draw(number: int) -> tuple[Tensor, Tensor, Tensor]:
        count = min(_SAMPLES_A_DRAW, 8 * steps)
        return _hits(selector, run.draw(title, number, count))

    first = draw(0)[0]
    centre, spread = first.mean(0), first.std(0).clamp(min=0.1)
    torch.manual_seed(run.seed)
    network = nn.Sequential(
        nn.Linear(len(centre), WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU(),
        nn.Linear(WIDTH, 1),
    )  # fmt: skip

    def log_odds(features: Tensor) -> Tensor:
        scores: Tensor = network((features - centre) / spread)
        return scores[:, 0]

    def loss_at(step: int) -> Tensor:
        features, is_signal, weights = draw(step // _STEPS_A_DRAW)
        rng = run.rng(f"{title}-hits", step)
        rows = torch.from_numpy(rng.integers(len(features), size=_HITS_A_STEP))
        scores = log_odds(features.index_select(0, rows))
        return run.samples.weighting.binary_cross_entropy(scores, is_signal[rows], weights[rows])

    optimiser = torch.optim.AdamW(network.parameters(), _LEARNING_RATE, fused=True)
    run.fit(network, loss_at, [optimiser], steps, title)

    with torch.no_grad():
        fresh = run.draw(f"{title}-cut", 0, min(4096, 8 * steps))
        features, is_signal, weights = _hits(selector, fresh)
        signal = log_odds(features[is_signal]).numpy()
        cut = float(quantiles(signal, weights[is_signal].numpy(), 1 - signal_loss)) - _CUT_MARGIN
        entry, hidden, score = (layer for layer in network if isinstance(layer, nn.Linear))
        entry.weight.div_(spread)
        entry.bias.sub_(entry.weight @ centre)
        unseen = len(ALL_FEATURES) - len(centre)
        widened = np.pad(_packed(entry), ((0, 0), (0, unseen)))
        new = widened, _packed(hidden), _packed(score), np.array(cut, np.float32)
    earlier = selector.stage if len(selector.stage.cuts) else FirstStage.absent(WIDTH)
    pairs = zip(earlier, new, strict=True)
    stage = FirstStage(*(np.concatenate([old, [added]], dtype=np.float32) for old, added in pairs))
    return replace(selector, stage=stage)


def _hits(selector: Selector, samples: Arrays) -> tuple[Tensor, Tensor, Tensor]:
    """The features of the hits that pass, whether each is signal, and its weight."""
    selection = selector.of(samples)
    is_signal, weights = samples["label"][selection.rows] > 0, weights_of(samples)[selection.rows]
    if not weights[is_signal].sum() > 0:
        raise UsageError("no signal passes the first stage; check the labels, or give more samples")
    features = torch.from_numpy(selection.features)
    return features, torch.from_numpy(is_signal), torch.from_numpy(weights)


def _packed(layer: nn.Linear) -> Floats:
    return np.column_stack([layer.bias.numpy(), layer.weight.numpy()])
