import numpy as np
import pytest

from ringserve.analysis.merit import species_index
from ringserve.batch import UNLIMITED, InvalidArgumentError, Status, merge
from ringserve.detectors.pfrich.display import expected_bands
from ringserve.detectors.pfrich.geometry import SPECIES, Detector
from ringserve.detectors.pfrich.simulation import Settings, simulate
from ringserve.runtime import load
from ringserve.runtime.pipeline import Trace

# Near the beam, rings crowd so closely that a track often finds one by accident.
FAST = Settings(momentum_range=(5, 12), eta_range=(-2.3, -1.6))


@pytest.fixture(scope="module", params=["pfrich", "pfrich_likelihood"])
def model(request):
    return load(request.param)


def labelled(events, settings=None, seed=0):
    made = simulate(events, seed, settings)
    return made, species_index(made.pop("pdg"), SPECIES)


def accuracy(model, settings=None, **conditions):
    events, truth = labelled(2500, settings)
    return np.mean(model.run(**events, conditions=conditions)["probabilities"].argmax(1) == truth)


def one_event(tracks, seed=0):
    events, _ = labelled(tracks, FAST, seed)
    return events["hits"], events["tracks"]


def test_an_unknown_start_time_costs_under_a_point(model):
    faults = [Settings(Detector(start_time=time)) for time in (-5, 0.3)]
    nominal = accuracy(model)
    assert nominal > 0.765
    for settings in (*faults, Settings(start_time_spread=0.4)):
        assert accuracy(model, settings) > nominal - 0.01


def test_the_trace_has_the_fitted_start_times_and_the_ignored_hits(model):
    events, _ = labelled(200, Settings(Detector(start_time=2.5), (5, 12)))
    events["hits"][::100, 0] = 700
    model.answer(model.admit(events, UNLIMITED), trace := Trace())
    times = trace.fitted["start_time"]
    assert len(times) > 195
    assert np.median(times) == pytest.approx(2.5, abs=0.01)
    assert np.quantile(np.abs(times - 2.5), 0.68) < 0.035
    assert trace.ignored_hits == len(events["hits"][::100])


def test_a_format_1_bundle_neither_fits_nor_flags(model, first_models):
    old = load(first_models / model.bundle.name)
    assert (old.bundle_format, model.bundle.manifest.format) == (1, 2)
    assert accuracy(old, Settings(Detector(start_time=0.3))) < 0.5
    assert accuracy(old, Settings(Detector(start_time=0.3)), start_time=0.3) > 0.765
    assert not old.run(hits=np.empty((0, 3)), tracks=one_event(20)[1])["status"].any()


@pytest.mark.parametrize("index", [1.03, 1.0385, 1.0425])
def test_a_stated_index_needs_no_retraining(model, index):
    settings = Settings(Detector(refractive_index=index), light=(index - 1) / 0.0405)
    assert accuracy(model, settings, refractive_index=index) > 0.76
    assert accuracy(model, settings) < 0.72


def test_a_stated_index_moves_angle_yield_and_threshold(model):
    # At 3.4 GeV a proton is just above threshold in the bundle's aerogel, and below in this one.
    thin = Settings(Detector(refractive_index=1.03), (3.4, 3.4), (-2.3, -2.3), (1, 0, 0, 0))
    events, _ = labelled(100, thin)
    found = model.run(**events, conditions={"refractive_index": 1.03}, details=True)
    (bands,) = expected_bands(model, np.array([3.4]), {"refractive_index": 1.03})
    assert bands[0] == pytest.approx(np.arccos(1 / 1.03))
    assert np.isnan(bands[3])
    assert np.median(found["cherenkov_angle"]) == pytest.approx(bands[0], abs=1e-3)
    photons = 17.5 * (1 - 1.03**-2) / (1 - 1.0405**-2) * (104 / 123) ** 2
    assert np.median(found["photons_expected"]) == pytest.approx(photons, rel=0.01)
    dark = {"hits": np.empty((0, 3)), "tracks": events["tracks"][:1], "details": True}
    assert model.run(**dark)["photons_expected"] > 0.3
    assert model.run(**dark, conditions={"refractive_index": 1.03})["photons_expected"] == 0


def test_a_stated_shift_and_start_time_undo_the_faults(model):
    faults = {"shift_x": 8.0, "shift_y": -4.0, "start_time": 128.0}
    found = model.run(**labelled(300, Settings(Detector(**faults)))[0], conditions=faults)
    expected = model.run(**labelled(300)[0])
    np.testing.assert_allclose(found["cherenkov_angle"], expected["cherenkov_angle"], atol=1e-5)
    errors = np.abs(found["probabilities"] - expected["probabilities"]).max(axis=1)
    assert np.mean(errors < 0.01) > 0.97


def test_photons_seen_match_those_expected_with_the_light_stated(model):
    events, _ = labelled(1000, Settings(momentum_range=(5, 12), light=0.6))
    found = model.run(**events, conditions={"light": 0.6}, details=True)
    assert found["photons_seen"].sum() == pytest.approx(found["photons_expected"].sum(), rel=0.05)
    assert "photons_seen" not in model.run(**events)


def test_requests_with_different_conditions_share_a_batch(model):
    stated = {}, {"refractive_index": 1.042}, {"shift_x": 3, "light": 0.5}
    batches = [model.admit(labelled(5)[0] | {"conditions": each}, UNLIMITED) for each in stated]
    alone = [model.run_batch(batch)["probabilities"] for batch in batches]
    np.testing.assert_array_equal(
        model.run_batch(merge(batches))["probabilities"], np.vstack(alone)
    )
    assert not np.allclose(alone[0], alone[1])


@pytest.mark.parametrize(
    "wrong", [{"refractive_index": 1.0014}, {"refractive_index": 1.405}, {"light": 70}, {"n": 1}]
)
def test_an_absurd_condition_is_refused(model, wrong):
    with pytest.raises(InvalidArgumentError, match=f"condition '?{next(iter(wrong))}"):
        model.run(**labelled(1)[0], conditions=wrong)


@pytest.mark.parametrize("scale", [(1, 1, 1000), (0.1, 0.1, 1), (1000, 1000, 1)])
def test_hits_in_other_units_are_flagged_once_there_are_six(model, scale):
    events, _ = labelled(200)
    found = model.run(**events | {"hits": events["hits"] * scale}, details=True)
    flagged = found["status"] == Status.MISMATCHED_LIGHT
    assert flagged[events["hit_counts"] >= 6].mean() > 0.98
    assert not flagged[events["hit_counts"] < 6].any()
    assert (found["probabilities"][flagged] == 0.25).all()
    assert not found["photons_expected"][flagged].any()


def test_light_that_is_not_the_tracks_is_flagged_after_other_statuses(model):
    hits, tracks = one_event(12)
    tracks[0, 0] = np.nan
    assert model.run(hits=hits, tracks=tracks)["status"].tolist() == [1] + [0] * 11
    for wrong in (hits[:0], hits[:, [1, 0, 2]], one_event(12, seed=1)[0]):
        assert model.run(hits=wrong, tracks=tracks)["status"].tolist() == [1] + [4] * 11
    assert not model.run(hits=hits[:0], tracks=tracks[1:4])["status"].any()


def test_sound_events_are_not_flagged(model):
    poor = Settings(
        Detector(refractive_index=1.0425), extra_particles=15, light=0.7, dead_tiles=0.2
    )
    assert Status.MISMATCHED_LIGHT not in model.run(**labelled(60, poor)[0])["status"]
    hits, tracks = one_event(1)
    dark_counts = np.tile([123, 123, 500], (300, 1))
    assert model.run(hits=np.vstack([hits, dark_counts]), tracks=tracks)["status"] == Status.GOOD


def test_no_probability_is_zero_and_dll_tails_are_bounded(model):
    events, truth = labelled(1000, Settings(species_mix=(0, 1, 1, 0), extra_particles=4))
    probabilities = model.run(**events)["probabilities"]
    assert probabilities.min() >= 0.99e-6
    dll = np.log(probabilities[:, 2] / probabilities[:, 1])
    for own in (dll[truth == 2], -dll[truth == 1]):
        for x in (2, 4, 6, 8, 10):
            most = len(own) * np.exp(-x)
            assert np.count_nonzero(own < -x) <= most + 3 * np.sqrt(most) + 1


def test_an_event_that_would_take_seconds_is_refused(model):
    hits, tracks = np.zeros((20_000, 3)), np.zeros((1000, 5))
    with pytest.raises(InvalidArgumentError, match="20,000 hits and 1,000 tracks"):
        model.run(hits=hits, tracks=tracks)
    split = {"hit_counts": [19_999, 1], "track_counts": [1, 999]}
    assert len(model.run(hits=hits, tracks=tracks, **split)["status"]) == 1000
