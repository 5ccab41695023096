"""Follow the guides to the letter, but with few events and little training."""

import json
import re
import shlex
from itertools import pairwise
from pathlib import Path
from string import Template

import numpy as np
import pytest
import uproot
import yolo_author

from ringserve.cli.main import main
from ringserve.client import Client
from ringserve.detectors.rich1.simulation import simulate

DOCS = Path(__file__).parents[2] / "docs"
SMALLER = {
    "simulate": {"--events": "800"},
    "train": {"--steps": "300"},
    "evaluate": {"--pairs": "K/pi"},
}


def follow(page, serve, options=SMALLER, **names):
    """Run a page's blocks in order, and return its server's address."""
    variables, address = {}, None
    text = (DOCS / page).read_text("utf-8")
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(block, names)
        elif language == "toml":
            Path("bins.toml").write_text(block)
        elif assignment := re.fullmatch(r'(\w+)="(.*)"\n', block, re.DOTALL):
            variables[assignment[1]] = assignment[2]
        elif language == "bash":
            for line in block.splitlines():
                program, command, *words = shlex.split(Template(line).substitute(variables))
                assert program == "ringserve"
                if command == "serve":
                    address = serve(*words).address
                    continue
                words = [address if word == "localhost:8001" else word for word in words]
                smaller = options.get(command, {})
                words = [smaller.get(before, word) for before, word in pairwise(["", *words])]
                more = [x for pair in smaller.items() if pair[0] not in words for x in pair]
                assert main([command, *words, *more]) == 0, line
    return address


def test_the_guide_leads_from_a_root_file_to_a_served_rich2(tmp_path, monkeypatch, serve):
    monkeypatch.chdir(tmp_path)
    follow("own-data.md", serve)
    for result in json.loads(Path("rich2.json").read_text())["models"].values():
        assert result["identification"]["pairs"]["K/pi"]["roc"]["area"] > 0.98
    with uproot.open("answers.root:events") as answers:
        assert answers["eventNumber"].array().tolist() == list(range(1, 800, 2))
        assert np.mean(np.concatenate(answers["status"].array(library="np")) == 0) > 0.95


def test_an_author_who_follows_the_guide_gets_their_own_answers(tmp_path, monkeypatch, serve):
    monkeypatch.chdir(tmp_path)
    yolo_author.save(tmp_path)
    fresh, *events = ((x["hits"], x["tracks"]) for x in (simulate(1, seed) for seed in range(3)))
    address = follow("own-model.md", serve, events=events, predict=yolo_author.predict)
    with Client(address) as client:
        reply = client.identify("rich1_yolo", hits=fresh[0], tracks=fresh[1])
    expected, good = yolo_author.predict(*fresh), reply.status == 0
    assert good.sum() > 50 and expected[good].std(axis=0).min() > 0.02
    np.testing.assert_allclose(reply.probabilities[good], expected[good], atol=1e-5)


def test_the_guide_leads_from_a_drifting_run_to_calibrated_models(tmp_path, monkeypatch, serve):
    monkeypatch.chdir(tmp_path)
    address = follow("calibration.md", serve, {"simulate": {"--events": "100"}})
    event = simulate(1, 0)
    with Client(address) as client:
        reply = client.identify("rich1", hits=event["hits"], tracks=event["tracks"])
    assert reply.model.version == 2
    for version, index in (("rich1/2", 1.001358), ("pfrich/1", 1.0385)):
        manifest = json.loads(Path("models", version, "manifest.json").read_text())
        fitted = manifest["provenance"]["calibration"]["constants"]["refractive_index"]
        assert fitted["value"] - 1 == pytest.approx(index - 1, rel=0.01)
    assert Path("models/meg2/1").is_dir()
