import math

import numpy as np
import pytest

from ringserve.batch import UsageError
from ringserve.detectors.pfrich import photons
from ringserve.detectors.pfrich.geometry import MASSES, Detector, tile_centre
from ringserve.detectors.pfrich.simulation import Settings, simulate
from ringserve.detectors.pfrich.tracing import expected_ring, on_cone, trace

OPTICS = Detector().optics


def track_row(eta, momentum=7.0, phi=0.7):
    radius, transverse = 1255.5 / math.sinh(-eta), momentum / math.cosh(eta)
    along = [math.cos(phi), math.sin(phi)]
    return np.float32([*np.outer([radius, transverse], along).ravel(), momentum * math.tanh(eta)])


def paths_of(row, hits):
    table = np.empty((3 * len(hits), photons.PATH_COLUMNS))
    track = photons.track_at_aerogel(OPTICS, row)
    return table[: photons.photon_paths(OPTICS, track, np.array(hits, np.float64), table)]


def test_the_sensor_plane_has_68_tiles_and_a_gap_for_the_beam():
    grid = np.arange(-700.0, 700, 20)
    centres = {tile_centre(OPTICS, x, y) for x in grid for y in grid}
    centres = {centre for centre in centres if not math.isnan(centre[0])}
    assert len(centres) == 68
    middle_row = sorted(x for x, y in centres if y == 0)
    assert middle_row == [-492, -369, -246, -123, 163, 286, 409, 532]
    assert math.isnan(tile_centre(OPTICS, 123.0 + 53, 123.0)[0])


def test_a_photon_refracts_by_snells_law():
    angle = 0.25
    direction = (math.sin(angle), 0.0, math.cos(angle))
    arrival = trace(OPTICS, (300.0, 0.0, -10.0), direction, 1.04)
    in_gas = math.asin(1.04 * math.sin(angle))
    assert arrival.x == pytest.approx(300 + 10 * math.tan(angle) + 412 * math.tan(in_gas))
    path = 1.04 * 10 / math.cos(angle) + 412 / math.cos(in_gas)
    assert arrival.time == pytest.approx(path / 299.792458)


@pytest.mark.parametrize(("eta", "reflected"), [(-3.5, True), (-2.2, False), (-1.55, True)])
def test_tracing_back_recovers_the_angle_and_time_of_each_photon(eta, reflected):
    row = track_row(eta)
    track = photons.track_at_aerogel(OPTICS, row)
    reflections = []
    for azimuth in np.linspace(0, 2 * np.pi, 60):
        arrival = trace(OPTICS, track.centre, on_cone(track.axis, 0.27, azimuth), OPTICS.mean_index)
        if not math.isnan(arrival.x) and arrival.reflections <= 1:
            reflections.append(arrival.reflections)
            paths = paths_of(row, [arrival[:3]])
            best = paths[np.abs(paths[:, photons.ANGLE] - 0.27).argmin()]
            assert best[photons.ANGLE] == pytest.approx(0.27, abs=2e-4)
            assert best[photons.EMISSION_TIME] == pytest.approx(0, abs=1e-3)
    assert len(reflections) > 50
    assert (sum(reflections) > 10) == reflected


def test_photon_counts_and_resolution_agree_with_geant4():
    pions = Settings(momentum_range=(7, 7), eta_range=(-2.5, -2.5), species_mix=(0, 1, 0, 0))
    events = simulate(1000, 0, pions)
    expected = math.acos(math.hypot(1, MASSES[1] / 7) / OPTICS.mean_index)
    hits = np.split(events["hits"], np.cumsum(events["hit_counts"])[:-1])
    paths = np.concatenate([paths_of(*event) for event in zip(events["tracks"], hits, strict=True)])
    errors = paths[:, photons.ANGLE] - expected
    on_ring = errors[np.abs(errors) < 0.02]
    assert events["hit_counts"].mean() == pytest.approx(13.9, rel=0.15)
    assert len(on_ring) / 1000 == pytest.approx(12.1, rel=0.15)
    assert on_ring.std() == pytest.approx(5.2e-3, rel=0.15)


def test_simulated_hits_lie_at_pixel_centres_and_follow_the_seed():
    crowded = Settings(extra_particles=3, tracked_fraction=0.5)
    events = simulate(50, 3, crowded)
    assert events["hit_counts"].sum() == len(events["hits"])
    assert events["track_counts"].sum() == len(events["tracks"]) == len(events["pdg"])
    assert events["track_counts"].min() >= 1 < events["track_counts"].max()
    positions = events["hits"][:, :2].astype(np.float64)
    centres = np.array([tile_centre(OPTICS, x, y) for x, y in positions])
    np.testing.assert_allclose((positions - centres) % 3.25, 1.625)
    np.testing.assert_array_equal(events["hits"], simulate(50, 3, crowded)["hits"])
    assert not np.array_equal(events["tracks"][0], simulate(50, 4, crowded)["tracks"][0])


def test_no_events_can_be_simulated():
    events = simulate(0, 0)
    assert (events["hits"].shape, events["tracks"].shape) == ((0, 3), (0, 5))


def test_a_particle_below_threshold_leaves_no_ring():
    slow_protons = Settings(Detector(stray_hits=0), (2, 3), species_mix=(0, 0, 0, 1))
    assert len(simulate(100, 0, slow_protons)["hits"]) == 0
    assert np.isnan(expected_ring(Detector(), track_row(-2.2, 3.0), "p")).all()
    widths = [np.ptp(expected_ring(Detector(), track_row(-2.2, 3.0), s)[:, 0]) for s in ("pi", "K")]
    assert 270 > widths[0] > widths[1] > 150


@pytest.mark.parametrize(
    "wrong",
    [{"refractive_index": 1.0}, {"gap": math.nan}, {"tile_rows": (3, 3, 3)}, {"min_momentum": 20}],
)
def test_impossible_constants_are_refused_by_name(wrong):
    with pytest.raises(UsageError, match=next(iter(wrong))):
        Detector(**wrong)
