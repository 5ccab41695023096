"""Whoever follows the first release's manual must still get through."""

import re
import runpy
import shlex
from importlib import import_module

import pytest

from ringserve.cli.main import COMMANDS, main

PAGES_WITH_PYTHON = (
    "README.md",
    *(f"docs/{name}.md" for name in ("files", "meg2", "pfrich", "python", "rich1", "rich1-yolo")),
    "docs/clients/tritonclient.md",
)


def blocks(page, *languages):
    found = re.findall(r"```(\w*)\n(.*?)```", page.read_text(), re.DOTALL)
    return [text for language, text in found if language in languages]


def commands(page):
    script = "".join(blocks(page, "sh", "bash", "")).replace("\\\n", " ")
    for name, value in re.findall(r'^(\w+)="(.*?)"', script, re.DOTALL | re.MULTILINE):
        script = script.replace(f"${name}", " ".join(value.split()))
    lines = re.findall(r"^(?:taskset -c \d )?ringserve (.*?)&?$", script, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def test_its_commands_are_understood(first_release, monkeypatch):
    understood = []
    for name in COMMANDS:
        command = import_module(f"ringserve.cli.{name.replace('-', '_')}")
        monkeypatch.setattr(command, "run", understood.append)
    for page in first_release.rglob("*.md"):
        for words in commands(page):
            assert main(words) == 0, words
    assert len(understood) == 55


@pytest.mark.parametrize("page", PAGES_WITH_PYTHON)
def test_its_python_prints_what_its_comments_say(
    first_release, server, page, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    main(["simulate", "rich1", "--events", "2", "--output", "events.root"])
    capsys.readouterr()
    program = "".join(blocks(first_release / page, "python"))
    (tmp_path / "page.py").write_text(program.replace("localhost:8001", server.address))
    assert runpy.run_path("page.py").keys() & {"load", "Client", "triton"}
    promised = re.findall(r"^ *print\(.*\)  # (.*)", program, re.MULTILINE)
    assert capsys.readouterr().out.splitlines() == promised
