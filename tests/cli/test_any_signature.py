"""`train` and `evaluate` on models that are not ours, and on bundles with columns of their own."""

import json
import os
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ringserve.analysis.evaluation.collection import Collector
from ringserve.analysis.evaluation.criteria import Criteria
from ringserve.analysis.evaluation.figures import evaluate
from ringserve.analysis.evaluation.headline import headline
from ringserve.analysis.files import Layout
from ringserve.analysis.inference import Job
from ringserve.analysis.models import ModelHandle
from ringserve.batch import Input, Output, Signature
from ringserve.client import Provenance

PLUGIN = Path(__file__).with_name("odd_plugin")
ODD = runpy.run_path(str(PLUGIN / "odd.py"))


def ringserve(folder, line):
    return subprocess.run(
        [sys.executable, "-m", "ringserve.cli", *line.split()],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(PLUGIN)},
        capture_output=True,
        text=True,
    )


@pytest.fixture
def pulses(tmp_path):
    parts = [ODD["simulate"](100, seed) for seed in range(3)]
    for name, events in zip("abc", parts, strict=True):
        np.savez(tmp_path / f"{name}.npz", **events, good=np.arange(100) < 40)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def test_a_classifier_with_no_momentum_and_no_status_is_trained_and_judged(tmp_path, pulses):
    line = "train sorter --data a.npz b.npz --data c.npz --select good --output models"
    trained = ringserve(tmp_path, line)
    assert "{'kind': 240, 'pulse_counts': 120, 'pulses': 240}" in trained.stdout, trained.stderr

    judged = ringserve(tmp_path, "evaluate models/sorter ?.npz --json --plots plots")
    (pair,) = json.loads(judged.stdout)["models"]["sorter"]["identification"]["pairs"].values()
    kept = np.mean(pulses["pulses"][pulses["kind"] == 1] > 0)
    assert pair["efficiency_at_cut"]["value"] == pytest.approx(kept)
    assert {path.stem for path in (tmp_path / "plots").iterdir()} == {
        "_neutron_2_gamma_roc",
        "_neutron_2_gamma_dll",
        "confusion",
    }


def test_a_regression_is_trained_and_clearly_not_judged(tmp_path, pulses):
    trained = ringserve(tmp_path, "train gauge --family gauge --data a.npz --output models")
    assert "'deposit': 200" in trained.stdout, trained.stderr
    (line,) = ringserve(tmp_path, "evaluate models/gauge a.npz").stderr.splitlines()
    assert line.endswith("as a classifier: its truth, deposit, is not one integer a row")


def test_weights_are_refused_for_a_training_that_would_ignore_them(tmp_path, pulses):
    refusal = ringserve(tmp_path, "train sorter --data a.npz --weight good --output models")
    assert "cannot use weights" in refusal.stderr
    assert not (tmp_path / "models").exists()


def test_the_demo_has_a_line_for_any_signature(pulses):
    right = np.mean((pulses["pulses"][:, 0] > 0) == pulses["kind"])
    scores = {"scores": np.hstack([-pulses["pulses"], pulses["pulses"]])}
    line = headline(ODD["Sorter"].signature, pulses, scores)
    assert line == f"gives {right:.1%} of pulses their true class"
    assert headline(ODD["Gauge"].signature, pulses, {}).startswith("not judged")


def test_the_headline_counts_only_tracks_in_its_momentum_range():
    signature = Signature(
        (Input("tracks", "track_counts", ("momentum",), ("GeV",), 10),),
        (Output("probabilities", "tracks", ("pi", "K")),),
        Output("pdg", "tracks", dtype="int64"),
    )
    events = {"tracks": np.array([[5.0], [9], [20], [1]]), "pdg": np.array([321, -321, 211, 321])}
    outputs = {"probabilities": np.array([[0.1, 0.9], [0.9, 0.1], [0.8, 0.2], [0, 1]])}
    line = headline(signature, events, outputs)
    assert line == "keeps 50.0% of kaons at 1% pion mis-identification, 3-20 GeV"


def test_a_model_with_a_column_of_its_own_is_judged_beside_one_without(tmp_path, pulses):
    def model(*columns):
        def run(pulses, pulse_counts):
            assert pulses.shape[1] == len(columns)
            return {"scores": np.column_stack([pulses[:, 0] <= 0, pulses[:, 0] > 0]).astype("f")}

        spec = Input("pulses", "pulse_counts", columns, ("",) * len(columns), 10)
        signature = replace(ODD["Sorter"].signature, inputs=(spec,))
        return ModelHandle(Provenance(columns[0], 1, "", "cpu", "float32"), signature, run)

    wider = np.column_stack([pulses["kind"], pulses["pulses"]])
    np.savez(tmp_path / "wider.npz", **pulses | {"pulses": wider})
    models = {"plain": model("height"), "own": model("tail", "height")}
    collector = Collector(str(tmp_path / "wider.npz"), Layout(), Criteria(), Job(), False)
    found = evaluate("wider", [collector.run(list(models.values()))], models, collector).models
    assert found["own"].classification.accuracy == 1
    right = np.mean((pulses["pulses"][:, 0] > 0) == pulses["kind"])
    assert found["plain"].classification.accuracy == pytest.approx(right)
