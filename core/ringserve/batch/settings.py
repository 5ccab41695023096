"""Dataclass fields that carry their own help, so that each option is declared once.

``--help`` lists the required and the common options first. The others follow in groups.
"""

from dataclasses import MISSING, field
from typing import Any


def setting[T](default: T, help: str, *, common: bool = False, group: str = "") -> T:
    """A field with a default. The command line offers it as ``--field-name``.

    ``common`` marks one of the few that most people need. ``group`` is a heading for the others.
    """
    return field(default=default, metadata={"help": help, "common": common, "group": group})


def required(help: str) -> Any:
    """A field that the user must give."""
    return field(default=MISSING, metadata={"help": help, "common": True})


def section[T](kind: type[T], group: str, *, common: tuple[str, ...] = ()) -> T:
    """A dataclass of further settings, listed under ``group`` but for the ``common`` fields."""
    return field(default_factory=kind, metadata={"group": group, "common": common})
