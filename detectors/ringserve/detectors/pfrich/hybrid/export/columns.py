"""Work out which feature each column of a user's XGBoost model is."""

from collections.abc import Sequence

import xgboost

from ringserve.batch import UsageError, quoted
from ringserve.detectors.pfrich.features import (
    EMBEDDING,
    PAPER_FEATURES,
    TABULAR_FEATURES,
    feature_names,
)
from ringserve.detectors.pfrich.signature import TRACK_COLUMNS


def column_names(
    given: Sequence[str], trees: xgboost.Booster, width: int, own: Sequence[str]
) -> tuple[str, ...]:
    """Take the names `given`, else the model's own, else the paper's order if it has none."""
    embedding = feature_names(width)[EMBEDDING:]
    known = dict.fromkeys((*TABULAR_FEATURES, *TRACK_COLUMNS, *own))
    remedy = (
        f"list its columns with --features, from: {' '.join(known)} embedding. "
        "Any that you compute yourself go in --track-columns too"
    )
    words = given or trees.feature_names or (*PAPER_FEATURES, "embedding")
    names = [name for word in words for name in (embedding if word == "embedding" else [word])]
    if unknown := [name for name in names if name not in (*known, *embedding)]:
        raise UsageError(
            f"the XGBoost model's feature {quoted(unknown[0])} is not one of ours; {remedy}"
        )
    if len(names) != trees.num_features():
        raise UsageError(
            f"the XGBoost model has {trees.num_features()} features, not {len(names)} "
            f"(the embedding is {width} wide); {remedy}"
        )
    if unused := [name for name in own if name not in names]:
        raise UsageError(f"no feature is the track column {unused[0]}; {remedy}")
    return tuple(names)
