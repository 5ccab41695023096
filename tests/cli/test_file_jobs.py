"""The file commands over many files, and for models that are none of ours."""

import json
import os
import shutil
import signal
from functools import partial
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
from event_tables import write_tree

from ringserve.analysis.models import ModelSource
from ringserve.batch import NotFoundError
from ringserve.cli.main import main
from ringserve.client import Client
from ringserve.export.writer import Destination, write_bundle
from ringserve.runtime import Manifest, load, registry

PLUGIN = Path(__file__).with_name("odd_plugin")
FORMATS = {"tree.root": [], "rntuple.root": ["--rntuple"], "a.parquet": [], "a.npz": []}


def ringserve(*words):
    return main([str(word) for word in words])


def write_scorer(scale=2, name="scorer", columns=()):
    manifest = Manifest("scorer", detector={}, settings={"scale": scale, "columns": columns})
    cells = np.ones((1, 1 + len(columns)))
    return write_bundle(Destination(Path("models"), name), manifest, {}, {"cells": cells})


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    """Installs the plugin, and works in a folder with ``models/scorer`` and ``models/tagger``."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(PLUGIN)
    registry._entry_points.cache_clear()
    write_scorer()
    tagger = Destination(Path("models"), "tagger")
    write_bundle(tagger, Manifest("tagger", detector={}), {}, {"tracks": np.zeros((1, 2))})
    yield
    registry._entry_points.cache_clear()


def table(name, cells, **more):
    Path(name).parent.mkdir(exist_ok=True, parents=True)
    pq.write_table(pa.table({"cells_energy": cells, **more}), name)
    return name


def infer(*words, output="out.parquet", model="models/scorer"):
    return ringserve("infer", model, *words, "--output", output)


def answers(name="out.parquet"):
    if name.endswith(".root"):
        with uproot.open(name) as file:
            return ak.to_list(ak.unzip(file["events"].arrays(), how=dict))
    if name.endswith(".npz"):
        return {key: values.tolist() for key, values in np.load(name).items()}
    return pq.read_table(name).to_pydict()


def test_a_plugin_of_any_shape_is_simulated_answered_and_drawn(capsys):
    assert ringserve("simulate", "scorer", "--events", 3, "--output", "a.root") == 0
    assert infer("a.root") == 0
    cells = ak.Array(answers("a.root")["cells_energy"])
    assert answers() == {"event": [0, 1, 2], "score": (2 * cells).tolist()}
    words = ["a.root", "a.root", "--entry", 5, "--output", "a.svg"]
    assert ringserve("display", "models/scorer", *words) == 0
    assert "energy [GeV]" in Path("a.svg").read_text()
    assert not capsys.readouterr().err


def test_several_files_give_one_output_in_order_whatever_each_has():
    table("in/1.parquet", [[1.0], [2.0, 3.0]], event=pa.array([5, 6], pa.int32()))
    table("in/2.parquet", pa.array([], pa.list_(pa.null())))
    table("in/10.parquet", [[4.0]], event=pa.array([2**63 + 1], pa.uint64()), run=[9])
    assert infer("in") == 0
    assert answers() == {
        "event": [5, 6, 2**63 + 1],
        "score": [[2], [4, 6], [8]],
        "run": [None, None, 9],
    }
    assert infer("in/*.parquet", "--entries", 1) == 0
    assert answers()["score"] == [[2]]
    assert sorted(path.name for path in Path().iterdir()) == ["in", "models", "out.parquet"]


def test_a_bad_file_leaves_no_partial_output_and_loses_no_work(capsys):
    files = [table(f"{n}.parquet", [[float(n)]]) for n in range(3)]
    Path(files[1]).write_bytes(b"PAR1 cut short")
    assert infer(*files) == 1
    assert "1.parquet: it is truncated" in capsys.readouterr().err
    assert not Path("out.parquet").exists()
    table(files[1], [[7.0]])
    assert infer(*files) == 0
    assert "Skipped 2 of the files" in capsys.readouterr().out
    assert answers()["score"] == [[0], [14], [4]]


def test_a_rerun_into_a_folder_does_only_what_is_missing_or_has_changed(capsys):
    def rerun(*options):
        before = {path: path.stat().st_ino for path in Path("out").rglob("*.parquet")}
        status = infer("in", *options, output="out")
        after = {path: path.stat().st_ino for path in Path("out").rglob("*.parquet")}
        return status, sorted(path.parent.name for path in after if after[path] != before.get(path))

    for job in "abc":
        table(f"in/{job}/events.parquet", [[1.0]] if job != "b" else [[np.nan]])
    assert rerun() == (1, ["a", "c"])
    assert (
        "in/b/events.parquet: in entry 0, cells row 0 has energy = nan" in capsys.readouterr().err
    )
    table("in/b/events.parquet", [[3.0]])
    assert rerun() == (0, ["b"])
    assert rerun() == (0, [])
    table("in/c/events.parquet", [[4.0, 5.0]])
    assert rerun() == (0, ["c"])
    assert rerun("--unit", "TeV") == (0, ["a", "b", "c"])
    write_scorer(scale=3)
    assert rerun("--unit", "TeV") == (0, ["a", "b", "c"])
    assert answers("out/c/events.parquet")["score"] == [[12_000, 15_000]]


def test_a_folder_never_loses_an_input_or_another_inputs_answers(capsys):
    one, other = table("a/events.parquet", [[1.0]]), table("b/events.parquet", [[2.0]])
    assert infer(one, output="out/") == 0
    assert infer(other, output="out/") == 1
    assert infer(one, output="b") == 1
    assert infer(one, "--overwrite", output="a") == 1
    assert [line.split(".parquet ")[1][:14] for line in capsys.readouterr().err.splitlines()] == [
        "does not hold ",
        "exists and has",
        "is an input; w",
    ]
    assert answers("out/events.parquet")["score"] == [[2]]
    assert infer(other, "--format", "npz", output="out") == 0
    assert answers("out/events.npz")["score"] == [4]


def test_outputs_inside_the_folder_of_inputs_are_not_taken_for_inputs(capsys):
    table("in/1.parquet", [[1.0]])
    assert infer("in", output="in/out") == infer("in", output="in/out") == 0
    assert "Skipped 1 of the files" in capsys.readouterr().out
    for address in ("root://127.0.0.1//out.root", "root://127.0.0.1//out/"):
        assert infer("in/1.parquet", output=address) == 1
        assert "cannot be an address" in capsys.readouterr().err


@pytest.mark.parametrize("fatal", [False, True])
def test_jobs_share_the_files_and_a_dead_one_fails_only_its_own(monkeypatch, capsys, fatal):
    os.mkfifo("meeting")
    monkeypatch.setenv("MEETING", "meeting")
    cells = [-1.0, -2.0 if fatal else -1.5, 3.0, 4.0]
    files = [table(f"{n}.parquet", [[cell]]) for n, cell in enumerate(cells)]
    assert infer(*files, "--jobs", 2, output="out") == int(fatal)
    done = {path.name: answers(str(path))["score"] for path in Path("out").glob("*.parquet")}
    assert done == {
        name: [[2 * cell]] for name, cell in zip(files, cells, strict=True) if cell != -2
    }
    assert (
        "1.parquet: the process that was working on it died" in capsys.readouterr().err
    ) == fatal


@pytest.mark.parametrize("name", FORMATS)
def test_an_empty_skim_gives_an_empty_output_with_the_usual_columns(name):
    full = table("full.parquet", [[1.0]], event=[1], cell_id=[[1]])
    pq.write_table(pq.read_table(full).slice(0, 0), "empty.parquet")
    assert infer(full, *FORMATS[name], output=name) == 0
    columns = list(answers(name))
    assert infer("empty.parquet", *FORMATS[name], output=name) == 0
    assert answers(name) == {column: [] for column in columns}


@pytest.mark.parametrize("name", FORMATS)
def test_identifiers_pass_through_exactly_and_other_ids_stay_out(name):
    identifiers = {
        "event": [2**62 + 1, None],
        "EventHeader.runNumber": [[7], [8]],
        "event_id": ["a", "longer"],
        "CellKey": [[4, 5], [6]],
    }
    others = {
        "MCParticles.eventID": [[1, 1, 1], [2]],
        "wires.cellID": [[1], [2, 3]],
        "cells_valid": [[1, 1], [0]],
        "pruned": [0.5, 0.5],
    }
    table("in.parquet", [[1.0, 2.0], [3.0]], **identifiers, **others)
    assert infer("in.parquet", "--chunk-events", 1, *FORMATS[name], output=name) == 0
    found = answers(name)
    if not name.endswith(".parquet"):
        assert (found["event"][1], found.pop("event_valid")) == (0, [True, False])
        found["event"][1] = None
    for key, values in identifiers.items():
        flattened = name.endswith(".npz") and isinstance(values[0], list)
        assert found[key] == (ak.flatten(values).tolist() if flattened else values)
    assert not others.keys() & found.keys()


def test_a_damaged_branch_that_nothing_needs_fails_no_file(caplog):
    noise = np.tile(np.arange(50), 20)
    branches = {"cells_energy": ak.Array([[1.0]] * 1000), "nPV": noise, "event": np.arange(1000)}
    write_tree("in.root", events=branches)
    with uproot.open("in.root") as file:
        place = file["events"]["nPV"].basket_key(0).data_cursor.index
    with Path("in.root").open("r+b") as file:
        file.seek(place + 20)
        file.write(bytes(40))
    assert infer("in.root") == 0
    assert answers() == {"event": list(range(1000)), "score": [[2]] * 1000}
    assert "'nPV' is not copied" in caplog.text
    assert infer("in.root", "--keep", "nPV") == 1


@pytest.mark.parametrize("name", FORMATS)
def test_only_a_file_that_is_still_as_we_wrote_it_is_replaced(name, capsys):
    def commands(*options):
        options = [*FORMATS[name], *options]
        simulated = ringserve("simulate", "scorer", "--events", 2, "--output", name, *options)
        return [simulated, infer(table("in.parquet", [[1.0]]), *options, output=name)]

    Path(name).touch()
    assert commands() == commands() == [0, 0]
    if name.endswith(".root"):
        with uproot.update(name) as file:
            file["mine"] = np.histogram([1, 2])
    elif name.endswith(".npz"):
        np.savez(name, **dict(np.load(name)), mine=[1])
    else:
        pq.write_table(pq.read_table(name).append_column("mine", [[1]]), name)
    mine = Path(name).read_bytes()
    assert commands() == [1, 1]
    assert capsys.readouterr().err.count("--overwrite") == 2
    assert Path(name).read_bytes() == mine
    assert commands("--overwrite") == [0, 0]


def test_a_terminated_job_leaves_no_file(monkeypatch):
    def simulate(events, seed, settings):
        if any(Path().glob(".*.partial")):
            signal.raise_signal(signal.SIGTERM)
        return {"cells": np.ones((events * 1000, 1), np.float32), "sizes": np.full(events, 1000)}

    monkeypatch.setattr("odd_models.simulate", simulate)
    assert ringserve("simulate", "scorer", "--events", 5000, "--output", "out.parquet") == 130
    assert list(Path().iterdir()) == [Path("models")]


def tracks(name, kaon, status):
    pq.write_table(pa.table({"tracks_kaon": kaon, "tracks_status": status}), name)
    return name


def test_conditions_details_dll_and_the_summary(capsys):
    file = tracks("in.parquet", [[0.0, 0.8], [1.0]], [[0, 0], [2]])
    assert infer(file, "--condition", "shift_x=-1.5", "--details", model="models/tagger") == 0
    assert answers()["shift"] == [[-1.5, -1.5], [-1.5]]
    assert ak.flatten(answers()["dll_K"]).tolist() == pytest.approx([-87.3365, np.log(4), 87.3365])
    stamp = json.loads(pq.read_metadata("out.parquet").metadata[b"ringserve"])
    assert stamp["options"]["conditions"] == {"shift_x": -1.5}
    assert capsys.readouterr().out.splitlines()[1:] == [
        "3 tracks: 2 good, 0 non physical, 1 out of range, 0 no light, 0 mismatched light",
        "Mean probability over the good tracks: pi 60.0%, K 40.0%",
        "2 hits ignored",
        "Fitted shift_x: -1.5 mm, the mean of 2 events",
    ]
    for options, problem in [
        (["--condition", "shift_y=1"], "no condition 'shift_y'; it has shift_x"),
        (["--condition", "shift_x=1,5"], "give a number"),
        (["--condition", "shift_x=1", "--condition", "shift_x=2"], "both 1 and 2"),
    ]:
        assert infer(file, *options, model="models/tagger") == 1
        assert problem in capsys.readouterr().err


@pytest.mark.parametrize("output", ["out.parquet", "out"])
def test_mostly_mismatched_light_is_written_and_fails_every_run(capsys, output):
    file = tracks("in.parquet", [[0.5] * 3], [[4, 4, 0]])
    for _ in range(2):
        assert infer(file, output=output, model="models/tagger") == 1
        assert "have status 4" in capsys.readouterr().err
    assert answers(output if "." in output else "out/in.parquet")["status"] == [[4, 4, 0]]
    assert infer(tracks(file, [[0.5] * 2], [[4, 0]]), output=output, model="models/tagger") == 0


def test_a_served_version_with_its_own_columns_is_chosen_and_held(serve, capsys):
    write_scorer(scale=10, columns=["depth"])
    server = serve(
        "--models", "models", "--keep-versions", 2, environment={"PYTHONPATH": str(PLUGIN)}
    )
    file = table("in.parquet", [[1.0]], cells_depth=[[0.5]])
    for model, score in (("scorer", 15), ("scorer:1", 2), ("scorer:2", 15)):
        assert infer(file, "--server", server.address, model=model) == 0
        assert answers()["score"] == [[score]]
    assert infer(file, "--server", server.address, model="scorer:3") == 1
    assert "no version '3' of scorer; it has" in capsys.readouterr().err
    assert infer(file) == 0
    assert answers()["score"] == [[15]]

    source = ModelSource("scorer", connect=partial(Client, server.address))
    with source.open() as model:
        assert model.run.keywords["checksum"] == load("models/scorer").bundle.checksum
        assert source.held_at(model).name == "scorer:2"


def test_other_processes_get_the_model_that_the_job_began_with():
    source = ModelSource("models/scorer")
    with source.open() as model:
        held = source.held_at(model)
    newer = write_scorer(scale=3)
    with held.open() as again:
        assert again.provenance == model.provenance
    shutil.copytree(newer, "models/scorer/1", dirs_exist_ok=True)
    with pytest.raises(NotFoundError, match="other contents"), held.open():
        pass


@pytest.mark.parametrize("command", ["infer", "display"])
def test_a_plain_onnx_model_is_refused(capsys, command):
    onnx = pytest.importorskip("onnx")
    text = '<ir_version: 9, opset_import: ["": 18]> g (float[N] x) => (float[N] y) {y = Neg(x)}'
    Path("plain/1").mkdir(parents=True)
    onnx.save(onnx.parser.parse_model(text), "plain/1/model.onnx")
    output = {"infer": "out.npz", "display": "out.png"}[command]
    assert ringserve(command, "plain", table("in.parquet", [[1.0]]), "--output", output) == 1
    assert "a plain ONNX model takes tensors" in capsys.readouterr().err
