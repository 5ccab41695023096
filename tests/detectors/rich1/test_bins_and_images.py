from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ringserve.batch import UsageError, read_only
from ringserve.detectors.rich1.geometry import SPECIES, Detector
from ringserve.detectors.rich1.simulation import simulate
from ringserve.detectors.rich1.yolo.bins import UNGROUPED, Binning, derive_bins, edges_of, find_bins
from ringserve.detectors.rich1.yolo.images import Imager
from ringserve.detectors.rich1.yolo.recipe import Recipe

RICH1 = Detector()
RICH2 = Detector(refractive_index=1.0005, max_radius=130, max_momentum=150)


def drawn(recipe, hits, tracks):
    hits, tracks = np.array(hits, np.float32), np.array(tracks, np.float32)
    imager, spans = Imager(RICH1, recipe), np.tile([0, len(hits)], (len(tracks), 1))
    return imager.draw(imager.blank(len(tracks)), read_only(hits), spans, tracks)[:, 0]


def by_the_book(recipe, hits, track):
    size, radii = recipe.size, RICH1.rings(track[2])[0]
    inner, outer = max(radii[-1] - 6, 0), radii[0] + 6
    top, bottom = (106, 0) if recipe.rows == "fixed" else (outer, inner)
    dx, dy = (hits.astype(float) - track[:2]).T
    r, phi = np.hypot(dx, dy), np.arctan2(dy, dx) % (2 * np.pi)
    kept = (inner <= r) & (r <= outer)
    rows = np.rint((top - r[kept]) * (size - 1) / (top - bottom)).astype(int)
    columns = np.rint(phi[kept] * (size - 1) / (2 * np.pi)).astype(int)
    counts = np.zeros((size, size))
    np.add.at(counts, (rows, columns), 1)
    return np.minimum(counts / (212 / size) ** 2, 1) if recipe.pixels == "density" else counts > 0


@given(st.sampled_from([RICH1, RICH2]), st.floats(5, 30), st.floats(0.3, 3))
def test_bins_keep_the_papers_two_rules(detector, drift, separation):
    bins = derive_bins(detector, Binning(drift=drift, separation=separation))
    assert (bins[0].low, bins[-1].high) == (2, detector.max_momentum)
    assert all(below.high == above.low for below, above in pairwise(bins))
    for each in bins:
        assert sum(each.classes, ()) == SPECIES
        start, end = detector.rings([each.low, each.high])[0]
        assert (end - start).max() <= drift
        for lighter, heavier in pairwise(each.classes):
            assert end[SPECIES.index(heavier[0])] < start[SPECIES.index(lighter[-1])]


def test_species_that_look_alike_share_a_class_and_its_probability():
    bins = derive_bins(RICH1, Binning())
    at_5, at_12, at_80 = (bins[i] for i in find_bins(edges_of(bins), np.float32([5, 12, 80])))
    assert at_5.classes == (("e",), ("mu",), ("pi",), ("K", "p"))
    assert at_12.classes == UNGROUPED
    assert at_80.classes == (("e", "mu", "pi"), ("K",), ("p",))
    np.testing.assert_allclose([0.6, 0.3, 0.1] @ at_80.shares(), [0.2, 0.2, 0.2, 0.3, 0.1], 1e-6)
    assert {each.classes for each in derive_bins(RICH1, Binning(grouped=False))} == {UNGROUPED}


def test_a_momentum_on_an_edge_is_in_the_bin_above_and_the_top_edge_in_the_last():
    bins = derive_bins(RICH1, Binning())
    edges, typed = edges_of(bins), np.float32([each.low for each in bins] + [100])
    assert find_bins(edges, typed).tolist() == [*range(len(bins)), len(bins) - 1]
    assert find_bins(edges, np.nextafter(typed[1:], 0)).tolist() == list(range(len(bins)))


@pytest.mark.parametrize(
    ("rules", "message"),
    [({"drift": 0.1}, "over 256 bins"), ({"lowest": 100}, "lowest"), ({"span": np.nan}, "span")],
)
def test_rules_that_give_no_usable_bins_are_refused(rules, message):
    with pytest.raises(UsageError, match=message):
        derive_bins(RICH1, Binning(**rules))


@pytest.mark.parametrize("size", [32, 64, 128])
@pytest.mark.parametrize("rows", ["fixed", "band"])
@pytest.mark.parametrize("pixels", ["density", "binary"])
def test_images_follow_the_authors_recipe(size, rows, pixels):
    event, recipe = simulate(1, seed=3), Recipe(size, rows, pixels)
    tracks = event["tracks"][:20]
    tracks[:, 2] = np.geomspace(0.5, 100, len(tracks))
    expected = [by_the_book(recipe, event["hits"], track) for track in tracks]
    np.testing.assert_allclose(drawn(recipe, event["hits"], tracks), expected, atol=1e-6)


def test_hits_on_the_annulus_edges_are_cut_exactly():
    recipe, track = Recipe(64, "band"), np.float32([31.7, -12.3, 40])
    radii = RICH1.rings(track[2])[0]
    phi = np.linspace(0.01, 6.2, 60)
    circle = np.column_stack([np.cos(phi), np.sin(phi)])
    hits = np.float32(np.vstack([circle * (radii[-1] - 6), circle * (radii[0] + 6)]) + track[:2])
    expected = by_the_book(recipe, hits, track)
    assert 20 < np.count_nonzero(expected) < 100
    np.testing.assert_allclose(drawn(recipe, hits, [track])[0], expected, atol=1e-6)


def test_single_hits_land_on_the_pixels_worked_out_by_hand():
    on_x, on_y, just_below_x, in_the_hole, beyond = (
        (100, 0),
        (0, 95),
        (100, -0.01),
        (9, 9),
        (0, 107),
    )
    hits = [on_x, on_y, just_below_x, in_the_hole, beyond]
    (image,) = drawn(Recipe(64), hits, [(0, 0, 50)])
    assert np.argwhere(image).tolist() == [[4, 0], [4, 63], [7, 16]]
    assert image.max() == pytest.approx((64 / 212) ** 2)


@given(
    st.sampled_from([(0, 360), (-180, 180), (-90, 90)]),
    st.sampled_from([(0, 110), (20, 140)]),
    st.tuples(*[st.booleans()] * 3),
)
def test_histogram_binning_is_numpys(phi_degrees, r_range, flips):
    event, (flip_r, flip_phi, transpose) = simulate(1, seed=3), flips
    directions = {
        "r_direction": "inwards" if flip_r else "outwards",
        "phi_direction": "decreasing" if flip_phi else "increasing",
    }
    ranges = {"r_range": r_range, "phi_degrees": phi_degrees, "transpose": transpose}
    recipe = Recipe(24, pixels="counts", hits="all", binning="histogram", **ranges, **directions)
    tracks = event["tracks"][:5]
    for image, track in zip(drawn(recipe, event["hits"], tracks), tracks, strict=True):
        dx, dy = (event["hits"].astype(float) - track[:2]).T
        phi = np.degrees(np.arctan2(dy, dx))
        phi = phi % 360 if phi_degrees[0] == 0 else phi
        expected = np.histogram2d(np.hypot(dx, dy), phi, 24, [r_range, phi_degrees])[0]
        expected = expected[:: -1 if flip_r else 1, :: -1 if flip_phi else 1]
        np.testing.assert_array_equal(image, expected.T if transpose else expected)


@pytest.mark.parametrize(
    ("options", "values"),
    [
        ({"pixels": "log"}, [np.log(4), np.log(2), 0]),
        ({"pixels": "peak"}, [1, 1 / 3, 0]),
        ({"pixels": "sum"}, [0.75, 0.25, 0]),
        ({"pixels": "binary", "scale": 255}, [255, 255, 0]),
        ({"pixels": "counts", "ceiling": 2, "scale": 0.5, "offset": -1}, [0, -0.5, -1]),
    ],
)
def test_pixels_are_scaled_as_the_recipe_says(options, values):
    recipe = Recipe(8, binning="truncate", **options)
    image, empty = drawn(recipe, [(100, 1)] * 3 + [(-100, 1)], [(0, 0, 50), (400, 0, 50)])
    np.testing.assert_allclose(image[0, [0, 3, 4]], values, 1e-6)
    assert (empty == values[2]).all()
