"""Which species each output of a physicist's model stands for."""

import re
from collections.abc import Sequence
from typing import Any

from ringserve.batch import UsageError, quoted
from ringserve.detectors.rich1.geometry import PDG_CODES, SPECIES
from ringserve.detectors.rich1.yolo.bins import Classes

Spelling = str | int | tuple[str | int, ...]
Given = tuple[Spelling, ...] | dict[str, Spelling]
"""The file's ``classes``: a list, or a table by the model's own names."""

_NAMES = {
    spelling.lower(): species
    for species, code, word in zip(
        SPECIES, PDG_CODES, ("electron", "muon", "pion", "kaon", "proton"), strict=True
    )
    for spelling in (species, str(code), word, f"{word}s")
}
_KNOWN = f"{', '.join(SPECIES)}, their full names or PDG codes, joined as in 'K+p' for a group"


def classes_of(given: Given, own_names: Sequence[str], outputs: int) -> Classes:
    """The species of each of a model's outputs.

    Ultralytics sorts classes as text, which is seldom the order in which a person lists them. So
    a list decides only for a model whose outputs have no names, or just their numbers.
    """
    if all(name in (str(at), f"class{at}") for at, name in enumerate(own_names)):
        own_names = [*map(str, range(outputs))] if isinstance(given, dict) else []
    if not given and not own_names:
        raise UsageError("the model does not name its classes; list them in `classes`")
    if isinstance(given, dict):
        if strange := [name for name in given if name not in own_names]:
            raise UsageError(f"`classes` has {quoted(strange[0])}; {_listing(own_names)}")
        classes = tuple(_known(given[n]) if n in given else _own(n, own_names) for n in own_names)
    else:
        listed = tuple(map(_known, given))
        if listed:
            _check(listed, outputs)
        classes = tuple(_own(name, own_names) for name in own_names) or listed
        if listed and sorted(listed) != sorted(classes):
            raise UsageError(f"`classes` names other species than the model; {_listing(own_names)}")
    _check(classes, outputs)
    return classes


def in_order(names: Any) -> tuple[str, ...]:
    """Ultralytics' class names, a list or a dict by output, in the order of the outputs."""
    return tuple(str(names[index]) for index in range(len(names)))


def _check(classes: Classes, outputs: int) -> None:
    if len(classes) != outputs:
        raise UsageError(f"there are {len(classes)} classes, and the model has {outputs} outputs")
    members = [species for group in classes for species in group]
    if twice := [species for species in SPECIES if members.count(species) > 1]:
        raise UsageError(f"{twice[0]} is in more than one class")


def _known(spelling: Spelling) -> tuple[str, ...]:
    name = "+".join(map(str, spelling)) if isinstance(spelling, tuple) else str(spelling)
    if not (species := _species_in(name)):
        raise UsageError(f"unknown class {quoted(name)}; in `classes`, use {_KNOWN}")
    return species


def _own(name: str, own_names: Sequence[str]) -> tuple[str, ...]:
    if not (species := _species_in(name)):
        raise UsageError(
            f"unknown class {quoted(name)}; {_listing(own_names)}. Say what each name stands for "
            f'in a table, as in classes = {{ {quoted(name)} = "K" }}'
        )
    return species


def _listing(own_names: Sequence[str]) -> str:
    return f"the model's classes are {', '.join(map(quoted, own_names))}"


def _species_in(name: str) -> tuple[str, ...]:
    """The species that a class name stands for, or none if a part of it is unknown."""
    parts = re.findall(r"[^\s_+,/&|-]+", name.lower())
    if not all(part in _NAMES for part in parts):
        return ()
    return tuple(species for species in SPECIES if species in map(_NAMES.get, parts))
