"""The geometry and the simulation against RICH1's published numbers."""

import numpy as np
import pytest

from ringserve.batch import UsageError
from ringserve.detectors.rich1.geometry import ELECTRON, KAON, MASSES, PDG_CODES, Detector
from ringserve.detectors.rich1.rings import acceptance
from ringserve.detectors.rich1.simulation import Settings, add_rings, simulate, split_into_rings
from ringserve.detectors.rich1.spectra import draw_centres, draw_momenta

RICH1 = Detector()


def lone_kaons(count, momentum, **settings):
    settings = Settings(RICH1, 0, 0, **settings)
    empty = simulate(count, 0, settings)
    return add_rings(empty, [KAON] * count, [momentum] * count, 1, settings)[0]


def distances(events):
    centres = np.repeat(events["tracks"][:, :2], events["hit_counts"], axis=0)
    inside = np.abs(centres).max(axis=1) < 490
    return np.linalg.norm(events["hits"] - centres, axis=1)[inside]


def test_thresholds_radii_and_yields():
    np.testing.assert_allclose(RICH1.thresholds[1:], [2.0, 2.64, 9.33, 17.7], rtol=3e-3)
    momenta = np.geomspace(0.001, 100, 200)
    beta = momenta[:, None] / np.hypot(momenta[:, None], MASSES)
    theta, largest = np.arccos(np.minimum(1 / (1.0014 * beta), 1)), np.arccos(1 / 1.0014)
    radii, yields = RICH1.rings(momenta)
    np.testing.assert_allclose(radii, 100 * np.tan(theta) / np.tan(largest), atol=1e-6)
    np.testing.assert_allclose(yields, 60 * (np.sin(theta) / np.sin(largest)) ** 2, atol=1e-6)


@pytest.mark.parametrize("centre", [(0, 0), (600, 0), (560, -570), (-650, 640), (0, 705)])
def test_acceptance_is_the_share_of_the_circle_on_the_plane(centre):
    points = complex(*centre) + 90 * np.exp(2j * np.pi * np.arange(20_000) / 20_000)
    seen = np.mean((np.abs(points.real) <= 600) & (np.abs(points.imag) <= 600))
    assert acceptance(RICH1.optics, *map(float, centre), 90.0) == pytest.approx(seen, abs=2e-4)


def test_a_ring_has_poisson_hits_with_a_spread_of_1_5_mm():
    events = lone_kaons(3000, 15.0)
    radius, photons = (each[KAON] for each in RICH1.rings(15.0))
    counts = events["hit_counts"][np.abs(events["tracks"][:, :2]).max(axis=1) < 490]
    assert counts.mean() == pytest.approx(photons, rel=0.01)
    assert counts.var() == pytest.approx(photons, rel=0.1)
    assert distances(events).mean() == pytest.approx(radius, abs=0.03)
    assert distances(events).std() == pytest.approx(1.5, rel=0.02)


def test_a_usual_event():
    events = simulate(200, 0)
    assert events["track_counts"].mean() == pytest.approx(0.68 * 170, rel=0.02)
    assert events["hit_counts"].mean() == pytest.approx(4561, rel=0.05)
    assert np.abs(events["hits"]).max() <= 600 < np.abs(events["tracks"][:, :2]).max()
    shares = [np.mean(events["pdg"] == code) for code in PDG_CODES]
    np.testing.assert_allclose(shares, np.array([14, 0.5, 69, 9.5, 7.7]) / 100.7, atol=0.01)


def test_spectra_of_momenta_and_centres():
    rng = np.random.default_rng(0)
    kaons = np.log(draw_momenta(rng, np.full(50_000, KAON), RICH1))
    uncut = rng.normal(1.761, 1.190, 200_000)
    levels = [0.1, 0.5, 0.9, 0.99]
    expected = np.quantile(uncut[uncut < np.log(100)], levels)
    np.testing.assert_allclose(np.quantile(kaons, levels), expected, atol=0.05)
    electrons = draw_momenta(rng, np.full(50_000, ELECTRON), RICH1)
    assert np.mean(electrons < 0.03) == pytest.approx(0.184, abs=0.01)
    x, y = draw_centres(rng, 100_000, RICH1).T
    assert (x.std(), np.abs(y).mean(), y.mean()) == pytest.approx((181, 199, 0), abs=3)


def test_a_seed_fixes_the_events():
    first, again, other = simulate(2, 5), simulate(2, 5), simulate(2, 6)
    assert all(np.array_equal(first[name], again[name]) for name in first)
    assert not np.array_equal(first["hits"][:10], other["hits"][:10])


def test_noise_pixels_and_tracking_errors():
    noise = simulate(50, 0, Settings(RICH1, 0, 0, noise_hits=200))
    assert noise["hit_counts"].mean() == pytest.approx(200, rel=0.05)
    pixels = simulate(1, 0, Settings(pixel_size=3.0))["hits"]
    assert (pixels % 3 == 1.5).all()
    assert len(np.unique(pixels, axis=0)) == len(pixels)
    smeared = lone_kaons(2000, 50.0, centre_error=2.0, momentum_error=0.01)
    assert distances(smeared).std() == pytest.approx(np.hypot(1.5, 2.0), rel=0.05)
    assert smeared["tracks"][:, 2].std() == pytest.approx(0.5, rel=0.1)


def test_added_rings_are_found_at_their_rows():
    events, rows = add_rings(simulate(3, 0), [KAON] * 7, np.arange(20, 27), 1)
    assert events["tracks"][rows, 2].tolist() == list(range(20, 27))
    assert (events["pdg"][rows] == 321).all()
    assert events["hit_counts"].sum() == len(events["hits"])


def test_per_ring_requests_hold_the_hits_within_106_mm():
    event = simulate(1, 0)
    rings = split_into_rings(event, RICH1)
    apart = np.linalg.norm(event["hits"] - event["tracks"][:, None, :2], axis=2)
    assert rings["hit_counts"].tolist() == (apart <= 106).sum(axis=1).tolist()
    assert (rings["track_counts"] == 1).all()


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (Detector, "refractive_index", 1.0),
        (Detector, "max_radius", np.nan),
        (Detector, "min_momentum", 200.0),
        (Detector, "resolution", 1e-6),
        (Detector, "half_width", 1e9),
        (Settings, "tracked_fraction", 1.5),
        (Settings, "species_mix", (1.0, 1.0)),
        (Settings, "noise_hits", -1.0),
    ],
)
def test_a_wrong_setting_is_named(kind, name, value):
    with pytest.raises(UsageError, match=name):
        kind(**{name: value})


def test_faults_move_dim_and_hide_the_light():
    faults = {"index_change": -0.19, "shift_x": 3.0, "light": 0.5, "ellipticity": 0.02}
    settings = Settings(min_particles=0, max_particles=0, **faults)
    events, _ = add_rings(simulate(500, 0, settings), [ELECTRON] * 500, [50.0] * 500, 0, settings)
    inside = np.abs(events["tracks"][:, :2]).max(axis=1) < 480
    apart = events["hits"] - events["tracks"][:, :2].repeat(events["hit_counts"], axis=0) - (3, 0)
    apart = apart[inside.repeat(events["hit_counts"])] / (1.02, 0.98)
    radii = np.hypot(*apart.T)
    assert (radii.mean(), radii.std()) == pytest.approx((90, 1.5), abs=0.05)
    assert events["hit_counts"][inside].mean() == pytest.approx(60 * 0.81 * 0.5, abs=0.7)


def test_the_same_sensors_are_dead_whatever_the_seed():
    settings = Settings(dead_fraction=0.3, sensor_size=100.0, gap=60.0, noise_hits=5000)
    first, second = (simulate(1, seed, settings)["hits"] for seed in (0, 1))
    lit = [np.histogram2d(*hits.T, 12, [(-600, 600)] * 2)[0] > 0 for hits in (first, second)]
    np.testing.assert_array_equal(*lit)
    assert lit[0].mean() == pytest.approx(0.7, abs=0.1)
    assert 30 <= np.abs(first[:, 1]).min() < 31
