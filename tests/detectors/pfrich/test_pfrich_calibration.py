import numpy as np
import pytest

from ringserve.analysis.merit import species_index
from ringserve.batch import UsageError
from ringserve.cli.main import main
from ringserve.detectors.pfrich import simulation
from ringserve.detectors.pfrich.calibration.command import Settings, calibrate
from ringserve.detectors.pfrich.geometry import SPECIES, Detector
from ringserve.detectors.pfrich.sensor_map import tiles_of_cells
from ringserve.runtime import load

TRUE = {"refractive_index": 1.0385, "shift_x": 6.0, "shift_y": -3.0, "start_time": 40.0}
DRIFTED = simulation.Settings(
    Detector(**TRUE), species_mix=(2, 6, 1, 1), light=0.9, dead_tiles=0.15
)


@pytest.fixture(scope="module")
def likelihood():
    return load("pfrich_likelihood")


def test_the_constants_and_the_dead_tiles_are_found_without_labels(likelihood):
    events = simulation.simulate(4000, 0, DRIFTED)
    del events["pdg"]
    result = calibrate(Settings(), likelihood, events)
    found = {constant.name: constant for constant in result.constants}
    for name, reach in zip(TRUE, (6e-5, 0.1, 0.1, 0.003), strict=True):
        assert found[name].value == pytest.approx(TRUE[name], abs=reach)
        assert 0 < found[name].error < reach / 2
        assert np.nanmedian(found[name].per_event) == pytest.approx(TRUE[name], abs=3 * reach)
    assert result.manifest.detector["max_yield"] == pytest.approx(0.9 * 17.5, rel=0.03)

    efficiency = result.sensor_map.efficiency
    dead = np.isin(tiles_of_cells(Detector().optics), simulation.dead_tiles(DRIFTED))
    assert np.nanmax(efficiency[dead]) == 0
    assert np.nanmean(efficiency[~dead] == 1, where=np.isfinite(efficiency[~dead])) > 0.98
    angles = result.residuals[0]
    assert angles.after[25:35].sum() > 0.55 * angles.after.sum() > angles.before[25:35].sum()


def test_a_format_1_bundle_is_calibrated_with_the_same_weights(first_models, tmp_path):
    events = simulation.simulate(2000, 1, DRIFTED)
    np.savez(tmp_path / "run.npz", **{name: events[name] for name in events if name != "pdg"})
    old = load(first_models / "pfrich")
    command = f"calibrate {first_models}/pfrich {tmp_path}/run.npz --output {tmp_path}/models"
    assert main(command.split()) == 0

    new = load(tmp_path / "models")
    assert new.bundle.manifest.format == 2
    assert new.bundle.read("trees.onnx") == old.bundle.read("trees.onnx")
    fresh = simulation.simulate(2500, 2, DRIFTED)
    truth = species_index(fresh.pop("pdg"), SPECIES)
    found, told = new.run(**fresh, details=True), old.run(**fresh, conditions=TRUE)
    calibrated, stated = (
        np.mean(each["probabilities"].argmax(1) == truth) for each in (found, told)
    )
    assert calibrated > stated - 0.01
    # The map accounts for the rings that lost light to dead tiles.
    seen, expected = found["photons_seen"], found["photons_expected"]
    fast = np.linalg.norm(fresh["tracks"][:, 2:], axis=1) > 6
    for rows in (fast & (expected < 8), fast & (expected > 10)):
        assert seen[rows].mean() == pytest.approx(expected[rows].mean(), rel=0.15)


def test_what_is_held_stays(likelihood):
    events = simulation.simulate(300, 0, simulation.Settings(Detector(shift_x=2), light=0.7))
    held = Settings(hold=("refractive_index", "light", "sensor_map"))
    result = calibrate(held, likelihood, events)
    assert [constant.name for constant in result.constants] == ["shift_x", "shift_y", "start_time"]
    assert result.manifest.detector["max_yield"] == 17.5
    assert result.manifest.detector["refractive_index"] == 1.0405
    assert not result.files


def test_events_that_cannot_support_a_fit_are_refused(likelihood):
    events = simulation.simulate(300, 0)
    for wrong in (simulation.simulate(20, 0), events | {"tracks": events["tracks"][::-1]}):
        with pytest.raises(UsageError, match="have a clear ring"):
            calibrate(Settings(), likelihood, wrong)
    with pytest.raises(UsageError, match="nothing to fit"):
        calibrate(Settings(), likelihood, simulation.simulate(0, 0))
