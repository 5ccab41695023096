"""Boost the four-species classifier and the dedicated two-species ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost
from tqdm import tqdm

from ringserve.batch import Floats, Ints, UsageError, setting
from ringserve.detectors.pfrich.features import EMBEDDING
from ringserve.detectors.pfrich.geometry import SPECIES
from ringserve.detectors.pfrich.hybrid.train.sample import Sample
from ringserve.training.weighting import Weighting

PAIRS = (("e", "pi"), ("pi", "K"))


@dataclass(frozen=True)
class TreeSettings:
    """The paper's by default."""

    rounds: int = setting(300, "Boosting rounds")
    depth: int = setting(6, "Depth of a tree")
    tree_learning_rate: float = setting(0.1, "The trees' learning rate")

    def __post_init__(self) -> None:
        if not min(self.rounds, self.depth, self.tree_learning_rate) > 0:
            raise UsageError("rounds, depth and tree_learning_rate must be positive")


class _Progress(xgboost.callback.TrainingCallback):
    def __init__(self, bar: "tqdm[Any]") -> None:
        super().__init__()
        self.bar = bar

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self.bar.update()
        return False


def boost(
    settings: TreeSettings, sample: Sample, columns: Ints, species: Sequence[str], seed: int
) -> xgboost.Booster:
    """Train on the training tracks of `species`, which become the classes in that order."""
    label_of = np.array([species.index(name) if name in species else -1 for name in SPECIES])
    rows = sample.train[label_of[sample.truth[sample.train]] >= 0]
    table = sample.features.table[rows]
    table[:, EMBEDDING:] = floor_to_grid(table[:, EMBEDDING:])
    labels, weights = label_of[sample.truth[rows]], sample.weights(rows)
    weighting = Weighting.of(weights)
    # XGBoost refuses negative weights, so those go into an objective of our own.
    data = xgboost.QuantileDMatrix(
        table[:, columns], labels, weight=None if weighting.signed else weights
    )

    def gradients(margins: Any, _: xgboost.DMatrix) -> tuple[Any, Any]:
        return weighting.tree_gradients(margins, labels, weights)

    objective = gradients if weighting.signed else None
    parameters: dict[str, Any] = {"objective": "binary:logistic"}
    if len(species) > 2:
        parameters = {"objective": "multi:softprob", "num_class": len(species)}
    parameters |= {"max_depth": settings.depth, "eta": settings.tree_learning_rate, "seed": seed}
    title = f"pfRICH trees {'/'.join(species)}"
    with tqdm(desc=title, total=settings.rounds, unit="round", mininterval=1) as bar:
        return xgboost.train(
            parameters, data, settings.rounds, obj=objective, callbacks=[_Progress(bar)]
        )


def floor_to_grid(embeddings: Floats) -> Floats:
    """Round each column down to a power of two near a sixteenth of its spread.

    XGBoost splits at values that it has seen. Many tracks share the empty image's embedding, and
    on a split there, each engine's rounding would pick the leaf. This moves the splits to the grid,
    where floor(x) < t is the same as x < t, so that serving needs no rounding.
    """
    step = np.exp2(np.round(np.log2(np.maximum(embeddings.std(axis=0) / 16, 2**-10))))
    return np.asarray(np.floor(embeddings / step) * step, np.float32)
