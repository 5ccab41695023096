"""Command-line options from settings dataclasses, and subjects from the registry."""

import argparse
import os
from collections.abc import Callable, Sequence
from dataclasses import MISSING, Field, fields, is_dataclass
from operator import attrgetter
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from ringserve.batch import UsageError

T = TypeVar("T")

_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def add_settings(parser: argparse.ArgumentParser, kind: type, environment: str = "") -> None:
    """Offer each field of the dataclass ``kind``, and of the dataclasses in it, as an option.

    With an ``environment`` prefix, ``PREFIX_FIELD`` stands in for an option that is left out.
    """
    _add(parser, kind, None, environment)


def read_settings(args: argparse.Namespace, kind: type[T]) -> T:
    """The dataclass that `add_settings` offered."""
    values = {}
    for field, hint in _fields(kind):
        value = read_settings(args, hint) if _is_group(hint) else getattr(args, field.name)
        values[field.name] = tuple(value) if isinstance(value, list) else value
    return kind(**values)


def add_subject(
    parser: argparse.ArgumentParser, argv: Sequence[str], name: str, choices: Sequence[str]
) -> str | None:
    """Add the positional argument that decides which other options exist, and peek at it."""
    parser.add_argument(name, choices=choices, help="name it before --help to see its options")
    return argv[0] if argv and argv[0] in choices else next((a for a in argv if a in choices), None)


def add_model_command(
    parser: argparse.ArgumentParser, argv: Sequence[str], kind: Literal["train", "export"]
) -> None:
    """Add what `train` and `export` share: the model, its settings and the bundle's place."""
    from ringserve.runtime.registry import families, tool

    model = add_subject(parser, argv, "model", list(families(attrgetter(kind))))
    parser.add_argument(
        "--output",
        type=Path,
        required=True,
        metavar="DIR",
        help="the models folder; the bundle becomes DIR/NAME/VERSION, with the next free version",
    )
    parser.add_argument("--name", help="the name to serve it under (default: the model's)")
    if model is not None:
        add_settings(parser, tool(model, kind).Settings)


def _is_group(hint: Any) -> bool:
    return isinstance(hint, type) and is_dataclass(hint)


def _fields(kind: type) -> list[tuple[Field[Any], Any]]:
    hints = get_type_hints(kind)
    return [(field, hints[field.name]) for field in fields(kind) if field.init]


def _add(parser: argparse.ArgumentParser, kind: type, defaults: Any, environment: str) -> None:
    for field, hint in _fields(kind):
        default = getattr(defaults, field.name, field.default)
        if default is MISSING and field.default_factory is not MISSING:
            default = field.default_factory()
        if _is_group(hint):
            _add(parser, hint, default, environment)
            continue
        text = field.metadata.get("help", field.name.replace("_", " "))
        if default not in (MISSING, None, ()):
            shown = " ".join(map(str, default)) if isinstance(default, tuple) else default
            text += f" (default: {shown})"
        form = _form(hint)
        variable = f"{environment}_{field.name.upper()}"
        # Beside a Service named ringserve, Kubernetes sets RINGSERVE_PORT to its tcp:// address.
        given = os.environ.get(variable, "") if environment else ""
        if given and not given.startswith("tcp://"):
            default = _from_environment(variable, form)
        parser.add_argument(
            "--" + field.name.replace("_", "-"),
            default=default,
            required=default is MISSING,
            help=text.replace("%", "%%"),
            **form,
        )


def _form(hint: Any) -> dict[str, Any]:
    """How argparse reads a value of the type ``hint``."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return _form(next(argument for argument in arguments if argument is not NoneType))
    if origin is Literal:
        return {"type": type(arguments[0]), "choices": arguments}
    if origin is tuple:
        return _form(arguments[0]) | {"nargs": "+" if arguments[-1] is ... else len(arguments)}
    if hint is bool:
        return {"action": argparse.BooleanOptionalAction}
    return {"type": hint, "metavar": {int: "N", float: "X", Path: "PATH"}.get(hint, "TEXT")}


def _from_environment(variable: str, form: dict[str, Any]) -> Any:
    text = os.environ[variable].strip()
    convert: Callable[[str], Any] = form.get("type", lambda word: _TRUTH[word.lower()])
    try:
        if "nargs" in form:
            return [convert(word) for word in text.replace(",", " ").split()]
        if (value := convert(text)) in form.get("choices", [value]):
            return value
    except (KeyError, ValueError):
        pass
    raise UsageError(f"{variable} cannot be {text!r}; see --help")
