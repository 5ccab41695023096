"""The baseline: boosted trees that judge each hit on its own features and its neighbours'."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xgboost
from numpy.typing import NDArray

from ringserve.batch import Arrays
from ringserve.detectors.meg2.first_stage import FirstStage
from ringserve.detectors.meg2.neighbours import FIRST_ARC
from ringserve.detectors.meg2.samples import in_parts, weights_of
from ringserve.detectors.meg2.selector import Selector
from ringserve.training.weighting import Weighting

_PARAMETERS = {"objective": "binary:logistic", "max_depth": 7, "eta": 0.2, "max_bin": 64}
_PILEUP_SHARE = 0.2


@dataclass(frozen=True)
class Baseline:
    """Trained trees, and the selector that gives their features."""

    selector: Selector
    trees: xgboost.Booster

    @classmethod
    def train(cls, calibrated: Selector, samples: Arrays, trees: int) -> "Baseline":
        selector = replace(calibrated, stage=_undecided())
        chosen = selector.of(samples)
        is_signal = samples["label"][chosen.rows] > 0
        # Pileup is nine hits in ten, and a share of it ranks the hits as well as all of it.
        used = is_signal | (np.random.default_rng(0).random(len(is_signal)) < _PILEUP_SHARE)
        truth, weights = is_signal[used], weights_of(samples)[chosen.rows][used]
        table, weighting = xgboost.DMatrix(chosen.features[used, :FIRST_ARC]), Weighting.of(weights)
        if weighting.signed:

            def gradients(margins: NDArray[Any], _: xgboost.DMatrix) -> tuple[Any, Any]:
                return weighting.tree_gradients(margins, truth, weights)

            even_odds = _PARAMETERS | {"base_score": 0.5}
            return cls(selector, xgboost.train(even_odds, table, trees, obj=gradients))
        table.set_info(label=truth, weight=weights / weighting.mean)
        return cls(selector, xgboost.train(_PARAMETERS, table, trees))

    def score(self, samples: Arrays) -> NDArray[np.float64]:
        """A number for each hit, which is higher for signal."""
        scores = []
        for part in in_parts(samples):
            chosen = self.selector.of(part)
            scores.append(np.zeros(len(part["hits"])))
            scores[-1][chosen.rows] = self.trees.inplace_predict(chosen.features[:, :FIRST_ARC])
        return np.concatenate(scores)


def _undecided() -> FirstStage:
    """One round that gives every hit even odds and passes it, so that neighbours count alike."""
    layers = (np.zeros((1, *empty.shape[1:]), np.float32) for empty in FirstStage.absent(1))
    return FirstStage(*layers)._replace(cuts=np.full(1, -10, np.float32))
