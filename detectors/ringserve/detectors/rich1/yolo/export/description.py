"""The TOML file that lists a physicist's per-bin models."""

import json
import math
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args

import msgspec
import numpy as np

from ringserve.batch import UsageError, quoted
from ringserve.detectors.rich1.geometry import PDG_CODES, SPECIES, Detector
from ringserve.detectors.rich1.yolo.bins import MAX_BINS, Bin, Classes
from ringserve.detectors.rich1.yolo.images import ImageSize, Pixels, Recipe, Rows

_NAMES = {
    spelling.lower(): species
    for species, code, word in zip(
        SPECIES, PDG_CODES, ("electron", "muon", "pion", "kaon", "proton"), strict=True
    )
    for spelling in (species, str(code), word, f"{word}s")
}
_KNOWN = f"{', '.join(SPECIES)}, their full names or PDG codes, joined as in 'K+p' for a group"


@dataclass(frozen=True)
class Entry:
    """One ``[[bin]]``."""

    low: float
    high: float
    model: str
    classes: tuple[str | int | tuple[str | int, ...], ...] = ()

    @property
    def label(self) -> str:
        return Bin(self.low, self.high, ()).label


@dataclass(frozen=True)
class Description:
    """The whole file."""

    image: Recipe
    bin: tuple[Entry, ...]
    detector: Detector = field(default_factory=Detector)


def read_description(path: Path) -> Description:
    """Read and check the file. Its bins come back in order of momentum."""
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
        _refuse_unknown_keys(values, Description, "the file")
        _refuse_unknown_keys(values.get("image"), Recipe, "[image]")
        _refuse_unknown_keys(values.get("detector"), Detector, "[detector]")
        for entry in values["bin"] if isinstance(values.get("bin"), list) else ():
            _refuse_unknown_keys(entry, Entry, "[[bin]]")
        _refuse_unknown_choices(values.get("image"))
        found = msgspec.convert(values, Description, strict=False)
        entries = tuple(sorted(found.bin, key=lambda entry: entry.low))
        _check_edges(entries)
        if escaped := [entry.model for entry in entries if not entry.model.isprintable()]:
            raise UsageError(f"in the path {escaped[0]!r}, write / in place of a backslash")
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except (OSError, tomllib.TOMLDecodeError, msgspec.ValidationError, UsageError) as error:
        raise UsageError(f"{path}: {error}") from error
    return Description(found.image, entries, found.detector)


def describe(bins: Sequence[Bin], models: Sequence[str], recipe: Recipe, detector: Detector) -> str:
    """The text of a file that lists ``models``."""
    tables = [("[image]", vars(recipe)), ("[detector]", vars(detector))]
    for each, model in zip(bins, models, strict=True):
        classes = tuple("+".join(group) for group in each.classes)
        tables.append(("[[bin]]", vars(Entry(each.low, each.high, model, classes))))
    return "\n".join(
        header + "\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
        for header, table in tables
    )


def classes_of(entry: Entry, own_names: Sequence[str], outputs: int) -> Classes:
    """The species of each of a model's outputs.

    Ultralytics sorts classes as text, which is seldom the order in which a person lists them. So
    a model's own names decide wherever they can be understood.
    """
    own = [_species_in(name) for name in own_names]
    spelled = ["+".join(map(str, x)) if isinstance(x, tuple) else str(x) for x in entry.classes]
    if not spelled and not own:
        raise UsageError("the model does not name its classes; list them in `classes`")
    listed = [_species_in(name) for name in spelled] or own
    for name, group in zip(spelled or own_names, listed, strict=True):
        if not group:
            raise UsageError(f"unknown class {quoted(name)}; in `classes`, use {_KNOWN}")
    if len(listed) != outputs:
        raise UsageError(f"there are {len(listed)} classes, and the model has {outputs} outputs")
    members = [species for group in listed for species in group]
    if twice := [species for species in SPECIES if members.count(species) > 1]:
        raise UsageError(f"{twice[0]} is in more than one class")
    if sorted(own) == sorted(listed):
        return tuple(own)
    for name, group, given in zip(own_names, own, listed, strict=False):
        if group and group != given:
            raise UsageError(
                f"the model's classes are {', '.join(map(quoted, own_names))}, but `classes` has "
                f"{'+'.join(given)} in the place of {quoted(name)}"
            )
    return tuple(listed)


def _species_in(name: str) -> tuple[str, ...]:
    """The species that a class name stands for, or none if a part of it is unknown."""
    parts = re.findall(r"[^\s_+,/&|-]+", name.lower())
    if not all(part in _NAMES for part in parts):
        return ()
    return tuple(species for species in SPECIES if species in map(_NAMES.get, parts))


def _refuse_unknown_keys(table: Any, kind: type, where: str) -> None:
    """A mistyped key would otherwise leave its default in force."""
    known = [each.name for each in fields(kind)]
    if isinstance(table, dict) and (unknown := [key for key in table if key not in known]):
        raise UsageError(f"unknown key {quoted(unknown[0])} in {where}; use {', '.join(known)}")


def _refuse_unknown_choices(image: Any) -> None:
    for key, kind in (("size", ImageSize), ("rows", Rows), ("pixels", Pixels)):
        choices = list(map(str, get_args(kind)))
        if isinstance(image, dict) and key in image and str(image[key]) not in choices:
            raise UsageError(
                f"{key} in [image] is {quoted(str(image[key]))}; use one of {', '.join(choices)}"
            )


def _check_edges(entries: Sequence[Entry]) -> None:
    if not 1 <= len(entries) <= MAX_BINS:
        raise UsageError(f"there must be 1 to {MAX_BINS} [[bin]] tables, not {len(entries)}")
    # Momenta are float32, so edges that are equal there are the same edge.
    with np.errstate(over="ignore"):
        edges = np.array([(entry.low, entry.high) for entry in entries], np.float32)
    for entry, (low, high) in zip(entries, edges, strict=True):
        if not 0 < low < high < math.inf:
            raise UsageError(f"the bin {entry.label} GeV needs 0 < low < high, both finite")
    for (below, above), top, bottom in zip(
        pairwise(entries), edges[:-1, 1], edges[1:, 0], strict=True
    ):
        if top < bottom:
            raise UsageError(f"there is a gap from {below.high} to {above.low} GeV between bins")
        if top > bottom:
            raise UsageError(f"the bins {below.label} and {above.label} GeV overlap")
