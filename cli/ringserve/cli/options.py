"""Command-line options from settings dataclasses, and subjects from the registry."""

import argparse
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import MISSING, Field, fields, is_dataclass
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from types import ModuleType, NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from ringserve.batch import UsageError

_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_FIRST, _OTHERS = "", "further options"
_LAYOUT = "ringserve.analysis.files.layout.Layout"


class _Option(NamedTuple):
    field: Field[Any]
    hint: Any
    default: Any
    group: str


def add_settings(parser: argparse.ArgumentParser, kind: type, environment: str = "") -> None:
    """Offer each field of the dataclass ``kind``, and of the dataclasses in it, as an option.

    With an ``environment`` prefix, ``PREFIX_FIELD`` stands in for an option that is left out.
    """
    options = list(_options(kind, None, _OTHERS, None))
    if not any(option.group == _FIRST and option.default is not MISSING for option in options):
        options = [o._replace(group=_FIRST) if o.group == _OTHERS else o for o in options]
    adders = {_FIRST: parser.add_argument}
    for option in options:
        if _is_layout(option.hint):
            _file_options().add_file_options(parser)
            continue
        if option.group not in adders:
            adders[option.group] = parser.add_argument_group(option.group).add_argument
        _offer(parser, adders[option.group], option, environment)
    show_in_usage(parser, "")


def show_in_usage(parser: argparse.ArgumentParser, words: str) -> None:
    """Add ``words`` to a usage line that names only what must be given."""
    start = (parser.usage or "%(prog)s").removesuffix(" [options]")
    parser.usage = f"{start} {words}".rstrip() + " [options]"


def read_settings[T](args: argparse.Namespace, kind: type[T]) -> T:
    """The dataclass that `add_settings` offered."""
    values = {}
    for field, hint in _fields(kind):
        if _is_layout(hint):
            value = _file_options().read_layout(args)
        else:
            value = read_settings(args, hint) if _is_group(hint) else getattr(args, field.name)
        values[field.name] = tuple(value) if isinstance(value, list) else value
    return kind(**values)


def add_subject(
    parser: argparse.ArgumentParser, argv: Sequence[str], name: str, choices: Sequence[str]
) -> str | None:
    """Add the positional argument that decides which other options exist, and peek at it."""
    subject = next((word for word in argv if word in choices), None)
    text = argparse.SUPPRESS if subject else "name it before --help to see its options"
    parser.add_argument(name, choices=choices, help=text)
    show_in_usage(parser, subject or name.upper())
    return subject


def add_model_command(
    parser: argparse.ArgumentParser, argv: Sequence[str], kind: Literal["train", "export"]
) -> None:
    """Add what `train` and `export` share: the model, its settings and the bundle's place."""
    from ringserve.runtime.registry import families, tool

    model = add_subject(parser, argv, "model", list(families(attrgetter(kind))))
    add_destination(parser)
    if model is not None:
        add_settings(parser, tool(model, kind).Settings)


def add_destination(parser: argparse.ArgumentParser) -> None:
    """Add the options that say where a new bundle goes."""
    parser.add_argument(
        "--output",
        type=Path,
        required=True,
        metavar="DIR",
        help="the models folder; the bundle becomes DIR/NAME/VERSION, with the next free version",
    )
    parser.add_argument("--name", help="the name to serve it under (default: the model's)")
    show_in_usage(parser, "--output DIR")


def _is_group(hint: Any) -> bool:
    return isinstance(hint, type) and is_dataclass(hint) and not _is_layout(hint)


def _is_layout(hint: Any) -> bool:
    """Asked by name, because commands that read no file must not import the file libraries."""
    return isinstance(hint, type) and f"{hint.__module__}.{hint.__name__}" == _LAYOUT


def _file_options() -> ModuleType:
    return import_module("ringserve.cli.file_options")


def _fields(kind: type) -> list[tuple[Field[Any], Any]]:
    hints = get_type_hints(kind)
    return [(field, hints[field.name]) for field in fields(kind) if field.init]


def _options(
    kind: type, defaults: Any, group: str, common: Collection[str] | None
) -> Iterator[_Option]:
    """Every option in ``kind``. Only the outermost dataclass says which are ``common``."""
    for field, hint in _fields(kind):
        default = getattr(defaults, field.name, field.default)
        if default is MISSING and field.default_factory is not MISSING:
            default = field.default_factory()
        heading, marked = field.metadata.get("group"), field.metadata.get("common")
        if _is_group(hint):
            inner = (marked or ()) if common is None else common
            yield from _options(hint, default, heading or _words(field.name), inner)
        else:
            first = default is MISSING or (marked if common is None else field.name in common)
            yield _Option(field, hint, default, _FIRST if first else heading or group)


def _words(name: str) -> str:
    return name.replace("_", " ")


def _offer(
    parser: argparse.ArgumentParser, add: Callable[..., Any], option: _Option, environment: str
) -> None:
    field, hint, default, _ = option
    text = field.metadata.get("help", _words(field.name))
    # The negation of --no-expect would be --no-no-expect.
    is_switch = hint is bool and field.name.startswith("no_")
    if default not in (MISSING, None, ()) and not is_switch:
        shown = " ".join(map(str, default)) if isinstance(default, tuple) else default
        text += f" (default: {shown})"
    form = {"action": "store_true"} if is_switch else _form(hint)
    if "choices" in form and "nargs" in form:
        # argparse would spell the choices out twice.
        form, text = (
            form | {"metavar": "NAME"},
            f"{text}; any of {', '.join(map(str, form['choices']))}",
        )
    variable = f"{environment}_{field.name.upper()}"
    # Beside a Service named ringserve, Kubernetes sets RINGSERVE_PORT to its tcp:// address.
    given = os.environ.get(variable, "") if environment else ""
    if given and not given.startswith("tcp://"):
        default = _from_environment(variable, form)
    flag = "--" + field.name.replace("_", "-")
    add(flag, default=default, required=default is MISSING, help=text.replace("%", "%%"), **form)
    if default is MISSING:
        show_in_usage(parser, f"{flag} {form.get('metavar', 'VALUE')}")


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
