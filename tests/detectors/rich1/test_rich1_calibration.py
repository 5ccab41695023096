"""A RICH1 that is not ideal: self-calibration, conditions, status 4, details and `calibrate`."""

import json
import shutil
from functools import cache

import numpy as np
import pytest

from ringserve.analysis.merit import efficiency_at_misid, species_index
from ringserve.batch import UNLIMITED, BundleError, InvalidArgumentError, UsageError, merge
from ringserve.bench.workload import requests_of
from ringserve.cli.main import main
from ringserve.detectors.rich1.calibrate import command
from ringserve.detectors.rich1.calibration import Calibrator
from ringserve.detectors.rich1.display import expected_bands
from ringserve.detectors.rich1.geometry import KAON, PION, SPECIES, Detector
from ringserve.detectors.rich1.sensors import MAP_FILE, regridded
from ringserve.detectors.rich1.signature import SIGNATURE
from ringserve.detectors.rich1.simulation import (
    EQUAL_MIX,
    Settings,
    add_rings,
    simulate,
    split_into_rings,
)
from ringserve.runtime import load
from ringserve.runtime.pipeline import Trace

MODELS = ["rich1", "rich1_likelihood"]
DRIFTED = {"index_change": -0.035, "shift_x": 1.5, "shift_y": -2.5, "light": 0.8}
STATED = {"refractive_index": 1.001351, "shift_x": 1.5, "shift_y": -2.5, "light": 0.8}
loaded = cache(load)


@cache
def sample(events=60, seed=40, **faults):
    return simulate(events, seed, Settings(**{"species_mix": EQUAL_MIX} | faults))


def inputs(events):
    return {name: events[name] for name in SIGNATURE.arrays}


def run(model, events, **more):
    return loaded(model).run(**inputs(events), **more)


def traced(model, events):
    pipeline, trace = loaded(model), Trace()
    pipeline.answer(pipeline.admit(inputs(events), UNLIMITED), trace)
    return trace


def kaons_kept(events, answer):
    momenta = events["tracks"][:, 2]
    truth = np.where((momenta > 3) & (momenta < 60), species_index(events["pdg"], SPECIES), -1)
    return efficiency_at_misid(answer["probabilities"], truth, KAON, PION)


def flagged(events, model="rich1"):
    owners = np.repeat(np.arange(len(events["track_counts"])), events["track_counts"])
    return len(np.unique(owners[run(model, events)["status"] == 4])) / len(events["track_counts"])


@pytest.fixture(scope="module")
def format_1(first_models):
    return first_models / "rich1"


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("faults", "least"),
    [(DRIFTED, 0.98), ({"index_change": 0.08}, 0.985), ({"centre_error": 2.0}, 0.95)],
)
def test_events_calibrate_themselves(model, faults, least, format_1):
    events = sample(**faults)
    assert kaons_kept(events, run(model, events)) > least
    assert kaons_kept(events, run(format_1, events)) < least - 0.03


@pytest.mark.parametrize("mix", [EQUAL_MIX, (0, 0, 1, 0, 0), (0, 1, 0, 0, 0), (0, 0, 0, 1, 0)])
def test_the_fitted_constants_are_the_true_ones_for_any_species(mix):
    fitted = traced("rich1", sample(20, species_mix=mix, **DRIFTED)).fitted
    assert len(fitted["light"]) == 20
    for name, tolerance in zip(STATED, (3e-6, 0.12, 0.12, 0.06), strict=True):
        assert np.median(fitted[name]) == pytest.approx(STATED[name], abs=tolerance), name
    assert np.median(fitted["resolution"]) == pytest.approx(1.5, abs=0.12)


@pytest.mark.parametrize("species", [0, 1, KAON])
def test_a_beam_of_one_species_and_momentum_is_not_taken_for_drifting_pions(species):
    nothing = simulate(20, 0, Settings(min_particles=0, max_particles=0))
    events, _ = add_rings(nothing, [species] * 400, [45.0 if species == KAON else 12.0] * 400, 1)
    assert np.mean(run("rich1", events)["probabilities"].argmax(axis=1) == species) > 0.9


@pytest.mark.parametrize("model", MODELS)
def test_with_poor_tracking_a_slow_neighbour_does_not_take_a_fast_pions_ring(model):
    events, _ = add_rings(sample(40), [PION] * 40, [35.0] * 40, 2)
    for event in requests_of("rich1", events):
        pion = event["tracks"][-1]
        tracks = [*event["tracks"], [pion[0] + 3, pion[1], 0.8]]
        answer = loaded(model).run(
            hits=event["hits"], tracks=tracks, conditions={"centre_error": 2}
        )
        assert answer["probabilities"][-2, PION] > answer["probabilities"][-2, KAON]


def test_a_lone_ring_fits_nothing():
    assert not traced("rich1", split_into_rings(sample(1), Detector())).fitted


def test_conditions_put_lone_rings_right_in_either_format(format_1):
    rings = split_into_rings(sample(**DRIFTED), Detector())
    for model in ("rich1", format_1):
        assert kaons_kept(rings, run(model, rings, conditions=STATED)) > 0.965
        assert kaons_kept(rings, run(model, rings)) < 0.9


def test_the_index_moves_the_thresholds():
    event = {"hits": [], "tracks": [[0, 100, 17.0]]}
    thin = loaded("rich1").run(**event)["probabilities"]
    dense = loaded("rich1").run(**event, conditions={"refractive_index": 1.0018})["probabilities"]
    assert np.log(thin[0, 4] / thin[0, 3]) > np.log(dense[0, 4] / dense[0, 3]) + 0.3
    bands = expected_bands(loaded("rich1"), np.array([17.0]), {"refractive_index": 1.0018})
    assert bands[0, 0] == pytest.approx(100 * np.sqrt(18 / 14), rel=1e-3)
    assert np.isfinite(bands).all()


def test_requests_with_other_conditions_share_a_batch_and_keep_their_answers():
    pipeline, rings = loaded("rich1"), inputs(split_into_rings(sample(1), Detector()))
    stated = [None, STATED, {"centre_error": 2.0}]
    batches = [pipeline.admit(rings | {"conditions": each}, UNLIMITED) for each in stated]
    alone = [pipeline.run_batch(batch)["probabilities"] for batch in batches]
    together = pipeline.run_batch(merge(batches))["probabilities"]
    np.testing.assert_allclose(together, np.concatenate(alone), atol=1e-5)
    assert min(np.abs(alone[0] - other).max() for other in alone[1:]) > 0.1


@pytest.mark.parametrize(
    "absurd", [{"refractive_index": 1.04}, {"refractive_index": 1.0}, {"centre_error": 50}]
)
def test_a_condition_of_another_detector_is_refused(absurd):
    with pytest.raises(InvalidArgumentError, match=f"{next(iter(absurd))} is .* takes"):
        run("rich1", sample(1), conditions=absurd)


@pytest.mark.parametrize("model", MODELS)
def test_light_that_does_not_match_gets_status_4(model, format_1):
    events = sample()
    hits, counts = events["hits"], events["hit_counts"]
    for wrong in (
        {"hits": hits[:0], "hit_counts": 0 * counts},
        {"hits": hits[:, ::-1]},
        {"hits": hits / 10},
        {"hits": hits * 1000},
        {"hits": np.roll(hits, -counts[0], axis=0), "hit_counts": np.roll(counts, -1)},
    ):
        assert flagged(events | wrong, model) > 0.98
        assert flagged(events | wrong, format_1) == 0


def test_status_4_comes_after_the_others_and_needs_eight_dark_tracks():
    tracks = [[40.0 * i, 150, 50] for i in range(8)]
    answer = loaded("rich1").run(hits=[], tracks=[*tracks, [0, 0, 0], [0, 0, 500], [5000, 0, 50]])
    assert answer["status"].tolist() == [4] * 8 + [1, 2, 3]
    np.testing.assert_allclose(answer["probabilities"], 0.2)
    assert not loaded("rich1").run(hits=[], tracks=tracks[:7])["status"].any()


@pytest.mark.parametrize(
    "faults",
    [
        {"species_mix": (0, 0, 0, 0, 1), "min_particles": 20},
        {"dead_fraction": 0.3, "centre_error": 1.5, "noise_hits": 2000.0, **DRIFTED},
        {"index_change": 0.1, "shift_x": 6.0},
        {"min_particles": 0, "max_particles": 30},
    ],
)
def test_sound_events_are_not_flagged(faults):
    assert flagged(sample(**faults)) == 0


def test_hits_off_the_plane_are_counted():
    event = sample(1)
    hits = np.vstack([event["hits"], [[601, 0], [0, -1e9]]])
    assert traced("rich1", event | {"hits": hits, "hit_counts": [len(hits)]}).ignored_hits == 2


@pytest.mark.parametrize("model", MODELS)
def test_details_measure_the_ring_that_is_there(model):
    turns = np.exp(2j * np.pi * np.arange(45) / 45)
    hits = np.column_stack([30 + 87.5 * turns.real, 200 + 87.5 * turns.imag])
    tracks = [[30, 200, 20], [0, -400, 5], [0, 0, np.nan]]
    answer = loaded(model).run(hits=hits, tracks=tracks, details=True)
    np.testing.assert_allclose(answer["radius"], [87.5, 0, 0], atol=0.05)
    np.testing.assert_allclose(answer["photons_seen"], [45, 0, 0], atol=2.5)
    assert answer["photons_expected"] == pytest.approx([Detector().rings(20)[1][KAON], 0, 0])


def test_photons_seen_follow_the_light_and_not_the_expectation(format_1):
    for light in (0.7, 1.0):
        answer = run(format_1, sample(20, light=light), details=True)
        bright = answer["photons_expected"] > 40
        ratio = answer["photons_seen"][bright].sum() / answer["photons_expected"][bright].sum()
        # Other tracks and the background take a few of a ring's hits.
        assert 0.9 * light < ratio < light


def test_events_are_mapped_onto_the_nominal_detector(format_1):
    events, pipeline = sample(**DRIFTED), loaded("rich1")
    seen = Calibrator(pipeline.bundle).nominal(pipeline.admit(inputs(events), UNLIMITED), Trace())
    mapped = events | {"hits": seen.hits, "tracks": seen.tracks}
    fitted = traced("rich1", mapped).fitted
    assert np.median(fitted["refractive_index"]) == pytest.approx(1.0014, abs=1.5e-6)
    assert np.median(fitted["shift_y"]) == pytest.approx(0, abs=0.05)
    assert np.median(seen.light) == pytest.approx(0.8 * 0.965, abs=0.04)


@pytest.mark.parametrize("model", MODELS)
def test_confident_mistakes_are_as_rare_as_they_claim(model):
    rings = split_into_rings(sample(150), Detector())
    chances = run(model, rings)["probabilities"]
    dll = np.log(chances[:, KAON] / chances[:, PION])
    wrong = np.concatenate([dll[rings["pdg"] == 321], -dll[rings["pdg"] == 211]])
    for x in range(1, 11):
        allowed = len(wrong) * np.exp(-x)
        assert np.count_nonzero(wrong < -x) <= allowed + 2 * np.sqrt(allowed) + 1


def test_calibrate_finds_constants_and_dead_sensors_without_labels(tmp_path, format_1):
    faults = {"dead_fraction": 0.2, "gap": 40.0, "centre_error": 1.0, **DRIFTED}
    np.savez(tmp_path / "run.npz", **inputs(sample(150, 41, **faults)))
    command_line = ["calibrate", format_1, tmp_path / "run.npz", "--output", tmp_path / "models"]
    assert not main([*map(str, command_line)])

    calibrated = tmp_path / "models/rich1"
    bundle = loaded(calibrated).bundle
    assert bundle.manifest.format == 2
    assert bundle.read("scorer.onnx") == loaded(format_1).bundle.read("scorer.onnx")
    calibrator = Calibrator(bundle)
    errors = np.subtract(calibrator.constants, Settings(**faults).constants)
    np.testing.assert_array_less(np.abs(errors), [1.4e-6, 0.07, 0.07, 0.15, 0.05, 0.08])
    x, y = np.mgrid[-295:300:10, -295:300:10].reshape(2, -1)
    live = Settings(**faults).is_live(np.column_stack([x, y]))
    efficiency = calibrator.efficiency[30:90, 30:90].ravel()
    assert np.mean((efficiency > 0.4) == live) > 0.99

    events = sample(**faults)
    before, after = (kaons_kept(events, run(model, events)) for model in ("rich1", calibrated))
    assert after > max(before + 0.01, 0.94)
    rings = split_into_rings(events, Detector())
    assert kaons_kept(rings, run(calibrated, rings)) > 0.85


def test_calibrate_finds_a_large_misalignment_and_makes_no_map_of_noise():
    events = sample(shift_x=12.0, index_change=-0.12)
    found = command.calibrate(command.Settings(), loaded("rich1"), events)
    index, shift, *_ = found.constants
    assert index.value == pytest.approx(1.001232, abs=1.4e-6)
    assert shift.value == pytest.approx(12, abs=0.05)
    assert MAP_FILE not in found.files
    (residuals,) = found.residuals
    assert residuals.after[28:36].sum() > 1.3 * residuals.before[28:36].sum()


@pytest.mark.parametrize("wrong", [lambda hits: hits[:, ::-1], lambda hits: hits * 1000])
def test_calibrate_refuses_events_whose_light_does_not_match(wrong):
    events = sample() | {"hits": wrong(sample()["hits"])}
    with pytest.raises(UsageError, match="hits and tracks are in mm"):
        command.calibrate(command.Settings(), loaded("rich1"), events)


def test_absurd_constants_in_a_manifest_are_refused(tmp_path):
    copy = shutil.copytree(loaded("rich1_likelihood").bundle.path, tmp_path / "copy")
    manifest = json.loads((copy / "manifest.json").read_text())
    manifest["settings"]["calibration"]["light"] = -1
    (copy / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(BundleError, match="light is -1"):
        load(copy)


def test_a_map_keeps_its_mean_on_other_cells():
    efficiency = np.float32([[0, 1], [1, 1], [0.5, 0]])
    np.testing.assert_allclose(regridded(efficiency, 2, 1), [[2 / 3], [0.5]], rtol=1e-6)
