"""Follow docs/own-data.md to the letter, but with few events and little training."""

import json
import re
import shlex
from pathlib import Path
from string import Template

import numpy as np
import onnx
import uproot

from ringserve.cli.main import main
from ringserve.detectors.rich1.yolo.export.graphs import plain_graph
from ringserve.detectors.rich1.yolo.export.weights import Weights

GUIDE = Path(__file__).parents[2] / "docs" / "own-data.md"
SMALLER = {
    "simulate": ["--events", "120"],
    "train": ["--steps", "300"],
    "evaluate": ["--pairs", "K/pi"],
}


def test_the_guide_leads_from_a_root_file_to_a_served_rich2(tmp_path, monkeypatch, serve):
    monkeypatch.chdir(tmp_path)
    variables, address = {}, None
    for language, block in re.findall(r"```(\w+)\n(.*?)```", GUIDE.read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(block, {})
        elif language == "toml":
            Path("bins.toml").write_text(block)
            for name in re.findall(r'model = "(.*)"', block):
                onnx.save(plain_graph(Weights.random("narrow", 3, seed=0).grey(), 32), name)
        elif assignment := re.fullmatch(r'(\w+)="(.*)"\n', block, re.DOTALL):
            variables[assignment[1]] = assignment[2]
        else:
            for line in block.splitlines():
                program, command, *words = shlex.split(Template(line).substitute(variables))
                assert program == "ringserve"
                if command == "serve":
                    address = serve(*words).address
                    continue
                words = [address if word == "localhost:8001" else word for word in words]
                assert main([command, *words, *SMALLER.get(command, [])]) == 0, line

    for result in json.loads(Path("rich2.json").read_text())["models"].values():
        assert result["identification"]["pairs"]["K/pi"]["roc"]["area"] > 0.98
    with uproot.open("answers.root:events") as answers:
        assert answers["eventNumber"].array().tolist() == list(range(1, 120, 2))
        assert np.mean(np.concatenate(answers["status"].array(library="np")) == 0) > 0.95
