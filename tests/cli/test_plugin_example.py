"""docs/plugins.md, followed with the example installed as pip installs it."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/plugins.md").read_text()


def ringserve(*arguments, folder):
    environment = os.environ | {"PYTHONPATH": str(folder / "site")}
    command = [sys.executable, "-m", "ringserve.cli", *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_the_page_leads_from_the_plugin_to_its_answers(tmp_path, serve, capsys):
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "-q"]
    subprocess.run([*pip, "--target", tmp_path / "site", ROOT / "examples/plugin"], check=True)
    commands = re.findall(r"^ringserve (?!serve)(.*)$", PAGE, re.MULTILINE)
    for command in commands[:4]:
        done = ringserve(*shlex.split(command), folder=tmp_path)
        assert done.returncode == 0, done.stderr

    label = pq.read_table(tmp_path / "clusters.parquet")["label"].combine_chunks().flatten()
    pi0 = pq.read_table(tmp_path / "answers.parquet")["probabilities_pi0"].combine_chunks()
    assert ((pi0.flatten().to_numpy() > 0.5) == label.to_numpy()).mean() > 0.95

    plugin = {"PYTHONPATH": str(tmp_path / "site")}
    server = serve("--models", tmp_path / "models", environment=plugin)
    (code,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    exec(code.replace("localhost:8001", server.address), {})
    assert capsys.readouterr().out == "1\n"


@pytest.mark.parametrize(
    ("entry", "cause"),
    [("broken = absent_module:MODEL", "absent_module"), ("broken = os:sep", "not a ModelFamily")],
)
def test_a_broken_plugin_fails_only_those_who_name_it(tmp_path, entry, cause):
    (info := tmp_path / "site/broken-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[ringserve.models]\n{entry}\n")
    assert "rich1" in ringserve("export", "--help", folder=tmp_path).stdout
    (bundle := tmp_path / "mine").mkdir()
    (bundle / "manifest.json").write_text('{"format": 1, "pipeline": "broken", "detector": {}}')
    done = ringserve("infer", "mine", "in.npz", "--output", "out.npz", folder=tmp_path)
    assert done.returncode == 1
    assert cause in done.stderr
