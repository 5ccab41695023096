"""Momentum bins, each a closed classification problem with its own classes of species."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import UsageError, setting
from ringserve.detectors.rich1.geometry import SPECIES, Detector

Classes = tuple[tuple[str, ...], ...]

UNGROUPED: Classes = tuple((name,) for name in SPECIES)
MAX_BINS = 256


@dataclass(frozen=True)
class Bin:
    """The momenta from ``low`` up to, but without, ``high``. The last bin has its top edge too."""

    low: float
    high: float
    classes: Classes
    """For each output of the bin's network, the species that it stands for."""

    @property
    def label(self) -> str:
        return f"{self.low:g}-{self.high:g}"

    def membership(self) -> NDArray[np.float32]:
        """[classes, species]: 1 where the class stands for the species."""
        return np.array([[name in each for name in SPECIES] for each in self.classes], np.float32)

    def shares(self) -> NDArray[np.float32]:
        """[classes, species]: how each class's probability is split, equally, over its species."""
        members = self.membership()
        return np.asarray(members / members.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class Binning:
    """The rules from which `derive_bins` finds the bins."""

    lowest: float = setting(2.0, "Bottom of the first momentum bin, in GeV")
    drift: float = setting(12.0, "The most that a species' radius may change within a bin, in mm")
    span: float = setting(1.2, "The most that a bin's top edge may be, over its bottom edge")
    separation: float = setting(0.4, "Species whose radii are closer share a class, in mm")
    grouped: bool = setting(True, "Merge such species; otherwise every bin has five classes")

    def __post_init__(self) -> None:
        for name, least in {"lowest": 0, "drift": 0, "span": 1, "separation": 0}.items():
            if not least < getattr(self, name) < np.inf:
                raise UsageError(f"{name} must be above {least}, not {getattr(self, name)}")


def derive_bins(detector: Detector, rules: Binning) -> tuple[Bin, ...]:
    """Cover the momenta from ``rules.lowest`` to the detector's highest with the widest bins.

    Within a bin no two classes' radii overlap, and no radius drifts by more than ``rules.drift``.
    Radii saturate at high momentum, where ``rules.span`` takes over.
    """
    low, top = rules.lowest, detector.max_momentum
    if not detector.min_momentum <= low < top:
        raise UsageError(f"lowest must lie in {detector.min_momentum:g}-{top:g} GeV, not {low:g}")
    bins: list[Bin] = []
    while low < top:
        if len(bins) == MAX_BINS:
            raise UsageError(f"these rules give over {MAX_BINS} bins; raise drift or span")
        start = detector.rings(low)[0]
        # Species come lightest first, so in order of falling radius.
        heads = np.flatnonzero(-np.diff(start) >= rules.separation) + 1
        edges = _round_edges(low, min(low * rules.span, top))
        end = detector.rings(edges)[0]
        allowed = (end - start).max(axis=1) <= rules.drift
        allowed &= (end[:, heads] < start[heads - 1]).all(axis=1)
        high = float(edges[allowed].max(initial=edges[0]))
        classes = tuple(SPECIES[a:b] for a, b in pairwise([0, *heads, len(SPECIES)]))
        bins.append(Bin(low, high, classes if rules.grouped else UNGROUPED))
        low = high
    return tuple(bins)


def _round_edges(low: float, high: float) -> NDArray[np.float64]:
    """The momenta of four significant digits above ``low``, up to ``high``."""
    decimals = 3 - int(np.floor(np.log10(low)))
    steps = np.arange(round(low * 10**decimals) + 1, int(high * 10**decimals + 1e-6) + 1)
    return np.round(steps / 10**decimals, decimals) if len(steps) else np.array([high])


def edges_of(bins: Sequence[Bin]) -> NDArray[np.float32]:
    """The edges in float32, as momenta are, so that one typed as an edge lies exactly on it."""
    return np.array([*(each.low for each in bins), bins[-1].high], np.float32)


def find_bins(edges: NDArray[np.float32], momenta: NDArray[np.float32]) -> NDArray[np.int64]:
    """The bin of each momentum between the first edge and the last."""
    return edges[1:-1].searchsorted(momenta, "right")
