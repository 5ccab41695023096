"""The state of a server at one moment, in a form that can be added up over its workers."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Series(NamedTuple):
    """Names one number. What belongs to the whole server has no model."""

    counted: str
    model: str = ""
    version: str = ""
    label: str = ""
    """The value of the metric's one further label, or a histogram's bucket."""


class Totals(dict[Series, float]):
    """Numbers that are 0 until they are set."""

    def __missing__(self, series: Series) -> float:
        return 0

    def add(self, other: "Totals") -> None:
        for series, value in other.items():
            self[series] += value


@dataclass(frozen=True)
class Health:
    """What the probes say."""

    live: bool = True
    ready: bool = False
    models: frozenset[tuple[str, str]] = frozenset()
    """The name and version of each that can answer now."""


@dataclass
class Snapshot:
    """The state of one worker, or of several added together."""

    ready: bool = False
    models: dict[tuple[str, str], dict[str, str]] = field(default_factory=dict)
    """The provenance of each model and version being served."""
    counters: Totals = field(default_factory=Totals)
    gauges: Totals = field(default_factory=Totals)

    def add(self, other: "Snapshot") -> None:
        self.ready |= other.ready
        self.models |= other.models
        self.counters.add(other.counters)
        self.gauges.add(other.gauges)
