"""``ringserve evaluate`` and ``display``."""

import base64
import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest

from ringserve.analysis import merit
from ringserve.analysis.report.display import display
from ringserve.analysis.report.style import styled
from ringserve.cli.main import main
from ringserve.detectors.rich1.geometry import Detector
from ringserve.runtime import load


def ringserve(*words):
    return main([str(word) for word in words])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("events")
    for name, events in (("rich1", 12), ("pfrich", 200), ("meg2", 5)):
        assert (
            ringserve("simulate", name, "--events", events, "--output", folder / f"{name}.npz") == 0
        )
    return {path.stem: path for path in folder.iterdir()}


@pytest.fixture
def figures(capsys):
    def evaluate(*words):
        capsys.readouterr()
        assert ringserve("evaluate", *words, "--json") == 0
        return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)

    return evaluate


def answers(model, events):
    pipeline = load(model)
    return pipeline.run(**{name: events[name] for name in pipeline.signature.arrays})


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.links, self.images = set(), [], [], {}
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.add(tag)
        self.links += [attributes[name] for name in ("src", "href") if name in attributes]
        if tag == "img":
            self.images[attributes["alt"]] = base64.b64decode(attributes["src"].partition(",")[2])

    def handle_data(self, data):
        self.text.append(data)


def test_the_figures_are_those_of_counting_by_hand(files, figures):
    events = np.load(files["rich1"])
    probabilities = answers("rich1", events)["probabilities"]
    momenta, pdg = events["tracks"][:, 2], events["pdg"]
    found = figures("rich1", files["rich1"], "--momentum", 3, 60, "--bins", 3, 20, 60)
    chosen = (momenta >= 3) & (momenta <= 60)
    assert (found["events"], found["rows"], found["judged"]) == (12, len(pdg), chosen.sum())

    pair = found["models"]["rich1"]["identification"]["pairs"]["K/pi"]
    passed = merit.log_likelihood_ratio(probabilities, 3, 2) >= pair["cut"]
    assert pair["efficiency"]["value"] == passed[chosen & (pdg == 321)].mean() > 0.9
    assert passed[chosen & (pdg == 211)].mean() <= 0.01
    for code, name in ((321, "efficiency_at_cut"), (211, "misid_at_cut")):
        fast = chosen & (momenta >= 20) & (pdg == code)
        assert pair["scan"][name]["total"][1] == fast.sum()
        assert pair["scan"][name]["value"][1] == np.mean(
            probabilities[fast, 3] > probabilities[fast, 2]
        )


def test_a_pair_is_judged_from_where_it_can_be_told_apart(files, figures):
    pairs = figures("rich1", files["rich1"])["models"]["rich1"]["identification"]["pairs"]
    _, _, pion, kaon, _ = Detector().thresholds
    assert pion < pairs["K/pi"]["scan"]["edges"][0] < 1.05 * pion
    assert kaon < pairs["p/K"]["scan"]["edges"][0] < 1.1 * kaon


def test_one_tagged_track_an_event_is_enough(tmp_path, files, figures, capsys):
    events = dict(np.load(files["rich1"]))
    first_tracks = np.cumsum(events["track_counts"]) - events["track_counts"]
    tagged = np.zeros_like(events["pdg"])
    tagged[first_tracks] = -events["pdg"][first_tracks]
    np.savez(tmp_path / "tagged.npz", **events | {"pdg": tagged})
    found = figures("rich1", tmp_path / "tagged.npz", "--pairs", "K/pi", "mu/e")
    assert np.sum(found["models"]["rich1"]["classification"]["confusion"]) == pytest.approx(12)
    assert found["models"]["rich1"]["identification"]["pairs"]["mu/e"]["roc"]["area"] is None

    np.savez(tmp_path / "bare.npz", **events | {"pdg": 0 * tagged})
    assert ringserve("evaluate", "rich1", tmp_path / "bare.npz") == 1
    assert "none of its tracks is labelled" in capsys.readouterr().err


def test_a_server_gives_the_same_figures(files, figures, server):
    words = ["rich1", "rich1_likelihood", files["rich1"]]
    assert figures(*words) == figures(*words, "--server", server.address)


def test_a_filter_is_judged_by_its_scores_and_by_its_mask(tmp_path, files, figures):
    events = np.load(files["meg2"])
    outputs, signal = answers("meg2", events), events["label"] > 0
    found = figures("meg2", files["meg2"], "--report", tmp_path / "r.html", "--plots", tmp_path)
    filtering, score = found["models"]["meg2"]["filtering"], outputs["probabilities"]
    rejection = merit.rejection_at_efficiency(merit.signal_score(score), signal)
    assert filtering["rejection"]["value"] == pytest.approx(rejection)
    assert rejection > 0.8
    assert filtering["mask_efficiency"]["value"] == outputs["mask"][signal].mean()
    assert list(Page(tmp_path / "r.html").images) == [
        "rejection",
        "calibration",
        "trends",
        "confusion",
    ]
    assert (tmp_path / "rejection.pdf").read_bytes().startswith(b"%PDF")


def test_the_report_stands_alone_and_shows_names_as_text(tmp_path, files, capsys):
    model, file = tmp_path / "<b>$x^^y$ & co", tmp_path / '<script src="x">.npz'
    shutil.copytree(load("pfrich").bundle.path, model)
    shutil.copy(files["pfrich"], file)
    options = ["--pairs", "K/pi", "--report", tmp_path / "r.html"]
    assert ringserve("evaluate", "pfrich", model, file, *options) == 0
    assert model.name in capsys.readouterr().out
    page = Page(tmp_path / "r.html")
    assert f"pfrich, {model.name} on {file.name}" in page.text
    assert not page.tags & {"b", "script", "link"}
    assert all(link.startswith(("data:image/", "#")) for link in page.links)
    assert list(page.images) == [
        "bands",
        *(f"K pi {kind}" for kind in ("momentum", "roc", "dll", "trends")),
        *("species 1", "species 2", "confusion", "importance"),
    ]
    assert all(b"x^^y" in image for name, image in page.images.items() if name != "species 1")


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        (["rich1", "pfrich"], [], "different detectors"),
        (["rich1"], ["--pairs", "K/K"], "is not two of e, mu, pi, K, p"),
        (["rich1"], ["--misid", "1"], "fraction between 0 and 1"),
        (["rich1"], ["--bins", "5", "3"], "rising edges"),
        (["rich1"], ["--momentum", "3000", "60000"], "within --momentum"),
        (["rich1"], ["--report", "report.pdf"], "must end in .html"),
    ],
)
def test_mistaken_options_get_one_line(files, capsys, models, options, message):
    assert ringserve("evaluate", *models, files["rich1"], *options) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize("model", ["rich1", "pfrich", "meg2"])
def test_every_detector_has_a_display(tmp_path, files, model):
    options = ["--entry", 4, "--truth", "--output", tmp_path / "event.svg"]
    assert ringserve("display", model, files[model], *options) == 0
    assert f"{model}, entry 4" in (tmp_path / "event.svg").read_text(encoding="utf-8")


def test_the_display_draws_the_winning_ring_and_none_for_a_flagged_track():
    radius = Detector().rings(20.0)[0][3]
    turn = np.linspace(0, 2 * np.pi, 40)
    hits = np.column_stack([100 + radius * np.cos(turn), radius * np.sin(turn)])
    event = {"hits": hits, "tracks": np.array([[100, 0, 20], [np.nan, 0, 5], [0, 0, -1]])}
    with styled():
        figure = display(load("rich1"), event, load("rich1").run(**event), "a kaon")
    (ring,) = figure.axes[0].collections[0].get_segments()
    np.testing.assert_allclose(np.hypot(*(ring - (100, 0)).T), radius)
    assert "K 100%" in figure.axes[1].get_title()


@pytest.mark.parametrize(
    ("option", "message"), [("--entry", "entries run from 0 to 11"), ("--track", "this event has")]
)
def test_the_display_says_what_there_is_to_choose_from(tmp_path, files, capsys, option, message):
    options = [option, 999, "--output", tmp_path / "event.png"]
    assert ringserve("display", "rich1", files["rich1"], *options) == 1
    assert message in capsys.readouterr().err


def test_tracks_of_status_4_stay_in_the_figures_and_are_told(tmp_path, files, capsys):
    assert ringserve("calibrate", "rich1_likelihood", files["rich1"], "--output", tmp_path) == 0
    events = dict(np.load(files["rich1"]))
    spoilt_hits, spoilt_tracks = events["hit_counts"][:3].sum(), events["track_counts"][:3].sum()
    events["hits"][:spoilt_hits] = events["hits"][:spoilt_hits, ::-1]
    np.savez(tmp_path / "swapped.npz", **events, run=np.arange(12) // 3)
    capsys.readouterr()
    assert (
        ringserve("evaluate", tmp_path / "rich1_likelihood", tmp_path / "swapped.npz", "--json")
        == 0
    )
    printed = capsys.readouterr()
    found = json.loads(printed.out)["models"]["rich1_likelihood"]["identification"]
    # The few tracks that have a lower status keep it.
    assert 0.95 * spoilt_tracks < (count := found["flagged"]["mismatched_light"]) <= spoilt_tracks
    assert f"gave status 4 to {count} of the judged tracks" in printed.err
    assert found["mismatched_against"]["run"]["share"] == [count / spoilt_tracks, 0, 0, 0]
    kept = found["pairs"]["K/pi"]["against"]["run"]["signal"]["value"]
    assert kept[0] == 0 < 0.8 < min(kept[1:])
