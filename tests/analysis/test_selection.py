"""``--select``, ``--weight`` and further variables."""

import awkward as ak
import numpy as np
import pytest
from event_tables import KINDS, branches_of, events_of, store

from ringserve.analysis.files import Dataset, Layout, read_events
from ringserve.analysis.files.columns import Column
from ringserve.analysis.files.expression import Expression
from ringserve.batch import UsageError
from ringserve.detectors.rich1.signature import SIGNATURE as RICH1

TRACKS = np.array([2, 0, 3])
COLUMNS = {
    "p": Column(np.float32([0.1, 5, 20, np.nan, 40]), TRACKS),
    "id": Column(np.int16([321, -321, 211, 0, -211]), TRACKS),
    "hit.x": Column(np.arange(4.0), np.array([1, 2, 1])),
    "n": Column(np.uint8([1, 2, 200])),
    "event": Column(np.uint64(2**63) + np.uint64([0, 1, 2])),
    "Header.run": Column(np.array([7, 8, 9]), np.ones(3, int)),
    "odd && name": Column(np.array([0, 4, 6])),
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3 < p <= 20", [0, 1, 1, 0, 0]),
        ("p == 0.1", [1, 0, 0, 0, 0]),
        ("p > 3 && TMath::Abs(id) == 321 || n > 100", [0, 1, 1, 1, 1]),
        ("(p > 3) & ~(id < 0)", [0, 0, 1, 0, 0]),
        ("!n == 0 and not id in (211, -211)", [1, 1, 0, 1, 0]),
        (" n - 2 < 0\n", [1, 0, 0]),
        ("id * id", [321**2, 321**2, 211**2, 0, 211**2]),
        (f"event == {2**63 + 1}", [0, 1, 0]),
        ("event % 2", [0, 1, 0]),
        ("(`odd && name` & 2) != 0", [0, 0, 1]),
        ("Header.run > 7 and p > 30", [0, 0, 0, 0, 1]),
        ("sum(p > 3) + len(hit.x)", [2, 2, 3]),
        ("any(id < 0)", [1, 0, 1]),
        ("all(id != 0)", [1, 1, 0]),
        ("max(p)", [5, np.nan, 40]),
        ("id[1]", [-321, np.nan, 0]),
        ("n < 9**9**9", [1, 1, 1]),
    ],
)
def test_an_expression_has_the_value_that_a_physicist_expects(text, expected):
    np.testing.assert_array_equal(Expression(text, "--select").evaluate(COLUMNS).values, expected)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("p > 3 & n < 2", "ambiguous"),
        ("(p) > 3 & (n)", "ambiguous"),
        ("p = 3", "write == for equality"),
        ("p > 3,5", "not understood"),
        ("p ^ 2", "not understood"),
        ("p#0.index > 3", "put a name with a # in"),
        ("p > 3  # fast\n and n < 2", "no comment"),
        ("p > hit.x", "lists of different lengths"),
        ("print(p)", "not understood"),
        ("p.tofile('out')", "names no branch"),
        ("[each for each in p]", "not understood"),
        ("p == 'K'", "not understood"),
        ("", "not an expression"),
        ("-" * 5000 + "p", "nested too deeply"),
        ("p+" * 6000 + "p", "longer than"),
    ],
    ids=lambda text: text[:20],
)
def test_anything_else_is_refused_and_never_run(text, problem):
    with pytest.raises(UsageError, match=problem):
        Expression(text, "--select").evaluate(COLUMNS)


EVENTS = events_of([9, 4, 7, 5], [3, 0, 2, 1]) | {"pdg": np.array([321, 211, 321, 211, 0, 321])}
EVENTS["tracks"][:, 2] = [5, 20, 30, 40, 50, 6]
WEIGHTS = np.array([1.5, -0.5, 2, 3, np.nan, 4])


@pytest.fixture(params=[*KINDS, "npz"])
def path(request, tmp_path):
    more = {"runNumber": np.array([7, 7, 8, 9]), "sw": WEIGHTS}
    if request.param == "npz":
        return store(tmp_path / "a", "npz", EVENTS | more)
    more["sw"] = ak.unflatten(WEIGHTS, EVENTS["track_counts"])
    return store(tmp_path / "a", request.param, branches_of(EVENTS) | more)


def test_events_that_fail_are_dropped_and_tracks_that_fail_lose_their_label(path):
    def read(**layout):
        return read_events(path, RICH1, Layout(**layout), truth=True)

    by_event = read(select="runNumber < 9 and hit_counts < 9", weight="runNumber - 10")
    assert by_event["hit_counts"].tolist() == [4, 7]
    assert np.array_equal(by_event["hits"], EVENTS["hits"][9:20])
    assert by_event["weight"].tolist() == [-2, -2]
    by_track = read(select="tracks_momentum > 10", weight="sw")
    assert np.array_equal(by_track["tracks"], EVENTS["tracks"][:5])
    assert by_track["pdg"].tolist() == [0, 211, 321, 211, 0]
    assert by_track["weight"].tolist() == [1.5, -0.5, 2, 3, 0]
    with pytest.raises(UsageError, match="none of its 4 events passes --select"):
        read(select="runNumber > 9")
    with pytest.raises(UsageError, match="it is inf in entry 2"):
        read(weight="1 / (runNumber - 8)")
    with pytest.raises(UsageError, match="one value for each event or for each of the tracks"):
        read(select="hits_x > 0")
    with pytest.raises(UsageError, match=r"no branch 'nPV'.*'runNumber'"):
        read(select="nPV == 1")
    with pytest.raises(UsageError, match=r"only whole events.*any\("):
        read_events(path, RICH1, Layout(select="tracks_momentum > 10"))


def test_further_variables_and_runs_follow_the_selection(path):
    layout, extra = Layout(select="runNumber != 8"), ["runNumber", "2 * tracks_momentum"]
    (chunk,) = Dataset(path, RICH1, layout, truth=True, extra=extra, runs=True).chunks()
    assert (chunk.entries.tolist(), chunk.runs.tolist()) == ([0, 1, 3], [7, 7, 9])
    assert [chunk.extra[text].tolist() for text in extra] == [[7, 7, 7, 9], [10, 40, 60, 12]]
