"""Keep a user's trees from splitting on the rounding error of an embedding.

XGBoost splits at values that it has seen, and many tracks share one embedding, such as the empty
image's. In the author's code they all go to the upper side, whereas here the last digit would
decide. So each threshold on the embedding is lowered by as much as the two CNNs' roundings differ.
"""

import json
from collections.abc import Callable, Sequence

import numpy as np
import xgboost

from ringserve.batch import Floats
from ringserve.detectors.pfrich.features import EMBEDDING, feature_names
from ringserve.detectors.pfrich.hybrid.encoder import Encoder
from ringserve.detectors.pfrich.images import Images

SAFETY = 2.0


def rounding_errors(
    served: Encoder, original: Callable[[Floats], Floats], images: Images
) -> Floats:
    """Return the largest difference between the two, in each column of the embedding."""
    rows = np.arange(len(images.starts) - 1)
    ours = np.empty((len(rows), EMBEDDING + served.width), np.float32)
    served.embed(images, ours)
    theirs = original(images.dense(rows, served.size))
    return np.asarray(np.abs(ours[:, EMBEDDING:] - theirs).max(axis=0))


def lowered(trees: xgboost.Booster, features: Sequence[str], errors: Floats) -> xgboost.Booster:
    """Return a copy of `trees` whose splits on the embedding lie lower, by a few `errors`."""
    margins = dict(zip(feature_names(len(errors))[EMBEDDING:], SAFETY * errors, strict=True))
    model = json.loads(trees.save_raw("json"))
    booster = model["learner"]["gradient_booster"]
    for tree in booster.get("gbtree", booster)["model"].get("trees", ()):
        for node, column in enumerate(tree["split_indices"]):
            if tree["left_children"][node] >= 0:
                tree["split_conditions"][node] -= float(margins.get(features[column], 0))
    return xgboost.Booster(model_file=bytearray(json.dumps(model).encode()))
