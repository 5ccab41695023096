"""Losses for weighted rows that stay sound when some weights are negative, as sWeights are.

Cross-entropy has no minimum then: a model gains without limit by giving a row of negative weight
no probability. So such a sample gets the loss

    -log(p[true] + f) - f * sum over k of log(p[k] + f),

with a small floor f. It is bounded, and like cross-entropy its expectation is least at the true
probabilities. It is linear in the weights, so the background that they subtract cancels in it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from ringserve.analysis.merit import Floats
from ringserve.batch import UsageError

_FLOOR = 1e-3
_LEAST_CURVATURE = 1e-6


@dataclass(frozen=True)
class Weighting:
    """What the losses must know of the whole sample. A batch's own sum could be 0 or negative."""

    mean: float = 1.0
    signed: bool = False

    @classmethod
    def of(cls, weights: ArrayLike | None) -> "Weighting":
        """The weighting of a whole training sample, which may have no weights."""
        if weights is None:
            return cls()
        weights = np.asarray(weights, dtype=np.float64)
        if not 0 < (total := weights.sum()) < np.inf:
            raise UsageError(f"the training rows' weights sum to {total:g}, which is not positive")
        return cls(float(weights.mean()), bool((weights < 0).any()))

    def cross_entropy(
        self, logits: torch.Tensor, truth: torch.Tensor, weights: torch.Tensor | None
    ) -> torch.Tensor:
        """The mean loss of a batch: ``logits`` is [rows, classes], and the others are [rows]."""
        if self.signed:
            logs = (logits.softmax(dim=1) + _FLOOR).log()
            losses = -logs.gather(1, truth[:, None])[:, 0] - _FLOOR * logs.sum(dim=1)
        else:
            losses = torch.nn.functional.cross_entropy(logits, truth, reduction="none")
        return losses.mean() if weights is None else (losses * weights).mean() / self.mean

    def binary_cross_entropy(
        self, logits: torch.Tensor, truth: torch.Tensor, weights: torch.Tensor | None
    ) -> torch.Tensor:
        """`cross_entropy` for one logit a row, which speaks for the rows whose truth is 1."""
        both = torch.stack([torch.zeros_like(logits), logits], dim=1)
        return self.cross_entropy(both, truth.long(), weights)

    def tree_gradients(
        self, margins: NDArray[Any], truth: NDArray[Any], weights: NDArray[Any]
    ) -> tuple[Floats, Floats]:
        """The bounded loss as a custom objective of XGBoost, which refuses negative weights.

        ``margins`` is [rows, classes], or [rows] for two classes. The curvature only sets the size
        of a step, and takes each weight's magnitude so that it stays positive.
        """
        binary = margins.ndim == 1
        logits = np.stack([np.zeros_like(margins), margins], axis=1) if binary else margins
        p = torch.from_numpy(logits.astype(np.float64)).softmax(dim=1).numpy()
        pull = p * (np.eye(p.shape[1])[truth.astype(np.int64)] + _FLOOR) / (p + _FLOOR)
        scale = (weights / self.mean)[:, None]
        gradient = scale * (p * pull.sum(axis=1, keepdims=True) - pull)
        curvature = np.abs(scale) * np.maximum(2 * p * (1 - p), _LEAST_CURVATURE)
        return (gradient[:, 1], curvature[:, 1] / 2) if binary else (gradient, curvature)
