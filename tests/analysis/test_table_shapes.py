"""Events that are not stored as one list an event: flat tables, padded arrays, other counts."""

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from event_tables import KINDS, assert_same, branches_of, events_of, store

from ringserve.analysis.files import EventFile, Layout, read_events
from ringserve.batch import UsageError
from ringserve.detectors.rich1.signature import SIGNATURE as RICH1

EVENTS = events_of([9, 4, 7, 5], [3, 1, 2, 1])
OF_HITS, OF_TRACKS = ("hits_x", "hits_y"), ("tracks_x", "tracks_y", "tracks_momentum", "pdg")
NUMBERS = np.uint64(2**63) + np.uint64([7, 2, 3, 1])


def flat_table(pairing, events=EVENTS, numbers=NUMBERS):
    """``pairing(hits, tracks)`` gives each row's hit and track, where -1 leaves it empty."""
    branches, parts = branches_of(events), []
    for event, counts in enumerate(zip(events["hit_counts"], events["track_counts"], strict=True)):
        part = {}
        for names, rows in zip((OF_HITS, OF_TRACKS), pairing(*counts), strict=True):
            part |= {n: np.append(branches[n][event].to_numpy(), np.nan)[rows] for n in names}
        parts.append(part | {"eventNumber": np.full(len(rows), numbers[event])})
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def own_track(hits, tracks):
    return np.arange(hits), np.arange(hits) % tracks


def every_pair(hits, tracks):
    return np.repeat(np.arange(hits), tracks), np.tile(np.arange(tracks), hits)


def stacked(hits, tracks):
    return np.r_[:hits, [-1] * tracks], np.r_[[-1] * hits, :tracks]


@pytest.mark.parametrize("kind", [*KINDS, "npz"])
@pytest.mark.parametrize("pairing", [own_track, every_pair, stacked])
def test_rows_are_grouped_by_their_event(tmp_path, kind, pairing):
    path = store(tmp_path / "flat", kind, flat_table(pairing))
    assert_same(read_events(path, RICH1, truth=True), EVENTS)
    (chunk,) = EventFile(path, RICH1, keep=()).chunks()
    assert {name: column.values.tolist() for name, column in chunk.kept.items()} == {
        "eventNumber": NUMBERS.tolist()
    }


def test_the_run_tells_apart_events_with_the_same_number(tmp_path):
    table = flat_table(own_track, numbers=[1, 1, 2, 1])
    path = store(tmp_path / "a", "Parquet", table)
    with pytest.raises(UsageError, match="'eventNumber' comes back after other events"):
        read_events(path, RICH1)
    path = store(path, "Parquet", table | {"run": np.repeat([1, 2, 2, 3], EVENTS["hit_counts"])})
    assert_same(read_events(path, RICH1, truth=True), EVENTS)


def test_shuffled_rows_are_gathered(tmp_path):
    table = flat_table(own_track, numbers=["b", "a", "c", "d"])
    order = np.argsort(np.concatenate([np.arange(n) for n in EVENTS["hit_counts"]]), kind="stable")
    path = store(tmp_path / "a", "Parquet", {name: rows[order] for name, rows in table.items()})
    assert_same(read_events(path, RICH1, truth=True), EVENTS)


def test_an_event_column_with_another_name_is_asked_for(tmp_path):
    table = flat_table(own_track)
    table["trigger"] = table.pop("eventNumber")
    path = store(tmp_path / "a", "TTree", table)
    with pytest.raises(UsageError, match="--branch event=NAME"):
        read_events(path, RICH1)
    assert_same(read_events(path, RICH1, Layout(branches={"event": "trigger"}), truth=True), EVENTS)
    each_row = read_events(path, RICH1, Layout(branches={"event": "row"}))
    assert each_row["hit_counts"].tolist() == [1] * 25


def test_flat_tables_that_are_ambiguous_are_refused(tmp_path):
    def overlapping(hits, tracks):
        return np.r_[:hits, 1:hits], np.r_[[0] * hits, [tracks - 1] * (hits - 1)]

    with pytest.raises(UsageError, match="listed more than once"):
        read_events(store(tmp_path / "a", "Parquet", flat_table(overlapping)), RICH1)
    table = flat_table(own_track)
    with pytest.raises(UsageError, match="'pdg' differs between rows that have the same tracks"):
        path = store(tmp_path / "a", "Parquet", table | {"pdg": np.arange(25)})
        read_events(path, RICH1, truth=True)
    halves = [
        store(tmp_path / name, "Parquet", {key: rows[part] for key, rows in table.items()})
        for name, part in (("a", np.s_[:11]), ("b", np.s_[11:]))
    ]
    with pytest.raises(UsageError, match=r"has rows at the end of .*a and at the start of .*b"):
        read_events(halves, RICH1)


def padded(filler):
    lists = branches_of(EVENTS) | {"track_id": ak.local_index(branches_of(EVENTS)["pdg"])}
    arrays = {
        name: ak.fill_none(ak.pad_none(rows, 12 if "hits" in name else 5, clip=True), filler)
        for name, rows in lists.items()
    }
    return {name: rows.to_numpy() for name, rows in arrays.items()}


@pytest.mark.parametrize("kind", [*KINDS, "npz"])
def test_padded_arrays_are_read_with_their_counters_and_refused_without(tmp_path, kind):
    counters = {"nHits": EVENTS["hit_counts"], "nTracks": EVENTS["track_counts"]}
    path = store(tmp_path / "a", kind, padded(-999) | counters)
    layout = Layout(branches={"hit_counts": "nHits", "track_counts": "nTracks"})
    assert_same(read_events(path, RICH1, layout, truth=True), EVENTS)
    (chunk,) = EventFile(path, RICH1, layout, keep=()).chunks()
    assert chunk.kept["track_id"].values.tolist() == [0, 1, 2, 0, 0, 1, 0]
    with pytest.raises(UsageError, match=r"'nHits'.* may count the rows.*hit_counts=NAME"):
        read_events(path, RICH1)
    with pytest.raises(UsageError, match=r"'nTracks' may count the rows.*track_counts=NAME"):
        read_events(path, RICH1, Layout(branches={"hit_counts": "nHits"}))

    path = store(path, kind, padded(0))
    with pytest.raises(UsageError, match="some end in rows of 0"):
        read_events(path, RICH1)
    whole = read_events(path, RICH1, Layout(branches={"hit_counts": "all", "track_counts": "all"}))
    assert whole["hit_counts"].tolist() == [12] * 4
    path = store(path, kind, padded(0) | counters | {"nHits": np.array([9, 13, 7, 5])})
    with pytest.raises(
        UsageError, match="in entry 1, 'hits_x' has 12 rows and 'nHits' calls for 13"
    ):
        read_events(path, RICH1, layout)


def test_padded_rows_in_npz_and_padded_lists_in_parquet(tmp_path):
    arrays, counts = padded(0), {name: EVENTS[name] for name in ("hit_counts", "track_counts")}
    rows = {s.name: np.dstack([arrays[f"{s.name}_{c}"] for c in s.columns]) for s in RICH1.inputs}
    path = store(tmp_path / "a", "npz", rows | counts | {"pdg": arrays["pdg"]})
    assert_same(read_events(path, RICH1, truth=True), EVENTS)
    pq.write_table(pa.table({n: rows.tolist() for n, rows in (arrays | counts).items()}), path)
    with pytest.raises(UsageError, match="some end in rows of 0"):
        read_events(path, RICH1)
    layout = Layout(branches={name: name for name in counts})
    assert_same(read_events(path, RICH1, layout, truth=True), EVENTS)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("nHits", EVENTS["hit_counts"]),
        ("sizes", 1.0 * EVENTS["hit_counts"]),
        ("edges", np.cumsum([0, *EVENTS["hit_counts"]])),
        ("hit_starts", np.cumsum([0, *EVENTS["hit_counts"]])[:-1]),
        ("hit_event", np.repeat(np.arange(4), EVENTS["hit_counts"])),
        ("event", np.arange(4)),
    ],
)
def test_events_in_npz_are_never_merged_for_want_of_their_counts(tmp_path, name, values):
    rows = {"hits": EVENTS["hits"], "tracks": EVENTS["tracks"]}
    with pytest.raises(UsageError, match=f"'{name}' (adds up|suggests several events)"):
        read_events(store(tmp_path / "a", "npz", rows | {name: values}), RICH1)


def test_counts_of_another_name_can_be_named_and_one_event_needs_none(tmp_path):
    rows = {name: EVENTS[name] for name in ("hits", "tracks", "pdg")}
    counts = {"nHits": EVENTS["hit_counts"], "nTracks": EVENTS["track_counts"]}
    layout = Layout(branches={"hit_counts": "nHits", "track_counts": "nTracks"})
    path = store(tmp_path / "a", "npz", rows | counts)
    assert_same(read_events(path, RICH1, layout, truth=True), EVENTS)
    path = store(path, "npz", rows | {"photons": np.ones(25), "event": 4711})
    (chunk,) = EventFile(path, RICH1, keep=()).chunks()
    assert chunk.arrays["hit_counts"].tolist() == [25]
    assert chunk.kept["event"].values.tolist() == [4711]
    path = store(path, "npz", rows | {"photons": np.array([4, 4, 4, 4, 4, 4, 1])})
    one = read_events(path, RICH1, Layout(branches={"hit_counts": "all"}))
    assert one["hit_counts"].tolist() == [25]
