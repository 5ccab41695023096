"""No command drops the first of two values for one option."""

import argparse
from importlib import import_module

import pytest

from ringserve.cli.main import COMMANDS, main
from ringserve.cli.model_options import add_models_and_files, models_and_files
from ringserve.cli.repeats import refuse_repeats


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_adds_up_or_is_refused(command):
    parser = argparse.ArgumentParser()
    refuse_repeats(parser)
    import_module(f"ringserve.cli.{command.replace('-', '_')}").configure(parser, [])
    for action in parser._actions:
        if not action.option_strings or action.nargs == 0:
            continue
        several, namespace = action.nargs in ("+", "*"), argparse.Namespace()
        try:
            for value in ("one", "two"):
                action(parser, namespace, [value] if several else value)
        except argparse.ArgumentError:
            assert not several
        else:
            assert getattr(namespace, action.dest) == ["one", "two"], action.option_strings


def test_the_refusal_names_the_option(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["infer", "rich1", "a.npz", "--output", "b.npz", "--tree", "a", "--tree=b"])
    assert "argument --tree: it is given twice" in capsys.readouterr().err


def test_a_switch_cannot_be_both_on_and_off_but_a_value_may_be_said_again():
    parser = argparse.ArgumentParser(exit_on_error=False)
    refuse_repeats(parser)
    parser.add_argument("--tls", action=argparse.BooleanOptionalAction)
    parser.add_argument("--port", type=int)
    assert parser.parse_args(["--port", "1", "--port", "01"]).port == 1
    with pytest.raises(argparse.ArgumentError, match="given twice"):
        parser.parse_args(["--tls", "--no-tls"])


def test_leading_arguments_are_models_until_the_first_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file in ("mine/1/manifest.json", "grid/1/events.root", "pfrich"):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()
    parser = argparse.ArgumentParser()
    add_models_and_files(parser, several=True)
    models = ["rich1", "rich1_yolo", "mine", "mine/1", "served:2"]
    for first in ("grid", "pfrich", "*.root", "lost.root", "@list", "https://127.0.0.1/a"):
        args = parser.parse_args([*models, first, "b.root"])
        assert models_and_files(args) == (models, [first, "b.root"])
