"""``ringserve evaluate`` over many files, with selections and weights."""

import json

import numpy as np
import pytest

from ringserve.batch import concatenate
from ringserve.cli.main import main
from ringserve.detectors.pfrich import simulation
from ringserve.runtime import load

MODEL, KAON, PION = "pfrich_likelihood", 2, 1


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Three files of a run each, all their events together, and each track's DLL(K - pi)."""
    folder = tmp_path_factory.mktemp("runs")
    parts = [
        simulation.simulate(2000, seed) | {"run": np.full(2000, 70 + seed)} for seed in range(3)
    ]
    for index, part in enumerate(parts):
        np.savez(folder / f"run{index}.npz", **part)
    events, model = concatenate(parts), load(MODEL)
    found = model.run(**{name: events[name] for name in model.signature.arrays})["probabilities"]
    return folder, events, found[:, KAON] > found[:, PION]


@pytest.fixture
def figures(capsys):
    def evaluate(*words, status=0):
        capsys.readouterr()
        options = ["--pairs", "K/pi", "--momentum", "0", "100", "--json"]
        assert main(["evaluate", MODEL, *map(str, words), *options]) == status
        printed = capsys.readouterr()
        found = json.loads(printed.out)
        pair = found["models"][MODEL]["identification"]["pairs"]["K/pi"]
        return found | {"pair": pair, "remarks": printed.err}

    return evaluate


def s_weights(mass, signal_count):
    """sPlot (arXiv:physics/0402083) for a unit Gaussian on a flat background from -5 to 5."""
    shapes = np.array([np.exp(-(mass**2) / 2) / np.sqrt(2 * np.pi), np.full(len(mass), 0.1)])
    densities = shapes / ([signal_count, len(mass) - signal_count] @ shapes)
    return (np.linalg.inv(densities @ densities.T) @ densities)[0]


def test_with_sweights_the_efficiency_is_the_true_one_within_its_error(tmp_path, runs, figures):
    _, events, passed = runs
    rng, kaons = np.random.default_rng(0), np.abs(events["pdg"]) == 321
    impostors = np.abs(events["pdg"]) == 11
    tagged = kaons | impostors
    mass = np.where(kaons, rng.normal(size=len(kaons)), rng.uniform(-5, 5, len(kaons)))
    weight = np.ones(len(kaons))
    weight[tagged] = s_weights(mass[tagged], kaons.sum())
    assert (weight < 0).mean() > 0.1
    np.savez(
        tmp_path / "tagged.npz", **events | {"pdg": np.where(tagged, 321, events["pdg"])}, sw=weight
    )

    true = passed[kaons].mean()
    rate = figures(tmp_path / "tagged.npz", "--weight", "sw")["pair"]["efficiency_at_cut"]
    assert rate["low"] < true < rate["high"] < rate["low"] + 0.05
    assert rate["total"] == pytest.approx(weight[tagged].sum() ** 2 / (weight[tagged] ** 2).sum())
    assert figures(tmp_path / "tagged.npz")["pair"]["efficiency_at_cut"]["high"] < true - 0.3


def test_many_files_give_the_figures_of_their_concatenation(tmp_path, runs, figures):
    folder, events, _ = runs
    np.savez(tmp_path / "all.npz", **events)
    together = figures(tmp_path / "all.npz")
    apart = figures(folder / "run*.npz", "--jobs", 2)
    assert (apart["file"], apart["events"]) == ("run0.npz and 2 more", 6000)
    assert apart["models"] == together["models"]
    first = figures(tmp_path / "all.npz", "--entries", 2500)
    assert figures(folder, "--entries", 2500)["models"] == first["models"] != together["models"]


def test_a_selection_and_the_trends_are_those_of_counting_by_hand(runs, figures):
    folder, events, passed = runs
    found = figures(folder, "--select", "tracks_pz < -7 and run > 70", "--against", "tracks_x > 0")
    chosen = (events["tracks"][:, 4] < -7) & (events["run"] > 70) & (np.abs(events["pdg"]) == 321)
    assert found["pair"]["efficiency_at_cut"]["value"] == pytest.approx(passed[chosen].mean())
    by_run, by_side = (found["pair"]["against"][name] for name in ("run", "tracks_x > 0"))
    assert by_run["lowest"] == by_run["highest"] == [71, 72]
    for trend, last in ((by_run, events["run"] == 72), (by_side, events["tracks"][:, 0] > 0)):
        assert trend["signal"]["value"][1] == pytest.approx(passed[chosen & last].mean())
    by_hits = found["pair"]["against"]["occupancy"]
    busiest = chosen & (events["hit_counts"] >= by_hits["lowest"][-1])
    assert by_hits["signal"]["total"][-1] == pytest.approx(busiest.sum())


def test_a_bad_file_is_named_and_the_others_are_judged(tmp_path, runs, figures):
    (bad := tmp_path / "bad.npz").write_bytes((runs[0] / "run0.npz").read_bytes()[:5000])
    found = figures(runs[0] / "run1.npz", bad, runs[0] / "run2.npz", status=1)
    assert found["events"] == 4000
    assert "bad.npz" in found["unread"][0]
    assert "1 of 3 files failed" in found["remarks"]


def test_weights_that_leave_nothing_are_refused(runs, capsys):
    assert main(["evaluate", MODEL, str(runs[0] / "run0.npz"), "--weight", "69 - run"]) == 1
    assert "sum to -2000" in capsys.readouterr().err
