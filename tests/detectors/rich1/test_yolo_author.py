"""An author with their own image recipe is told which line is wrong.

That they get their own answers through a server is tested with docs/own-model.md.
"""

import numpy as np
import pytest
import yolo_author

from ringserve.cli.main import main
from ringserve.detectors.rich1.simulation import simulate
from ringserve.runtime import load
from ringserve.runtime.bundle import versions
from ringserve.runtime.loading import reference

DESCRIPTION = """
[image]
size = 24
binning = "histogram"
hits = "all"
r_range = [0, 110]
r_direction = "outwards"
phi_degrees = [-180, 180]
pixels = "peak"

[[bin]]
low = 3
high = 20
model = "from_3.onnx"
classes = { light = "e+mu+pi", heavy = "K+p" }

[[bin]]
low = 20
high = 100
model = "from_20.onnx"
"""


def answered(events, seed):
    arrays = simulate(events, seed)
    hits = np.split(arrays["hits"], np.cumsum(arrays["hit_counts"])[:-1])
    tracks = np.split(arrays["tracks"], np.cumsum(arrays["track_counts"])[:-1])
    del arrays["pdg"]
    return arrays, np.concatenate(list(map(yolo_author.predict, hits, tracks)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("author")
    yolo_author.save(folder)
    events, probabilities = answered(3, seed=1)
    np.savez(folder / "own.npz", **events, probabilities=probabilities)
    return folder


def export(folder, models, description=DESCRIPTION):
    (folder / "bins.toml").write_text(description)
    places = ["--bins", folder / "bins.toml", "--expect", folder / "own.npz", "--output", models]
    return main(["export", "rich1_yolo", *map(str, places)])


def test_the_bundle_keeps_the_proof(folder, tmp_path, capsys):
    assert export(folder, tmp_path) == 0
    printed = capsys.readouterr().out
    assert "Reproduces own.npz" in printed and "; the likelihood: " in printed
    model = load(tmp_path)
    assert model.bundle.manifest.format == 2
    assert model.bundle.manifest.provenance["expect"]["events"] == 3
    with np.load(folder / "own.npz") as own:
        np.testing.assert_array_equal(reference(model)[0]["hits"][-len(own["hits"]) :], own["hits"])


@pytest.mark.parametrize(
    ("right", "wrong", "advice"),
    [
        ("phi_degrees = [-180, 180]", "", "with phi_degrees = [-180, 180] in [image]"),
        ("size = 24", "size = 24\ntranspose = true", "with transpose = false in [image]"),
        ('"outwards"', '"inwards"', 'with r_direction = "outwards" in'),
        ('"histogram"', '"round"', 'with binning = "histogram" in'),
        ('"peak"', '"binary"\nphi_direction = "decreasing"', '"increasing", pixels = "peak" in'),
    ],
)
def test_a_wrong_convention_is_refused_and_named(folder, tmp_path, capsys, right, wrong, advice):
    assert export(folder, tmp_path, DESCRIPTION.replace(right, wrong)) == 1
    assert advice in capsys.readouterr().err
    assert not versions(tmp_path / "rich1_yolo")


def test_a_bin_with_few_tracks_cannot_hide_among_the_others(folder, tmp_path, capsys):
    with np.load(folder / "own.npz") as own:
        momenta = own["tracks"][np.isfinite(own["probabilities"][:, 0]), 2]
    edge = np.sort(momenta)[-2:].mean()
    last = f'[[bin]]\nlow = {edge}\nhigh = 100\nmodel = "from_20.onnx"\n'
    description = DESCRIPTION.replace("high = 100", f"high = {edge}") + last
    assert export(folder, tmp_path, description + 'classes = { kaon = "p", proton = "K" }') == 1
    assert f"in {edge:g}-100 GeV; check the network" in capsys.readouterr().err
