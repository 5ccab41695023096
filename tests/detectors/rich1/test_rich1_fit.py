"""The fit's kernels against plain NumPy, which takes every hit with every ring."""

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ringserve.batch import UNLIMITED, validate
from ringserve.detectors.rich1.calibration import Fitter
from ringserve.detectors.rich1.constants import Corrections
from ringserve.detectors.rich1.features import FEATURES
from ringserve.detectors.rich1.geometry import Detector
from ringserve.detectors.rich1.grid import grid_around
from ringserve.detectors.rich1.hits import merge_crowded, room_for_hits, sort_hits
from ringserve.detectors.rich1.probabilities import probabilities
from ringserve.detectors.rich1.rings import acceptance
from ringserve.detectors.rich1.signature import MAX_HITS, SIGNATURE, batch_of
from ringserve.detectors.rich1.simulation import Settings, simulate

RICH1 = Detector()
OBLONG = Detector(1.0005, 130.0, 30.0, 1.0, 700.0, 350.0)
TINY = Detector(half_width=60.0, half_height=10.0)


def fitted(detector, hits, tracks, passes=2, corrections=None):
    batch = validate(SIGNATURE, {"hits": hits, "tracks": tracks}, UNLIMITED)
    fitter = Fitter(detector, corrections or Corrections())
    return fitter.describe(fitter.method(passes, 32), batch)[:4]


def event(detector, particles, seed=0):
    events = simulate(1, seed, Settings(detector, particles, particles))
    good = fitted(detector, events["hits"], events["tracks"])[0] == 0
    return events["hits"], events["tracks"][good & (events["tracks"][:, 2] > 0.02)]


class PlainFit:
    """Axes are track, species and hit."""

    def __init__(self, detector, hits, tracks):
        self.detector = detector
        self.apart = (hits.astype(float) @ [1, 1j] - (tracks[:, :2] @ [1, 1j])[:, None])[:, None]
        self.radii, self.yields = detector.rings(tracks[:, 2])
        self.lit = self.yields > 0
        self.expected = self.yields.copy()
        for track, species in np.argwhere(self.lit):
            place = (*map(float, tracks[track, :2]), self.radii[track, species])
            self.expected[track, species] *= acceptance(detector.optics, *place)

        halves = np.array([detector.half_width, detector.half_height])
        x, y = (np.linspace(-h, h, int(np.ceil(8 * h / detector.reach)) + 1) for h in halves)
        self.size = np.array([x[1] - x[0], y[1] - y[0]])
        self.cells = tuple(((hits + halves) * 0.999999 // self.size).astype(int).T)
        near = np.hypot(x[:, None, None] - tracks[:, 0], y[:, None] - tracks[:, 1]) < detector.reach
        self.covered = (near[1:, 1:] & near[1:, :-1] & near[:-1, 1:] & near[:-1, :-1]).any(axis=2)

    def profile(self, power, area):
        sigma2, radii2 = self.detector.resolution**2, self.radii[..., None] ** 2
        edge = np.sqrt((2 * power + 3) * (4 * radii2 * sigma2 + 2 * sigma2**2))
        u = (np.abs(self.apart) ** 2 - radii2 - sigma2) / edge
        peak = self.yields[..., None] / (np.pi * area * edge)
        return peak * np.maximum(1 - u**2, 0) ** power, u, peak

    def background(self, worth):
        counts = np.zeros(self.covered.shape)
        np.add.at(counts, self.cells, worth)
        taps = np.array([1, 0.78, 0.37, 0.11, 0])
        left, right = (
            taps[np.minimum(abs(i - i[:, None]), 4)] for i in map(np.arange, counts.shape)
        )
        hits, cells = left @ (counts * self.covered) @ right, left @ self.covered @ right
        return ((hits + 0.1) / ((cells + 0.03) * self.size.prod()))[self.cells]

    def scores(self, passes):
        detector = self.detector
        rough, fine = self.profile(1, 4 / 3)[0], self.profile(4, 256 / 315)[0]
        crest = detector.max_yield / (2 * np.pi) ** 1.5 / detector.max_radius / detector.resolution
        shares, background = np.zeros(self.lit.shape), self.background(1.0)
        for done in range(passes):
            own = (shares[..., None] * rough).sum(axis=1, keepdims=True)
            light = own.sum(axis=(0, 1))
            if done:
                background *= 0.45 if done == 1 else 1
                background = self.background(background / (background + light))
            self.other = np.maximum(background + light - own, crest / 200)
            scores = np.log1p((fine if done else rough) / self.other).sum(axis=2) - self.expected
            odds = np.maximum(1 + (scores - scores.max(axis=1, keepdims=True)) / 16, 0) ** 16
            wanted = np.maximum(odds / odds.sum(axis=1, keepdims=True) - 0.02, 0)
            shares += (0.65 if done else 1) * (wanted - shares)
        return scores[self.lit]


@pytest.mark.parametrize(
    ("detector", "particles", "passes"),
    [(RICH1, 170, 2), (RICH1, 60, 4), (RICH1, 2, 2), (OBLONG, 100, 3), (TINY, 10, 2)],
)
def test_scores_match_numpy(detector, particles, passes):
    hits, tracks = event(detector, particles)
    plain = PlainFit(detector, hits, tracks)
    _, starts, scores, _ = fitted(detector, hits, tracks, passes)
    assert np.diff(starts).tolist() == plain.lit.sum(axis=1).tolist()
    np.testing.assert_allclose(scores, plain.scores(passes), atol=5e-3)


@pytest.mark.parametrize("detector", [RICH1, OBLONG])
def test_culling_a_busy_event_changes_no_score(detector):
    events = simulate(1, 3, Settings(detector, 1500, 1500))
    batch, fitter = batch_of(events), Fitter(detector, Corrections())
    culled = fitter.describe(fitter.method(2), batch)
    # A fit that is to measure rings visits every hit within reach.
    whole = fitter.describe(fitter.method(2), batch, np.full(len(events["tracks"]), -1))
    assert not np.array_equal(culled.scores, whole.scores)
    np.testing.assert_allclose(culled.scores, whole.scores, atol=1e-3)


def test_the_fine_profile_holds_the_yield_and_is_nearly_the_gaussian():
    r = np.arange(0, 110, 0.01)
    plain = PlainFit(RICH1, np.column_stack([r, 0 * r]), np.array([[0, 0, 25.0]]))
    along_r = plain.profile(4, 256 / 315)[0][0] * 2 * np.pi * r
    np.testing.assert_allclose(along_r.sum(axis=1) * 0.01, plain.yields[0], rtol=1e-3)
    gaussian = np.exp(-0.5 * ((r - plain.radii.T) / 1.5) ** 2) / (1.5 * np.sqrt(2 * np.pi))
    assert np.abs(along_r / plain.yields.T - gaussian).max() < 0.09 * gaussian.max()


def test_shapes_match_numpy():
    hits, tracks = event(RICH1, 40)
    plain = PlainFit(RICH1, hits, tracks)
    plain.scores(2)
    density, u, peak = plain.profile(4, 256 / 315)
    own, error = density / (density + plain.other), np.sqrt(plain.expected + 1)
    turn = plain.apart / (plain.radii[..., None] + 1.5)
    inside = np.clip((106**2 - np.abs(plain.apart) ** 2) / (106 * 1.5), 0, 1)
    free = inside * peak / (peak + plain.other)

    def band(narrowness, weights):
        profile = np.maximum(1 - (narrowness * u) ** 2, 0) ** 4
        return narrowness * (profile * weights).sum(axis=2) / error**2

    expected = {
        "excess": (own.sum(axis=2) - plain.expected) / (2 * error),
        "radial_shift": (own * u).sum(axis=2) * np.sqrt(11) / error,
        "radial_spread": (own * (11 * u**2 - 1)).sum(axis=2) / error,
        "purity": (own**2).sum(axis=2) / error**2,
        **{
            name: np.abs((own * turn**n).sum(axis=2)) / error
            for n, name in enumerate(("dipole", "quadrupole", "sextupole", "octupole"), 1)
        },
        "narrow_band": band(1, free),
        "wide_band": band(0.4, free),
        "widest_band": band(0.15, free),
        "raw_band": band(0.4, inside) / 2,
    }
    features = fitted(RICH1, hits, tracks)[3]
    for name, values in expected.items():
        found = features[:, FEATURES.index(name)]
        np.testing.assert_allclose(found, values[plain.lit], atol=1e-3, err_msg=name)


def test_probabilities_are_a_softmax_with_zero_for_species_without_a_ring():
    scores = np.float32([1, 2, -3, 500, 0.5, 0.25, 0, -1, 2])
    full = np.array([[1, 2, -3, 0, 0], [0] * 5, [500, 0, 0, 0, 0], scores[4:]])
    odds = np.exp(np.maximum(full - full.max(axis=1, keepdims=True), -80))
    found = probabilities(np.array([0, 3, 3, 4, 9]), scores, 0)
    np.testing.assert_allclose(found, odds / odds.sum(axis=1, keepdims=True), rtol=1e-5)


@numba.njit
def sorted_and_merged(optics, given):
    plane = grid_around(optics, -np.inf, np.inf, -np.inf, np.inf)
    hits = room_for_hits(len(given), plane)
    sort_hits(optics, plane, given, hits)
    merge_crowded(optics, plane, hits)
    return hits.x, hits.photons, hits.cells[: hits.starts[plane.cells]]


@pytest.mark.parametrize("spread", [0.0, 5.0, 60.0])
def test_a_cell_never_takes_more_than_144_slots_and_loses_no_hit(spread):
    hits = np.random.default_rng(0).normal(40, spread, (MAX_HITS, 2)).astype(np.float32)
    hits.setflags(write=False)
    x, photons, cells = sorted_and_merged(RICH1.optics, hits)
    used = np.flatnonzero(cells)
    assert np.bincount(cells[used]).max() <= 144
    assert photons[used].sum() == MAX_HITS
    assert np.average(x[used], weights=photons[used]) == pytest.approx(hits[:, 0].mean(), abs=1e-3)


def test_merging_crowded_cells_hardly_changes_the_scores():
    hits, tracks = event(RICH1, 3500)
    tracks = tracks[np.argsort(np.hypot(tracks[:, 0], tracks[:, 1] - 140))[:8]]
    plain = PlainFit(RICH1, hits, tracks)
    assert np.bincount(np.ravel_multi_index(plain.cells, plain.covered.shape)).max() > 300
    difference = np.abs(fitted(RICH1, hits, tracks)[2] - plain.scores(2))
    assert 0.01 < difference.max() < 0.5


NUMBERS = (
    st.floats(width=32, allow_nan=False, allow_infinity=False)
    | st.floats(-720, 720, width=32)
    | st.sampled_from([0, 600, -600, 706, -706, 60, -10, 2**-9, 9.375, 100])
)


@given(
    detector=st.sampled_from([RICH1, OBLONG, TINY]),
    hits=arrays(np.float32, (20, 2), elements=NUMBERS),
    copies=st.sampled_from([0, 1, 200]),
    tracks=arrays(np.float32, (8, 3), elements=NUMBERS),
    corrections=st.sampled_from([None, Corrections(True), Corrections(True, centre_error=9.0)]),
)
def test_any_finite_values_give_finite_features(detector, hits, copies, tracks, corrections):
    tracks[:4, 2] = 0.0097, 2.0, 20, 100
    _, _, scores, features = fitted(
        detector, np.repeat(hits, copies, axis=0), tracks, 2, corrections
    )
    assert np.isfinite(scores).all()
    assert np.isfinite(features).all()
