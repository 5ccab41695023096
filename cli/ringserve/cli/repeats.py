"""What every command does with an option that is given twice. argparse would keep only the last."""

import argparse
from typing import Any

_GIVEN = "_given"


def refuse_repeats(parser: argparse.ArgumentParser) -> None:
    """From now on, options of several values add up, and the others take only one value."""
    for name in (None, "store"):
        parser.register("action", name, _Store)
    parser.register("action", argparse.BooleanOptionalAction, _Switch)


def _record(action: argparse.Action, namespace: argparse.Namespace, value: Any) -> None:
    given = vars(namespace).setdefault(_GIVEN, {})
    if action.dest in given and action.nargs in ("+", "*"):
        value = [*given[action.dest], *value]
    elif given.get(action.dest, value) != value:
        raise argparse.ArgumentError(action, "it is given twice, with different values")
    given[action.dest] = value
    setattr(namespace, action.dest, value)


class _Store(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        _record(self, namespace, values)


class _Switch(argparse.BooleanOptionalAction):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        super().__call__(parser, namespace, values, option_string)
        _record(self, namespace, getattr(namespace, self.dest))
