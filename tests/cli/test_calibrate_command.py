"""``ringserve calibrate``, from files to a version that answers better."""

import re

import numpy as np
import pytest

from ringserve.analysis.evaluation.trends import Binning
from ringserve.cli.main import main
from ringserve.export.calibration import Constant
from ringserve.export.calibration.drift import Drift
from ringserve.runtime import load


def ringserve(*words):
    return main([str(word) for word in words])


def simulated(path, detector, events, *options, seed=0, run=None):
    words = ["--events", events, "--seed", seed, "--output", path, *options]
    assert ringserve("simulate", detector, *words) == 0
    if run:
        np.savez(path, **dict(np.load(path)), run=np.full(events, run))
    return path


def constants(model):
    return load(model).bundle.manifest.provenance["calibration"]["constants"]


@pytest.fixture(scope="module")
def thin_gas(tmp_path_factory):
    folder = tmp_path_factory.mktemp("thin_gas")
    for run, change in ((101, -0.02), (102, -0.04)):
        faults = ["--index-change", change, "--shift-x", 1]
        simulated(folder / f"{run}.npz", "rich1", 12, *faults, seed=run, run=run)
    return folder


def test_the_next_version_has_the_same_weights_and_says_where_it_came_from(tmp_path, thin_gas):
    file, old = thin_gas / "102.npz", load("rich1").bundle
    assert ringserve("calibrate", "rich1", file, "--output", tmp_path) == 0
    assert ringserve("calibrate", "--output", tmp_path, tmp_path / "rich1", file) == 0
    first, second = (load(tmp_path / "rich1" / version).bundle for version in "12")

    weights = {name for name in old.manifest.files if name.endswith(".onnx")}
    assert weights
    assert all(second.read(name) == old.read(name) for name in weights)
    assert second.manifest.format == 2
    assert first.manifest.provenance["calibration"]["of"]["checksum"] == old.checksum
    assert second.manifest.provenance["calibration"]["of"]["checksum"] == first.checksum
    assert second.manifest.provenance["original"] == old.manifest.provenance
    index = constants(second.path)["refractive_index"]
    assert index["before"] == constants(first.path)["refractive_index"]["value"]
    assert index["value"] - 1 == pytest.approx(0.96 * 0.0014, rel=2e-3)


def test_a_drift_between_runs_is_told_and_drawn(tmp_path, thin_gas, capsys):
    options = ["--output", tmp_path, "--name", "new", "--report", tmp_path / "r.html"]
    assert ringserve("calibrate", "rich1_likelihood", thin_gas, *options) == 0
    printed = capsys.readouterr().out
    shift, error = re.search(r"shift_x +mm +\S+ +(\S+) \+- (\S+)", printed).groups()
    assert abs(float(shift)) == pytest.approx(1, abs=4 * float(error))
    low, high = re.search(
        r"index is not steady: it is (\S+) .* run 102, and (\S+) .* run 101", printed
    ).groups()
    assert (float(low), float(high)) == pytest.approx((1.001344, 1.001372), abs=4e-6)
    assert "shift_x is not steady" not in printed
    plots = re.findall('alt="(.*?)"', (tmp_path / "r.html").read_text("utf-8"))
    assert plots == ["residuals", "sensor map", "trend"]


def test_chance_alone_is_not_called_a_drift():
    runs = Binning.of("run", np.repeat(np.arange(200.0), 50))
    values = np.random.default_rng(0).normal(size=10_000)
    assert Drift.of(Constant("c", 0, 0, 0, per_event=values), "run", runs).extremes() is None
    values[350:400] += 1.5
    assert Drift.of(Constant("c", 0, 0, 0, per_event=values), "run", runs).extremes()[1] == 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--weight", "run"], "takes no --weight"),
        (["--report", "report.pdf"], "must end in .html"),
        (["--select", "run == 5"], "passes --select"),
    ],
)
def test_a_mistake_gets_one_line_and_publishes_nothing(
    tmp_path, thin_gas, capsys, options, message
):
    assert ringserve("calibrate", "rich1", thin_gas, "--output", tmp_path, *options) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("model", ["pfrich", "pfrich_likelihood"])
def test_a_pfrich_finds_its_index_and_its_start_time(tmp_path, model):
    faults = ["--refractive-index", 1.0425, "--start-time", 0.5]
    file = simulated(tmp_path / "run.npz", "pfrich", 400, *faults)
    assert ringserve("calibrate", model, file, "--output", tmp_path, "--hold", "sensor_map") == 0
    found = constants(tmp_path / model)
    for name, true in (("refractive_index", 1.0425), ("start_time", 0.5)):
        assert found[name]["value"] == pytest.approx(true, abs=4 * found[name]["error"])
        assert 20 * found[name]["error"] < true - found[name]["before"]


def test_the_yolo_networks_are_all_carried_over(tmp_path, thin_gas):
    assert ringserve("calibrate", "rich1_yolo", thin_gas / "102.npz", "--output", tmp_path) == 0
    old, new = (load(m).bundle.manifest.files for m in ("rich1_yolo", tmp_path / "rich1_yolo"))
    assert {name for name in old if old[name] != new[name]} <= {"reference.npz"}
    index = constants(tmp_path / "rich1_yolo")["refractive_index"]["value"]
    assert index - 1 == pytest.approx(0.96 * 0.0014, rel=2e-3)


def test_a_filter_gets_the_thresholds_that_keep_its_efficiency(tmp_path):
    file = simulated(tmp_path / "coarse.npz", "meg2", 60, "--z-resolution", 280)
    assert ringserve("calibrate", "meg2", file, "--output", tmp_path) == 0
    events, kept = np.load(file), []
    for model in map(load, ("meg2", tmp_path / "meg2")):
        mask = model.run(**{name: events[name] for name in model.signature.arrays})["mask"]
        kept.append(mask[events["label"] > 0].mean())
    assert kept[0] < 0.97 < 0.978 < kept[1]
