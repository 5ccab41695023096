import numpy as np
import pytest

from ringserve.analysis.merit import accuracy, confusion, species_index
from ringserve.batch import UNLIMITED, validate
from ringserve.detectors.pfrich import features
from ringserve.detectors.pfrich.geometry import SPECIES, Detector
from ringserve.detectors.pfrich.images import ImageRecipe
from ringserve.detectors.pfrich.pipeline import CommonSettings
from ringserve.detectors.pfrich.reconstruction import reconstruct
from ringserve.detectors.pfrich.sensor_map import UNIFORM
from ringserve.detectors.pfrich.signature import SIGNATURE
from ringserve.detectors.pfrich.simulation import Settings, simulate

NO_STRAYS = Detector(stray_hits=0)


def describe(events, **recipe):
    inputs = {name: rows for name, rows in events.items() if name != "pdg"}
    batch = validate(SIGNATURE, inputs, UNLIMITED)
    method = CommonSettings(image=ImageRecipe(**recipe)).method(Detector())
    return reconstruct(method, UNIFORM, batch).features


def pion(seed, eta):
    return simulate(1, seed, Settings(NO_STRAYS, (7, 7), (eta, eta), (0, 1, 0, 0)))


def test_the_papers_features_match_plain_numpy():
    events = simulate(40, 0)
    found = describe(events)
    px, py, pz = events["tracks"][:, 2:].astype(np.float64).T
    pt = np.hypot(px, py)
    kinematics = [pt, np.hypot(pt, pz), np.arcsinh(pz / pt), np.arctan2(pt, pz), np.arctan2(py, px)]
    np.testing.assert_allclose(found.table[:, :5], np.stack(kinematics, axis=1), rtol=1e-6)
    np.testing.assert_array_equal(found.table[:, features.HIT_COUNT], events["hit_counts"])
    for row, hits in enumerate(np.split(events["hits"], np.cumsum(events["hit_counts"])[:-1])):
        image, *_ = np.histogram2d(hits[:, 1], hits[:, 0], 64, [[-650, 650]] * 2)
        np.testing.assert_array_equal(found.images.dense([row], 64)[0, 0], image)
        mean_time = hits[:, 2].mean() if len(hits) else np.nan
        np.testing.assert_allclose(found.table[row, features.MEAN_TIME], mean_time, rtol=1e-6)


@pytest.mark.parametrize(
    ("scaling", "scale"),
    [("binary", np.sign), ("sum", lambda x: x / x.sum()), ("max", lambda x: x / x.max())],
)
def test_an_image_follows_its_recipe(scaling, scale):
    event = pion(0, -2.3)
    counts, *_ = np.histogram2d(*event["hits"][:, :2].T, 16, [[-650, 650]] * 2)
    assert counts.max() > 1
    images = describe(event, image_size=16, image_rows="x", image_scaling=scaling).images
    np.testing.assert_allclose(images.dense([0], 16)[0, 0], scale(counts), rtol=1e-6)


@pytest.mark.parametrize(("binning", "whole"), [("round", np.round), ("truncate", np.floor)])
def test_an_image_may_round_flip_and_take_the_whole_event(binning, whole):
    event = simulate(1, 0, Settings(extra_particles=6))
    u = (np.float64(event["hits"][:, :2]) + 400) / 800
    column, row = whole(u[((u >= 0) & (u <= 1)).all(axis=1)] * 15).astype(int).T
    expected = np.zeros((16, 16))
    np.add.at(expected, (row, 15 - column), 255)
    recipe = {"image_range": (-400, 400), "image_flip": "x", "image_hits": "event"}
    images = describe(event, image_size=16, image_binning=binning, image_gain=255, **recipe).images
    assert 0 < len(row) < len(u)
    np.testing.assert_array_equal(images.dense([0, 1], 16)[:, 0], [expected, expected])


def test_hits_off_the_tiles_or_out_of_time_are_ignored():
    event = pion(1, -2.3)
    junk = np.float32([[700, 0, 6], [0, 0, 6], [184, 123, 6], [123, 123, 1e4], [3e38, -3e38, 6]])
    dirty = describe({"hits": np.concatenate([junk, event["hits"]]), "tracks": event["tracks"]})
    np.testing.assert_array_equal(dirty.table, describe(event).table)


def test_each_of_several_tracks_takes_only_its_own_ring():
    inner, outer = pion(2, -3.0), pion(3, -1.8)
    both = describe({n: np.concatenate([inner[n], outer[n]]) for n in ("hits", "tracks")})
    for row, alone in enumerate((inner, outer)):
        expected = describe(alone).images.dense([0], 64)
        assert expected.sum() > 5
        np.testing.assert_array_equal(both.images.dense([row], 64), expected)


@pytest.mark.parametrize(("eta", "limit"), [(-2.5, 1.66e-3 * 1.15), (-3.4, 3e-3), (-1.6, 3e-3)])
def test_the_fitted_angle_is_unbiased_and_as_sharp_as_geant4s(eta, limit):
    events = simulate(1000, 0, Settings(Detector(), (7, 7), (eta, eta), (0, 1, 0, 0)))
    angles = describe(events).table[:, features.CHERENKOV_ANGLE]
    assert np.isnan(angles).mean() < 0.01
    expected = np.arccos(np.hypot(1, 0.13957 / 7) / 1.0405)
    assert np.nanmean(angles) == pytest.approx(expected, abs=5e-4)
    assert 1.66e-3 * 0.85 < np.nanstd(angles) < limit


def test_the_likelihood_reaches_what_the_optics_allow_and_no_more():
    events = simulate(4000, 1)
    posteriors = describe(events).posteriors()
    np.testing.assert_allclose(posteriors.sum(axis=1), 1, atol=1e-5)
    assert 0.765 < accuracy(confusion(posteriors, species_index(events["pdg"], SPECIES))) < 0.82
