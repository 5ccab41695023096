import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from ringserve.batch import InvalidArgumentError
from ringserve.cli.main import main
from ringserve.client import Client
from ringserve.detectors.pfrich.simulation import simulate
from ringserve.runtime import load

AUTHOR = Path(__file__).with_name("pfrich_author.py")
OPTIONS = """--track-columns theta_c --features p pz theta_c hit_count embedding
    --species p e K pi --image-size 32 --image-range -500 500 -600 600 --image-rows y
    --image-flip y --image-scaling log1p --no-tiles-only"""


def command(folder, output, encoder="own.onnx", options=OPTIONS):
    return f"""export pfrich --output {output} --encoder {folder}/{encoder}
        --trees {folder}/trees.ubj --expect {folder}/expect.npz {options}""".split()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The author's files, and in `models` what export makes of them."""
    folder, events = tmp_path_factory.mktemp("author"), simulate(400, 0)
    # The author's detector has no gaps between its tiles.
    events["hits"][:, :2] += np.random.default_rng(0).uniform(-6, 6, (len(events["hits"]), 2))
    angles, answers = runpy.run_path(AUTHOR)["analyse"](events, folder)
    events["tracks"] = np.c_[events["tracks"], angles]
    unseen = slice(200, None)
    np.savez(
        folder / "expect.npz",
        hits=events["hits"][events["hit_counts"][:200].sum() :],
        probabilities=answers[unseen][:, [1, 3, 2, 0]],
        **{name: rows[unseen] for name, rows in events.items() if name != "hits"},
    )
    build = ["--encoder-class", f"{AUTHOR}:RingNet(width=6)"]
    assert main([*command(folder, folder / "models", "last.ckpt"), *build]) == 0

    model = onnx.load(folder / "models/pfrich/1/encoder.onnx")
    for node in model.graph.node:
        node.input[:] = ["x" if name == "images" else name for name in node.input]
    model.graph.input[0].name = "x"
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    onnx.save(model, folder / "own.onnx")
    return folder


def test_the_server_gives_the_authors_own_answers(folder, serve):
    events = dict(np.load(folder / "expect.npz"))
    theirs, _ = events.pop("probabilities"), events.pop("pdg")
    with Client(serve("--models", folder / "models").address) as client:
        served = client.run("pfrich", **events)["probabilities"]
        with pytest.raises(InvalidArgumentError, match="pz, theta_c"):
            client.run("pfrich", **events | {"tracks": events["tracks"][:, :5]})
        with pytest.raises(InvalidArgumentError, match="no condition 'refractive_index'"):
            client.run("pfrich", **events, conditions={"refractive_index": 1.04})
    # A last-digit change in an embedding can cross a split.
    assert np.mean(np.abs(served - theirs).max(axis=1) < 1e-5) >= 0.98

    model = load(folder / "models")
    assert model.runs_on == {"encoder.onnx": "kernel", "trees.onnx": "kernel"}
    assert model.bundle.manifest.format == 2
    assert model.bundle.manifest.provenance["expect"]["rows"] == 200


@pytest.mark.parametrize(
    ("right", "wrong", "remedy"),
    [
        ("--image-rows y", "--image-rows x", "with --image-rows y"),
        ("--image-flip y", "", "with --image-flip y"),
        ("--image-scaling log1p", "", "with --image-scaling log1p"),
        ("--no-tiles-only", "", "with --no-tiles-only"),
        ("p e K pi", "p e pi K", "the classes in another order"),
    ],
)
def test_one_wrong_convention_is_refused_and_named(folder, tmp_path, capsys, right, wrong, remedy):
    assert main(command(folder, tmp_path, options=OPTIONS.replace(right, wrong))) == 1
    assert remedy in capsys.readouterr().err
    assert not list(tmp_path.glob("pfrich/[0-9]*"))


def test_the_authors_column_is_read_from_a_file(folder, tmp_path):
    events = dict(np.load(folder / "expect.npz"))
    theirs, tracks = events.pop("probabilities"), events.pop("tracks")
    names = (f"tracks_{name}" for name in ("x", "y", "px", "py", "pz", "theta_c"))
    np.savez(tmp_path / "events.npz", **events, **dict(zip(names, tracks.T, strict=True)))
    words = f"infer {folder}/models {tmp_path}/events.npz --output {tmp_path}/answers.npz"
    assert main(words.split()) == 0
    answers = np.load(tmp_path / "answers.npz")["probabilities"]
    assert np.mean(np.abs(answers - theirs).max(axis=1) < 1e-5) >= 0.98


def test_an_onnx_encoder_needs_no_torch(folder, tmp_path):
    script = "import sys; sys.modules['torch'] = None; import ringserve.cli.main as m; "
    script += "sys.exit(m.main(sys.argv[1:]))"
    words = [sys.executable, "-c", script, *command(folder, tmp_path)]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Reproduces expect.npz" in done.stdout
    assert "Accuracy on your tracks" in done.stdout
