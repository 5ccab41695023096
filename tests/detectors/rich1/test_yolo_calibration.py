"""The shipped `rich1_yolo` on a detector that is not ideal."""

import numpy as np
import pytest

from ringserve.batch import InvalidArgumentError, Status
from ringserve.cli.main import main
from ringserve.detectors.rich1.simulation import Settings, simulate, split_into_rings
from ringserve.runtime import load

MIX = (5, 5, 45, 40, 5)
DRIFTED = Settings(species_mix=MIX, index_change=-0.04, shift_x=2, light=0.85)
STATED = {"refractive_index": 1 + 0.0014 * 0.96, "shift_x": 2, "light": 0.85}
EVENTS = simulate(25, 4, DRIFTED)


@pytest.fixture(scope="module")
def shipped():
    return load("rich1_yolo")


def inputs(events):
    return {name: rows for name, rows in events.items() if name != "pdg"}


def fast_accuracy(probabilities, events=EVENTS):
    """How often DLL > 0 tells kaons from pions at 30-60 GeV, for the worse of the two."""
    fast = (events["tracks"][:, 2] > 30) & (events["tracks"][:, 2] < 60)
    as_kaon = probabilities[:, 3] > probabilities[:, 2]
    kaons, pions = (as_kaon[fast & (events["pdg"] == code)] for code in (321, 211))
    return min(kaons.mean(), 1 - pions.mean())


def test_each_event_finds_its_own_gas_and_alignment(client):
    assert fast_accuracy(client.identify("rich1_yolo", **inputs(EVENTS)).probabilities) > 0.92


def test_lone_rings_need_their_conditions(shipped):
    rings = inputs(split_into_rings(EVENTS, DRIFTED.detector))
    assert fast_accuracy(shipped.run(**rings)["probabilities"]) < 0.6
    assert fast_accuracy(shipped.run(**rings, conditions=STATED)["probabilities"]) > 0.92
    with pytest.raises(InvalidArgumentError, match="refractive_index"):
        shipped.run(**rings, conditions={"refractive_index": 1.03})


def test_a_first_release_bundle_fits_nothing_until_it_is_calibrated(first_models, tmp_path):
    old = first_models / "rich1_yolo"
    assert fast_accuracy(load(old).run(**inputs(EVENTS))["probabilities"]) < 0.6
    np.savez(tmp_path / "run.npz", **inputs(simulate(30, 5, DRIFTED)))
    assert main(["calibrate", str(old), str(tmp_path / "run.npz"), "--output", str(tmp_path)]) == 0
    rings = inputs(split_into_rings(EVENTS, DRIFTED.detector))
    assert fast_accuracy(load(tmp_path / "rich1_yolo").run(**rings)["probabilities"]) > 0.92


def test_another_events_hits_get_status_4_unless_a_track_has_a_status_of_its_own(shipped):
    tracks = simulate(1, 1)["tracks"]
    outputs = shipped.run(hits=simulate(1, 2)["hits"], tracks=tracks)
    assert (outputs["status"][tracks[:, 2] < 2] == Status.OUT_OF_RANGE).all()
    assert Status.MISMATCHED_LIGHT in outputs["status"] and Status.GOOD not in outputs["status"]
    assert (outputs["probabilities"] == np.float32(0.2)).all()


def test_details_measure_the_ring_in_the_real_gas(shipped):
    outputs = shipped.run(**inputs(EVENTS), details=True)
    fast = (EVENTS["pdg"] == 211) & (EVENTS["tracks"][:, 2] > 30) & (outputs["status"] == 0)
    assert np.median(outputs["radius"][fast]) == pytest.approx(100 * 0.96**0.5 - 0.2, abs=0.3)
    for name in ("photons_seen", "photons_expected"):
        assert np.median(outputs[name][fast]) == pytest.approx(60 * 0.96 * 0.85, rel=0.1)


def test_no_probability_is_0_and_the_tails_are_honest(shipped):
    events = simulate(100, 6, Settings(species_mix=MIX))
    probabilities = shipped.run(**inputs(events))["probabilities"]
    assert probabilities.min() > 0
    dll = np.log(probabilities[:, 3] / probabilities[:, 2])
    for own in (dll[events["pdg"] == 321], -dll[events["pdg"] == 211]):
        for x in range(1, 11):
            allowed = len(own) * np.exp(-x)
            assert np.count_nonzero(own < -x) <= allowed + 2 * allowed**0.5
    floodlit = np.random.default_rng(0).uniform(-110, 110, (20_000, 2))
    assert shipped.run(hits=floodlit, tracks=[[0, 0, 5], [0, 0, 40]])["probabilities"].min() > 0
