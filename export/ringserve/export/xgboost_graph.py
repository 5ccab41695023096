"""An XGBoost classifier as an ONNX graph that has been shown to give the same probabilities."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import xgboost
from onnx import TensorProto, helper, numpy_helper

from ringserve.batch import Arrays, Floats, Ints, UsageError
from ringserve.export import ubjson
from ringserve.runtime.engines.ort import CpuEngine
from ringserve.runtime.forest import predict, read_forest

INPUT = "features"
TOLERANCE = 1e-4
PROBE_ROWS = 2_000
_OBJECTIVES = ("multi:softprob", "multi:softmax", "binary:logistic")
_BRANCH_LT = 1


def load_booster(path: Path) -> xgboost.Booster:
    """Read a model that ``save_model`` wrote as JSON or UBJ, whatever its file is called."""
    try:
        contents = path.read_bytes().removeprefix(b"\xef\xbb\xbf").lstrip()
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}") from error
    problem = f"{path} is not an XGBoost model; write it with save_model('model.json') or .ubj"
    if not contents.startswith(b"{"):
        raise UsageError(problem)
    try:
        return xgboost.Booster(model_file=bytearray(_with_dart_in_leaves(contents)))
    except (LookupError, RecursionError, TypeError, ValueError) as error:
        raise UsageError(problem) from error


def _with_dart_in_leaves(contents: bytes) -> bytes:
    """Scale each tree of a DART model by its weight, and return it as a plain model.

    XGBoost 3.3 moved the weights, and older versions skip them there without a word.
    """
    if b"weight_drop" not in contents:
        return contents
    is_text = contents[1:].lstrip().startswith(b'"')
    saved = json.loads(contents) if is_text else ubjson.loads(contents)
    saved["learner"]["gradient_booster"] = _plain_booster(saved["learner"]["gradient_booster"])
    return json.dumps(saved).encode()


def _plain_booster(booster: dict[str, Any]) -> dict[str, Any]:
    plain: dict[str, Any] = booster.get("gbtree", booster)
    model = plain["model"]
    if scales := booster.pop("weight_drop", None) or model.pop("weight_drop", None):
        for tree, scale in zip(model["trees"], scales, strict=True):
            # A leaf keeps its value in the place of a threshold.
            is_leaf = np.array(tree["left_children"]) < 0
            values = np.where(is_leaf, scale, 1.0) * tree["split_conditions"]
            tree["split_conditions"] = values.tolist()
    return plain


def best_rounds(booster: xgboost.Booster) -> xgboost.Booster:
    """Drop the rounds after early stopping's best, which a saved model still holds."""
    best = booster.attr("best_iteration")
    return booster if best is None else booster[: int(best) + 1]


def booster_probabilities(booster: xgboost.Booster, features: Floats) -> Floats:
    """XGBoost's own answer, with one column a class and features taken by position."""
    margins = best_rounds(booster).predict(
        xgboost.DMatrix(features), output_margin=True, validate_features=False, strict_shape=True
    )
    if margins.shape[1] == 1:
        margins = np.pad(margins, ((0, 0), (1, 0)))
    odds = np.exp(margins - margins.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True), np.float32)


def trees_to_onnx(booster: xgboost.Booster) -> bytes:
    """Convert a classifier to a graph from features [N, F] to probabilities [N, classes].

    Raises
    ------
    UsageError
        For a kind of model that is not supported, or if the graph and XGBoost disagree.
    """
    learner = json.loads(best_rounds(booster).save_raw("json"))["learner"]
    base_margins, width = _base_margins(learner), booster.num_features()
    ensemble = _ensemble(learner, len(base_margins))
    nodes = [
        helper.make_node("TreeEnsemble", [INPUT], ["sums"], domain="ai.onnx.ml", **ensemble),
        helper.make_node("Add", ["sums", "base_margins"], ["margins"]),
        helper.make_node("Softmax", ["margins"], ["probabilities"]),
    ]
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", columns])]
        for name, columns in ((INPUT, width), ("probabilities", len(base_margins)))
    )
    constants = [numpy_helper.from_array(base_margins, "base_margins")]
    model = helper.make_model_gen_version(
        helper.make_graph(nodes, "trees", inputs, outputs, constants),
        opset_imports=[helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", 5)],
    )
    graph = bytes(model.SerializeToString())

    thresholds = numpy_helper.to_array(ensemble["nodes_splits"])
    probes = _probe_rows(np.array(ensemble["nodes_featureids"]), thresholds, width)
    check_trees(booster, graph, probes)
    return graph


def check_trees(booster: xgboost.Booster, graph: bytes, rows: Floats) -> None:
    """Refuse a graph on which ONNX Runtime, or the server's own walk, departs from XGBoost."""
    expected = booster_probabilities(booster, rows)
    for name, found in (
        ("ONNX", CpuEngine(graph).run({INPUT: rows})[0]),
        ("served", predict(*read_forest(graph, np.arange(rows.shape[1])), rows)),
    ):
        if not (difference := np.abs(found - expected).max()) <= TOLERANCE:
            raise UsageError(f"the {name} trees and XGBoost differ by {difference:.2g}")


def _probe_rows(columns: Ints, thresholds: Floats, width: int) -> Floats:
    """Rows whose every value is one of its column's thresholds, the float below, or missing."""
    rng, probes = np.random.default_rng(0), np.zeros((PROBE_ROWS, width), np.float32)
    for column in np.unique(columns):
        probes[:, column] = rng.choice(thresholds[columns == column], PROBE_ROWS)
    luck = rng.random(probes.shape)
    probes = np.where(luck < 0.5, np.nextafter(probes, np.float32(-np.inf)), probes)
    probes[luck > 0.95] = np.nan
    return probes


def _base_margins(learner: dict[str, Any]) -> Floats:
    objective, parameters = learner["objective"]["name"], learner["learner_model_param"]
    if objective not in _OBJECTIVES or int(parameters["num_target"]) > 1:
        raise UsageError(
            f"the XGBoost model has the objective {objective} with {parameters['num_target']} "
            f"target(s); train one target with {', '.join(_OBJECTIVES)}"
        )
    # One number before XGBoost 3.1, and a vector since.
    score = np.ravel(json.loads(parameters["base_score"]))
    if objective == "binary:logistic":
        return np.array([0, np.log(score[0] / (1 - score[0]))], np.float32)
    return np.full(int(parameters["num_class"]), score, np.float32)


def _ensemble(learner: dict[str, Any], classes: int) -> dict[str, Any]:
    booster = _plain_booster(learner["gradient_booster"])
    model = booster["model"]
    if not model.get("trees"):
        raise UsageError(f"the XGBoost model ({booster['name']}) has no trees")
    # A binary model's one margin is that of class 1 against class 0.
    first_class = 1 if learner["objective"]["name"] == "binary:logistic" else 0
    lists: dict[str, list[Any]] = defaultdict(list)
    for tree, group in zip(model["trees"], model["tree_info"], strict=True):
        if any(tree["split_type"]) or int(tree["tree_param"]["size_leaf_vector"]) > 1:
            raise UsageError(
                "the XGBoost model has categorical splits or vector leaves; train it on numeric "
                "features with multi_strategy='one_output_per_tree'"
            )
        _append_tree(lists, tree, first_class + group)
    tensors: Arrays = {
        "nodes_splits": np.array(lists["nodes_splits"], np.float32),
        "leaf_weights": np.array(lists["leaf_weights"], np.float32),
        "nodes_modes": np.full(len(lists["nodes_splits"]), _BRANCH_LT, np.uint8),
    }
    return (
        lists | {n: numpy_helper.from_array(t) for n, t in tensors.items()} | {"n_targets": classes}
    )


def _append_tree(lists: dict[str, list[Any]], tree: dict[str, Any], target: int) -> None:
    """Add the nodes that can be reached from the root: pruning leaves others behind."""
    root = len(lists["nodes_splits"])
    lists["tree_roots"].append(root)
    splits = [0]
    for node in splits:
        # Columns go by number. A feature's name, even one like "f3", says nothing of its place.
        lists["nodes_featureids"].append(tree["split_indices"][node])
        lists["nodes_splits"].append(tree["split_conditions"][node])
        lists["nodes_missing_value_tracks_true"].append(int(tree["default_left"][node]))
        for side, children in (("true", "left_children"), ("false", "right_children")):
            # A tree that is one leaf becomes a split with that leaf on both sides.
            child = max(tree[children][node], 0)
            is_leaf = tree["left_children"][child] < 0
            lists[f"nodes_{side}leafs"].append(int(is_leaf))
            if is_leaf:
                lists[f"nodes_{side}nodeids"].append(len(lists["leaf_weights"]))
                lists["leaf_weights"].append(tree["split_conditions"][child])
                lists["leaf_targetids"].append(target)
            else:
                lists[f"nodes_{side}nodeids"].append(root + len(splits))
                splits.append(child)
