"""Work out which of our features each column of a user's XGBoost model is."""

from collections.abc import Sequence

import xgboost

from ringserve.batch import UsageError, quoted
from ringserve.detectors.pfrich.features import (
    EMBEDDING,
    PAPER_FEATURES,
    TABULAR_FEATURES,
    feature_names,
)


def column_names(given: Sequence[str], trees: xgboost.Booster, width: int) -> tuple[str, ...]:
    """Take the names `given`, else the model's own, else the paper's order if it has none."""
    known = feature_names(width)
    remedy = f"list its columns with --features, from: {' '.join(TABULAR_FEATURES)} embedding"
    words = given or trees.feature_names or (*PAPER_FEATURES, "embedding")
    names = [n for word in words for n in (known[EMBEDDING:] if word == "embedding" else [word])]
    if unknown := [name for name in names if name not in known]:
        raise UsageError(
            f"the XGBoost model's feature {quoted(unknown[0])} is not one of ours; {remedy}"
        )
    if len(names) != trees.num_features():
        raise UsageError(
            f"the XGBoost model has {trees.num_features()} features, not {len(names)} "
            f"(the embedding is {width} wide); {remedy}"
        )
    return tuple(names)
