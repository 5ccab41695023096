"""Rebuild a user's torch module from its class and its weights."""

from __future__ import annotations

import ast
import re
import runpy
import sys
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ringserve.batch import UsageError, quoted
from ringserve.export.checkpoint import State, under, unwrapped

if TYPE_CHECKING:
    import torch

_CLASS_PATH = re.compile(r"(.+?):\s*(\w+)\s*(\(.*\))?\s*", re.DOTALL)


def build(class_path: str, option: str) -> torch.nn.Module:
    """Run the file of ``FILE.py:NAME``, which the user gave as ``option``, and call NAME.

    Constructor arguments are Python literals, as in ``model.py:Net(64, layers=4)``.
    """
    import torch

    if not (match := _CLASS_PATH.fullmatch(class_path)):
        raise UsageError(f"{option} takes FILE.py:NAME or 'FILE.py:NAME(width=64)'")
    file, name, call = match.groups("()")
    if not Path(file).is_file():
        raise UsageError(f"{option} takes FILE.py:NAME, and {file!r} is not a file")
    arguments, keywords = _literals(call, option)
    try:
        module = _run(Path(file).resolve())[name](*arguments, **keywords)
    except (Exception, SystemExit) as error:
        raise UsageError(f"{file} cannot build {name}{call}: {error!r}") from error
    if not isinstance(module, torch.nn.Module):
        raise UsageError(f"{name}{call} in {file} is not a torch module")
    return module


def load_into(module: torch.nn.Module, state: State, path: Path) -> torch.nn.Module:
    """``module`` in evaluation mode, with its part of the ``state`` that was read from ``path``."""
    own = {unwrapped(name): name for name in module.state_dict()}
    state = {own.get(name, name): each for name, each in under(state, own, path).items()}
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        detail = " ".join(str(error).split())[:400]
        raise UsageError(f"{path} does not fit {type(module).__name__}: {detail}") from error
    return module.eval()


def _literals(text: str, option: str) -> tuple[list[Any], dict[str, Any]]:
    try:
        call: Any = ast.parse(f"f{text}", mode="eval").body
        keywords = {each.arg: ast.literal_eval(each.value) for each in call.keywords}
        return [ast.literal_eval(each) for each in call.args], keywords
    except (AttributeError, SyntaxError, ValueError) as error:
        raise UsageError(
            f"{option}: the arguments {quoted(text)} must be Python literals, such as "
            "(64, kind='gelu'); for others, name a function that builds the module"
        ) from error


def _run(file: Path) -> dict[str, Any]:
    """Run ``file``, which may import its neighbours by name or as parts of its package."""
    packages = list(takewhile(lambda folder: (folder / "__init__.py").is_file(), file.parents))
    name = ".".join([*(folder.name for folder in reversed(packages)), "_ringserve_class_file"])
    places, before = [str(file.parent), str(file.parents[len(packages)])], sys.path[:]
    sys.path[:0] = places
    try:
        return runpy.run_path(str(file), run_name=name)
    finally:
        # A constructor may import more, but the user's files must not shadow our own imports.
        sys.path[:] = dict.fromkeys([*before, *sys.path])
