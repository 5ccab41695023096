"""``ringserve simulate`` and ``infer``."""

import json
import tracemalloc

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
import pytest
import uproot

from ringserve.analysis.files import columns_of, write_columns
from ringserve.cli.main import main
from ringserve.runtime import load

FORMATS = {"tree.root": [], "rntuple.root": ["--rntuple"], "a.parquet": [], "a.npz": []}


def ringserve(*words):
    return main([str(word) for word in words])


def simulate(detector, path, *options, events=6):
    assert ringserve("simulate", detector, "--events", events, "--output", path, *options) == 0
    return path


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    return dict(np.load(simulate("rich1", tmp_path_factory.mktemp("events") / "a.npz")))


@pytest.fixture
def file(tmp_path, events):
    np.savez(tmp_path / "in.npz", **events)
    return tmp_path / "in.npz"


@pytest.mark.parametrize("model", ["rich1", "pfrich", "meg2"])
def test_every_format_gives_the_same_answers_here_and_on_a_server(tmp_path, server, model):
    paths = [simulate(model, tmp_path / name, *options) for name, options in FORMATS.items()]
    pipeline, events = load(model), np.load(paths[-1])
    expected = pipeline.run(**{name: events[name] for name in pipeline.signature.arrays})
    for where in ([], ["--server", server.address]):
        answers = []
        for path in paths:
            assert ringserve("infer", model, path, "--output", tmp_path / "out.npz", *where) == 0
            with np.load(tmp_path / "out.npz") as found:
                answers.append({name: found[name] for name in ("event", *expected)})
            np.testing.assert_equal(answers[-1], answers[0])
        assert answers[0]["event"].tolist() == list(range(6))
        # A kernel that one process compiled and another read from the cache may round differently.
        for name, values in expected.items():
            np.testing.assert_allclose(answers[0][name], values, 0, 1e-5 * bool(where), strict=True)


@pytest.mark.parametrize("name", list(FORMATS)[:3])
def test_the_output_keeps_order_and_identifiers_and_names_its_model(tmp_path, events, name):
    identifiers = {
        "runNumber": np.full(6, 7, np.uint32),
        "eventNumber": np.uint64(2**63) + np.uint64([5, 3, 9, 1, 1, 0]),
        "track_id": np.arange(len(events["pdg"]))[::-1],
    }
    others = {"status": np.arange(6).astype(">i8"), "unasked": np.ones(6)}
    np.savez(tmp_path / "in.npz", **events, **identifiers, **others)
    output, options = tmp_path / name, ["--keep", "pd*", "--chunk-events", 1, "--threads", 3]
    options += ["--output", output, *FORMATS[name]]
    assert ringserve("infer", "rich1", tmp_path / "in.npz", *options) == 0

    if name.endswith(".root"):
        with uproot.open(output) as root:
            found, note = root["events"].arrays(), str(root["ringserve"])
    else:
        found, note = ak.from_parquet(output), pq.read_metadata(output).metadata[b"ringserve"]
    pipeline = load("rich1")
    answers = pipeline.run(**{name: events[name] for name in pipeline.signature.arrays})
    expected = {"pdg": events["pdg"], "input_status": np.arange(6), "status": answers["status"]}
    for branch, values in (identifiers | expected).items():
        np.testing.assert_array_equal(ak.ravel(found[branch]).to_numpy(), values, strict=True)
    kaons = found["probabilities_K"]
    assert ak.num(kaons).tolist() == events["track_counts"].tolist()
    np.testing.assert_allclose(ak.ravel(kaons), answers["probabilities"][:, 3], atol=1e-4)
    assert "unasked" not in found.fields
    assert json.loads(note)["model"]["checksum"] == pipeline.bundle.checksum


def test_the_input_is_never_replaced(tmp_path, file, capsys):
    before = file.read_bytes()
    (tmp_path / "soft.npz").symlink_to(file)
    (tmp_path / "hard.npz").hardlink_to(file)
    for name in ("in.npz", "soft.npz", "hard.npz", "new/../in.npz"):
        assert ringserve("infer", "rich1", file, "--output", tmp_path / name) == 1
        assert "is the input" in capsys.readouterr().err
    assert file.read_bytes() == before


@pytest.mark.parametrize("name", ["out.root", "out.parquet", "out.npz"])
def test_a_bad_event_is_named_and_leaves_the_old_output(tmp_path, events, name, capsys):
    hits = events["hits"].copy()
    hits[events["hit_counts"][:5].sum() + 2, 1] = np.nan
    np.savez(tmp_path / "in.npz", **events | {"hits": hits})
    (tmp_path / name).write_text("earlier")
    options = ["--output", tmp_path / name, "--chunk-events", 2, "--overwrite"]
    assert ringserve("infer", "rich1", tmp_path / "in.npz", *options) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "in entry 5, hits row 2 has y = nan" in line
    assert (tmp_path / name).read_text() == "earlier"
    assert {path.name for path in tmp_path.iterdir()} == {"in.npz", name}


def test_a_lower_efficiency_keeps_fewer_hits(tmp_path):
    path, kept = simulate("meg2", tmp_path / "in.npz"), []
    for efficiency in (0.6, 0.99):
        options = ["--output", tmp_path / "out.npz", "--efficiency", efficiency]
        assert ringserve("infer", "meg2", path, *options) == 0
        kept.append(np.load(tmp_path / "out.npz")["mask"].sum())
    assert 0 < kept[0] < kept[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--efficiency", "0.9"], "takes no 'efficiency'"),
        (["--output", "out.csv"], "must end in .root, .parquet or .npz"),
        (["--keep", "nothing"], "matches no numeric branch"),
        (["--unit", "furlong"], "unknown unit"),
        (["--tls"], "need --server"),
    ],
)
def test_mistaken_options_get_one_line(tmp_path, file, capsys, options, message):
    output = [] if "--output" in options else ["--output", tmp_path / "out.npz"]
    assert ringserve("infer", "rich1", file, *output, *options) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_server_without_the_model_lists_its_own(tmp_path, file, server, capsys):
    options = ["--output", tmp_path / "out.npz", "--server", server.address]
    assert ringserve("infer", "rich2", file, *options) == 1
    assert "rich1_likelihood" in capsys.readouterr().err


def test_memory_does_not_grow_with_the_file(tmp_path, events):
    # Without tracks the model has little to do, and the hits still have to be read.
    trackless = events | {"tracks": events["tracks"][:0], "track_counts": np.zeros(6, int)}
    del trackless["pdg"]
    block, peaks = columns_of(load("rich1").signature, trackless), []
    for copies in (80, 320):
        write_columns(tmp_path / "in.root", [block] * copies)
        tracemalloc.start()
        assert (
            ringserve("infer", "rich1", tmp_path / "in.root", "--output", tmp_path / "o.npz") == 0
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 0.25 * 240 * events["hits"].nbytes


def test_a_seed_fixes_the_events_and_long_files_do_not_repeat(tmp_path):
    def tracks(seed):
        path = simulate("pfrich", tmp_path / "a.npz", "--seed", seed, events=1100)
        return np.load(path)["tracks"]

    first = tracks(1)
    assert np.array_equal(first, tracks(1))
    assert len(np.unique(np.concatenate([first, tracks(2)]), axis=0)) == 2 * len(first)
