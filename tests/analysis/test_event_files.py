"""Files as we write them, and as other people's tools do."""

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
from event_tables import assert_same, events_of, write_tree
from hypothesis import given, settings
from hypothesis import strategies as st

from ringserve.analysis.files import EventFile, Layout, columns, read_events, write_events
from ringserve.batch import UsageError
from ringserve.detectors.meg2.signature import SIGNATURE as MEG2
from ringserve.detectors.pfrich.signature import SIGNATURE as PFRICH
from ringserve.detectors.rich1.signature import SIGNATURE as RICH1

FORMATS = ["tree.root", "rntuple.root", "a.parquet", "a.npz"]
THEIR_NAMES = {"hits": "HitX,HitY", "tracks": "RingX,RingY,P", "pdg": "TRUEID"}


EVENTS = events_of([40, 0, 7, 0, 300], [3, 2, 0, 0, 25])


def write(folder, name, events=EVENTS, signature=RICH1):
    write_events(folder / name, signature, events, rntuple=name.startswith("rntuple"))
    return folder / name


def their_branches():
    """Short integers, doubles, MeV and the experiment's own names."""
    (x, y), (ring_x, ring_y, momentum) = EVENTS["hits"].T, EVENTS["tracks"].T.astype(float)
    hits = {"HitX": x.astype(np.int16), "HitY": y.astype(np.int32)}
    tracks = {"RingX": ring_x, "RingY": ring_y, "P": 1000 * momentum, "TRUEID": 1.0 * EVENTS["pdg"]}
    return {
        name: ak.unflatten(np.ascontiguousarray(values), EVENTS[counts])
        for group, counts in ((hits, "hit_counts"), (tracks, "track_counts"))
        for name, values in group.items()
    }


@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=6)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 3)), min_size=1, max_size=12))
def test_events_come_back_as_written_in_chunks_of_any_size(tmp_path_factory, name, counts):
    events = events_of(*map(list, zip(*counts, strict=True)))
    path = write(tmp_path_factory.mktemp("files"), name, events)
    assert_same(read_events(path, RICH1, truth=True), events)
    chunks = list(EventFile(path, RICH1).chunks(most_events=2))
    assert [chunk.first for chunk in chunks] == list(range(0, len(counts), 2))
    assert np.array_equal(np.concatenate([c.arrays["hits"] for c in chunks]), events["hits"])


@given(st.lists(st.lists(st.integers(0, 700_000), min_size=1, max_size=5), min_size=1, max_size=5))
def test_blocks_are_cut_alike_however_the_file_was_cut(pieces):
    def regrouped(pieces):
        blocks = [{"cost": columns.Column(np.array(piece))} for piece in pieces]
        cut = columns.regroup(blocks, lambda block: block["cost"].values)
        return [block["cost"].values.tolist() for block in cut]

    costs = [cost for piece in pieces for cost in piece]
    found = regrouped(pieces)
    assert found == regrouped([costs])
    assert [cost for block in found for cost in block] == costs
    assert max(map(sum, found)) <= columns.BLOCK_VALUES


@pytest.mark.parametrize("kind", ["TTree", "RNTuple", "Parquet"])
def test_other_names_types_and_units_give_the_same_events(tmp_path, kind):
    path, branches = tmp_path / "theirs", their_branches()
    if kind == "TTree":
        write_tree(path, **{"Rich/Events": branches})
    elif kind == "RNTuple":
        with uproot.recreate(path) as file:
            file.mkrntuple("Events", branches)
    else:
        ak.to_parquet(ak.Array(branches), path, row_group_size=2)
    layout = Layout(branches=THEIR_NAMES, units=["MeV/c"])
    assert_same(read_events(path, RICH1, layout, truth=True), EVENTS)


@pytest.mark.parametrize("kind", ["RNTuple", "Parquet"])
@pytest.mark.parametrize("rows", ["records", "lists"])
def test_nested_columns_need_no_options(tmp_path, kind, rows):
    def nested(spec):
        table = ak.unflatten(EVENTS[spec.name], EVENTS[spec.counts])
        parts = {column: table[:, :, index] for index, column in enumerate(spec.columns)}
        return ak.zip(parts) if rows == "records" else ak.from_regular(table, axis=2)

    branches = {spec.name: nested(spec) for spec in RICH1.inputs}
    if kind == "RNTuple":
        with uproot.recreate(tmp_path / "nested") as file:
            file.mkrntuple("events", branches)
    else:
        ak.to_parquet(ak.Array(branches), tmp_path / "nested")
    assert_same(read_events(tmp_path / "nested", RICH1), {n: EVENTS[n] for n in RICH1.arrays})


def test_a_candidate_ntuple_has_one_track_an_entry(tmp_path):
    hits = ak.Array([[1.0, 2.0], [], [3.0]])
    scalars = {name: np.array([5.0, 6.0, 7.0]) for name in ("RingX", "RingY", "P")}
    branches = {"HitX": hits, "HitY": hits, **scalars, "TRUEID": np.array([321, -211, 0])}
    path = write_tree(tmp_path / "a.root", DecayTree=branches)
    events = read_events(path, RICH1, Layout(branches=THEIR_NAMES), truth=True)
    assert events["track_counts"].tolist() == [1, 1, 1]
    assert events["hit_counts"].tolist() == [2, 0, 1]
    assert events["pdg"].tolist() == [321, -211, 0]


def test_nulls_are_empty_events_flagged_tracks_and_unlabelled_tracks(tmp_path):
    table = {
        "event": [2**60 + 1, None],
        **dict.fromkeys(["hits_x", "hits_y"], [None, [1.0]]),  # noqa: RUF024
        **dict.fromkeys(["tracks_x", "tracks_y", "tracks_momentum"], [[5.0, None], []]),  # noqa: RUF024
        "pdg": [[None, 211], []],
    }
    pq.write_table(pa.table(table), tmp_path / "a.parquet", row_group_size=1)
    (chunk,) = EventFile(tmp_path / "a.parquet", RICH1, truth=True, keep=()).chunks()
    assert chunk.arrays["hit_counts"].tolist() == [0, 1]
    np.testing.assert_array_equal(chunk.arrays["tracks"][:, 2], [5, np.nan])
    assert chunk.arrays["pdg"].tolist() == [0, 211]
    assert chunk.kept["event"].values.tolist() == [2**60 + 1, None]


def test_units_can_differ_between_columns(tmp_path):
    hits, cluster = np.float32([[7, 2, 3]]), np.float32([[1, 2, 3, 4]])
    np.savez(tmp_path / "a.npz", hits=hits, cluster=cluster)
    events = read_events(tmp_path / "a.npz", MEG2, Layout(units=["cm", "cluster_z=m", "hits=us"]))
    assert events["hits"].tolist() == [[7, 20, 3000]]
    assert events["cluster"].tolist() == [[10, 20, 3000, 4]]


def test_momenta_in_another_unit_stop_the_run_unless_they_are_meant(tmp_path):
    path = write_tree(tmp_path / "mev.root", events=their_branches())
    with pytest.raises(UsageError, match="--unit MeV"):
        read_events(path, RICH1, Layout(branches=THEIR_NAMES))
    meant = read_events(path, RICH1, Layout(branches=THEIR_NAMES, units=["GeV"]))
    assert meant["tracks"][:, 2].min() > 2000
    with pytest.raises(UsageError, match="unit is wrong"):
        read_events(write(tmp_path, "a.npz"), RICH1, Layout(units=["MeV"]))


def test_lengths_that_look_like_cm_get_a_warning(tmp_path, caplog):
    read_events(write(tmp_path, "a.npz"), RICH1)
    assert not caplog.text
    read_events(write(tmp_path, "a.npz", EVENTS | {"hits": EVENTS["hits"] / 10}), RICH1)
    assert "--unit cm" in caplog.text


def test_a_missing_branch_or_tree_lists_what_is_there(tmp_path):
    path = write_tree(tmp_path / "a.root", Events=their_branches(), Lumi={"n": np.arange(3)})
    with pytest.raises(UsageError, match="--tree from 'Events', 'Lumi'"):
        EventFile(path, RICH1)
    with pytest.raises(UsageError, match="no tree 'events'; it has 'Events', 'Lumi'"):
        EventFile(path, RICH1, Layout("events"))
    with pytest.raises(UsageError, match=r"--branch hits_x=NAME.*'HitX'.*'TRUEID'"):
        EventFile(path, RICH1, Layout("Events"))
    with pytest.raises(UsageError, match=r"no 'momentum'.*tracks_momentum"):
        EventFile(path, RICH1, Layout("Events", {"momentum": "P"}))


def test_branches_of_unequal_length_name_the_entry(tmp_path):
    branches = their_branches()
    path = write_tree(tmp_path / "a.root", events=branches | {"HitY": branches["HitY"][:, :100]})
    with pytest.raises(
        UsageError, match="in entry 4, 'HitY' has 100 rows and 'HitX' calls for 300"
    ):
        read_events(path, RICH1, Layout(branches=THEIR_NAMES, units=["MeV"]))


@pytest.mark.parametrize("name", FORMATS)
def test_truncated_empty_and_wrong_detector_files_get_one_line(tmp_path, name):
    def refusal(path, signature=RICH1):
        with pytest.raises(UsageError) as caught:
            read_events(path, signature)
        assert str(caught.value).isprintable()
        return str(caught.value).removeprefix(f"{path}: ")

    path = write(tmp_path, name)
    assert "this file's detector" in refusal(path, PFRICH)
    assert "this file's detector" in refusal(path, MEG2)
    whole = path.read_bytes()
    for length in (4, 50, len(whole) // 2, len(whole) - 60):
        path.write_bytes(whole[:length])
        assert "truncated" in refusal(path)
    path.write_bytes(b"")
    assert refusal(path) == "it is empty"
    path.write_text("x,y\n1,2\n")
    assert refusal(path) == "it is not a ROOT, Parquet or .npz file"


@pytest.mark.parametrize("name", FORMATS)
def test_no_zeroed_block_changes_the_events_unnoticed(tmp_path, name):
    events = events_of([3000], [40])
    # Random bits do not compress, so ROOT stores them with no checksum of its own.
    events["pdg"] = np.random.default_rng(1).integers(-(2**62), 2**62, 40)
    path = write(tmp_path, name, events)
    whole, refused = path.read_bytes(), 0
    for start in range(4, len(whole), len(whole) // 12):
        damaged = bytearray(whole)
        damaged[start : start + 4096] = bytes(len(damaged[start : start + 4096]))
        path.write_bytes(damaged)
        try:
            assert_same(read_events(path, RICH1, truth=True), events)
        except UsageError:
            refused += 1
    assert refused >= 10


def test_a_root_file_that_somebody_added_to_is_still_read(tmp_path):
    path = write(tmp_path, "tree.root")
    with uproot.update(path) as file:
        file["remark"] = "mine"
    assert_same(read_events(path, RICH1, truth=True), EVENTS)


@pytest.mark.parametrize("name", FORMATS[:2])
def test_other_programs_notice_damage_to_our_root_files(tmp_path, name):
    events = events_of([20_000], [1])
    events["hits"] += np.random.default_rng(1).random((20_000, 2), np.float32)
    path = write(tmp_path, name, events)
    damaged = bytearray(path.read_bytes())
    damaged[len(damaged) // 3 : len(damaged) // 3 + 4096] = bytes(4096)
    path.write_bytes(damaged)
    with pytest.raises(Exception, match=r"(?i)checksum|error|bytes"), uproot.open(path) as file:
        file["events"].arrays()


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(("unit", "size"), [("ns", 1.0), ("s", 1e9)])
def test_float64_times_keep_their_digits_and_float32_ones_are_refused(tmp_path, name, unit, size):
    events = {
        "hits": np.array([[7, 200, 10.25], [8, 300, 133.5]]),
        "cluster": np.array([[1, 200, 3, 2.0]]),
        "hit_counts": np.array([2]),
        "cluster_counts": np.array([1]),
    }
    for rows in ("hits", "cluster"):
        events[rows][:, -1] = (events[rows][:, -1] + 1e10) / size
    found = read_events(write(tmp_path, name, events, MEG2), MEG2, Layout(units=[unit]))
    np.testing.assert_allclose(found["hits"][:, 2] - found["cluster"][0, 3], [8.25, 131.5], 0, 1e-4)
    rounded = events | {"hits": events["hits"].astype(np.float32)}
    with pytest.raises(UsageError, match=r"in entry 0, hits row . has the time .* float32"):
        read_events(write(tmp_path, name, rounded, MEG2), MEG2, Layout(units=[unit]))


@pytest.mark.parametrize("name", FORMATS)
def test_an_authors_probabilities_are_read_beside_the_events(tmp_path, name):
    probabilities = np.random.default_rng(0).dirichlet(np.ones(5), len(EVENTS["pdg"]))
    path = write(tmp_path, name, EVENTS | {"probabilities": probabilities})
    assert np.array_equal(read_events(path, RICH1, answers=True)["probabilities"], probabilities)
    assert "pdg" in read_events(path, RICH1, truth="optional")
    path = write(tmp_path, name, {key: EVENTS[key] for key in RICH1.arrays})
    assert "pdg" not in read_events(path, RICH1, truth="optional")
    with pytest.raises(UsageError, match="no branch 'probabilities_e'"):
        read_events(path, RICH1, answers=True)


def test_files_without_events_say_so(tmp_path):
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mktree("events", dict.fromkeys(their_branches(), "var * float32"))
    ak.to_parquet(ak.Array(their_branches())[:0], tmp_path / "a.parquet")
    np.savez(tmp_path / "a.npz", **{name: values[:0] for name, values in EVENTS.items()})
    for name, branches in (("a.root", THEIR_NAMES), ("a.parquet", THEIR_NAMES), ("a.npz", {})):
        with pytest.raises(UsageError, match="holds no events"):
            read_events(tmp_path / name, RICH1, Layout(branches=branches))


def test_labels_that_are_no_class_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", hits=np.ones((1, 3)), cluster=np.ones((1, 4)), label=[8])
    with pytest.raises(UsageError, match="holds 8; each row needs a class from 0 to 7"):
        read_events(tmp_path / "a.npz", MEG2, truth=True)
