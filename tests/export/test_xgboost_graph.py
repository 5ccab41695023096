import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import xgboost

from ringserve.batch import BundleError, UsageError
from ringserve.export.xgboost_graph import check_trees, load_booster, trees_to_onnx
from ringserve.runtime.engines.ort import CpuEngine
from ringserve.runtime.forest import predict, read_forest

DATA = Path(__file__).parent / "data"
MULTI = {"objective": "multi:softprob", "num_class": 4}
BINARY = {"objective": "binary:logistic"}


def dataset(seed, classes=4, **options):
    """Unequal classes, so that base_score is a vector, and missing values that carry meaning."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(4, 1500, p=[0.6, 0.2, 0.15, 0.05]) % classes
    rows = (rng.normal(size=(1500, 5)) + labels[:, None] * [1, -1, 0.5, 0, 0]).astype(np.float32)
    rows[rng.random(rows.shape) < np.where(labels[:, None] == [0, 0, 1, 1, 2], 0.4, 0.05)] = np.nan
    return rows, xgboost.DMatrix(rows, labels, **options)


def assert_served_as(booster, rows, expected):
    graph = trees_to_onnx(booster)
    np.testing.assert_allclose(CpuEngine(graph).run({"features": rows})[0], expected, atol=1e-5)
    forest = read_forest(graph, np.arange(5))
    np.testing.assert_allclose(predict(*forest, rows), expected, atol=1e-5)


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"base_score": 0.3},
        {"gamma": 1e9},
        {"tree_method": "exact", "gamma": 3},
        {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 60},
        {"booster": "dart", "rate_drop": 0.3},
        {"num_parallel_tree": 3, "subsample": 0.7},
    ],
    ids=["plain", "scalar base", "one-leaf trees", "pruned", "deep", "dart", "forest"],
)
@pytest.mark.parametrize("objective", [MULTI, BINARY], ids=["multi", "binary"])
def test_probabilities_are_xgboosts_with_missing_values(objective, parameters):
    classes = objective.get("num_class", 2)
    booster = xgboost.train(objective | parameters, dataset(0, classes)[1], 6)
    rows, fresh = dataset(1, classes)
    expected = booster.predict(fresh)
    expected = expected if classes > 2 else np.stack([1 - expected, expected], axis=1)
    assert_served_as(booster, rows, expected)


def test_a_vector_base_score_is_applied_to_each_class():
    rows, data = dataset(0)
    booster = xgboost.train(MULTI, data, 1)
    stored = json.loads(booster.save_raw("json"))["learner"]["learner_model_param"]["base_score"]
    assert len(set(json.loads(stored))) == 4
    assert_served_as(booster, rows, booster.predict(data))


@pytest.mark.parametrize("suffix", ["json", "ubj"])
def test_early_stopping_is_honoured_in_a_saved_model(tmp_path, suffix):
    rows, held_out = dataset(1)
    stopping = {"evals": [(held_out, "held")], "early_stopping_rounds": 5, "verbose_eval": False}
    booster = xgboost.train(MULTI | {"eta": 1}, dataset(0)[1], 50, **stopping)
    best = booster.predict(held_out, iteration_range=(0, booster.best_iteration + 1))
    assert np.abs(best - booster.predict(held_out)).max() > 0.05
    booster.save_model(tmp_path / f"model.{suffix}")
    assert_served_as(load_booster(tmp_path / f"model.{suffix}"), rows, best)


def test_a_feature_named_f3_is_not_column_3():
    rows, data = dataset(0, feature_names=["f3", "f4", "f0", "f1", "f2"])
    booster = xgboost.train(MULTI, data, 4)
    assert_served_as(booster, rows, booster.predict(data))


def test_values_on_and_next_to_a_threshold_take_xgboosts_branch():
    booster = xgboost.train(MULTI, dataset(0)[1], 4)
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    cuts = np.float32([cut for tree in trees for cut in tree["split_conditions"]])
    values = np.concatenate([cuts, *(np.nextafter(cuts, np.float32(way)) for way in (-1e9, 1e9))])
    rows = np.repeat(values[:, None], 5, axis=1)
    assert_served_as(booster, rows, booster.predict(xgboost.DMatrix(rows)))


def test_a_graph_of_other_trees_is_refused():
    one, other = (xgboost.train(MULTI, dataset(seed)[1], 2) for seed in (0, 1))
    with pytest.raises(UsageError, match="trees and XGBoost differ"):
        check_trees(one, trees_to_onnx(other), dataset(2)[0])


def test_a_tree_with_a_loop_does_not_load():
    model = onnx.load_from_string(trees_to_onnx(xgboost.train(MULTI, dataset(0)[1], 1)))
    (children,) = (a for a in model.graph.node[0].attribute if a.name == "nodes_truenodeids")
    children.ints[0] = 0
    with pytest.raises(BundleError, match="no parent, or with several"):
        read_forest(model.SerializeToString(), np.arange(5))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"objective": "reg:squarederror"}, "objective reg:squarederror"),
        (MULTI | {"booster": "gblinear"}, "no trees"),
        (MULTI | {"multi_strategy": "multi_output_tree"}, "vector leaves"),
    ],
)
def test_other_kinds_of_model_are_refused_by_name(parameters, message):
    with pytest.raises(UsageError, match=message):
        trees_to_onnx(xgboost.train(parameters, dataset(0)[1], 2))


def test_categorical_splits_are_refused():
    codes = np.arange(400.0).reshape(-1, 1) % 8
    data = xgboost.DMatrix(codes, codes % 2, feature_types=["c"], enable_categorical=True)
    with pytest.raises(UsageError, match="categorical"):
        trees_to_onnx(xgboost.train(BINARY, data, 2))


@pytest.mark.parametrize("contents", [b"", b'{"learner": {', b"{}", b"\x80\x04pickle"])
def test_a_file_that_is_no_model_gets_one_line(tmp_path, contents):
    (tmp_path / "model.json").write_bytes(contents)
    with pytest.raises(UsageError, match="is not an XGBoost model"):
        load_booster(tmp_path / "model.json")


@pytest.mark.parametrize("suffix", ["json", "ubj"])
def test_a_saved_dart_model_keeps_its_weights(tmp_path, suffix):
    rows, data = dataset(0)
    booster = xgboost.train(MULTI | {"booster": "dart", "rate_drop": 0.5}, data, 6)
    booster.save_model(tmp_path / f"model.{suffix}")
    assert_served_as(load_booster(tmp_path / f"model.{suffix}"), rows, booster.predict(data))


@pytest.mark.parametrize("suffix", ["json", "ubj"])
def test_dart_weights_are_read_where_xgboost_3_3_moved_them(suffix):
    """The files, and the answers in dart.npz, were written by XGBoost 3.4."""
    with np.load(DATA / "dart.npz") as own:
        assert_served_as(load_booster(DATA / f"dart.{suffix}"), own["rows"], own["probabilities"])
