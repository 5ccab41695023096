"""The TOML file that lists a physicist's per-bin models."""

import json
import math
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import msgspec
import numpy as np

from ringserve.batch import UsageError, quoted
from ringserve.detectors.rich1.geometry import Detector
from ringserve.detectors.rich1.yolo.bins import MAX_BINS, Bin
from ringserve.detectors.rich1.yolo.export.classes import Given
from ringserve.detectors.rich1.yolo.recipe import Recipe


@dataclass(frozen=True)
class Entry:
    """One ``[[bin]]``."""

    low: float
    high: float
    model: str
    classes: Given = ()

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
    lines = []
    for header, table in tables:
        lines += [
            header,
            *(setting_line(*pair) for pair in table.items() if pair[1] is not None),
            "",
        ]
    return "\n".join(lines)


def setting_line(key: str, value: Any) -> str:
    """``key = value`` in TOML."""
    return f"{key} = {json.dumps(value)}"


def _refuse_unknown_keys(table: Any, kind: type, where: str) -> None:
    """A mistyped key would otherwise leave its default in force."""
    known = [each.name for each in fields(kind)]
    if isinstance(table, dict) and (unknown := [key for key in table if key not in known]):
        raise UsageError(f"unknown key {quoted(unknown[0])} in {where}; use {', '.join(known)}")


def _refuse_unknown_choices(image: Any) -> None:
    for each in fields(Recipe) if isinstance(image, dict) else ():
        key, choices = each.name, get_args(each.type)
        if get_origin(each.type) is Literal and image.get(key, each.default) not in choices:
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
