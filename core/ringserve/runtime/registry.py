"""The model families that are installed, found through the entry points ``ringserve.models``."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Literal

from ringserve.batch import BundleError, UsageError, quoted
from ringserve.runtime.pipeline import Pipeline

GROUP = "ringserve.models"

Tool = Literal["train", "export", "simulate", "calibrate", "display"]


@dataclass(frozen=True)
class ModelFamily:
    """Where one kind of model keeps its code. Each part is imported only when it is needed."""

    pipeline: str
    """``MODULE:CLASS`` of its `Pipeline`."""
    train: str | None = None
    """A module with ``Settings`` and ``train(settings, data, destination)``."""
    export: str | None = None
    """A module with ``Settings`` and ``export(settings, destination)``."""
    simulate: str | None = None
    """A module with ``Settings`` and ``simulate(events, seed, settings)``."""
    calibrate: str | None = None
    """A module with ``Settings`` and ``calibrate(settings, pipeline, events)``."""
    display: str | None = None
    """A module with ``draw(left, right, pipeline, event, outputs, track)``."""
    detector: str | None = None
    """The name that ``ringserve simulate`` takes for its events. By default the family's own."""
    shipped: Path | None = None
    """A model's folder, ``NAME/VERSION/``, that is served when no models folder is given."""
    default: bool = False
    """Whether commands that need no model to be named take this one."""


@cache
def _entry_points() -> dict[str, list[EntryPoint]]:
    found: dict[str, list[EntryPoint]] = {}
    for point in entry_points(group=GROUP):
        found.setdefault(point.name, []).append(point)
    return dict(sorted(found.items()))


@cache
def family(name: str) -> ModelFamily:
    """The family that a package registered as ``name``."""
    if not (points := _entry_points().get(name)):
        raise BundleError(
            f"unknown pipeline {quoted(name)}; install the package that adds it. "
            f"There are {', '.join(_entry_points())}"
        )
    if len(places := sorted({point.value for point in points})) > 1:
        raise BundleError(f"{' and '.join(places)} both register {name}; uninstall one of them")
    try:
        record = points[0].load()
    except Exception as error:
        raise BundleError(f"{places[0]}, which registers {name}, fails: {error!r}") from error
    if not isinstance(record, ModelFamily):
        raise BundleError(f"{places[0]}, which registers {name}, is not a ModelFamily")
    return record


def families(wanted: Callable[[ModelFamily], object] = bool) -> dict[str, ModelFamily]:
    """Every family that is ``wanted``. A broken plugin fails only those who ask for it by name."""
    found = {}
    for name in _entry_points():
        with suppress(BundleError):
            found[name] = family(name)
    return {name: record for name, record in found.items() if wanted(record)}


def pipeline_class(name: str) -> type[Pipeline]:
    """The class that runs bundles of the family ``name``."""
    kind: type[Pipeline] = resolve_name(family(name).pipeline)
    return kind


def tool(name: str, kind: Tool) -> ModuleType:
    """The module with which the family ``name`` does ``kind``."""
    if (module := getattr(family(name), kind)) is None:
        raise UsageError(f"{name} models have no code to {kind} with")
    return import_module(module)


def shipped_models() -> dict[str, Path]:
    """The folder of each model that comes with its package, by name."""
    return {each.shipped.name: each.shipped for each in families().values() if each.shipped}
