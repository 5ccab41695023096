"""What goes wrong in a real chamber, applied to samples from the simulation or from a file."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Arrays, UsageError, setting
from ringserve.detectors.meg2.signature import HIT_TIME, HIT_WIRE, HIT_Z, PER_HIT

_MAX_OFFSET_NS = 100.0
_MAX_COARSENING = 4.0


class Chambers(NamedTuple):
    """Faulty chambers, one a row. Samples take turns among them."""

    z_smear: NDArray[np.float64]
    """[chambers]: the spread that is added to each hit's z, in mm."""
    dead: NDArray[np.bool_]
    """[chambers, wires]."""
    delay: NDArray[np.float64]
    """[chambers, wires], in ns."""

    def record(self, rng: np.random.Generator, samples: Arrays) -> Arrays:
        """``samples`` as these chambers would have given them."""
        counts, hits = samples["hit_counts"], samples["hits"].copy()
        sample = np.repeat(np.arange(len(counts)), counts)
        chamber, wire = sample % len(self.dead), hits[:, HIT_WIRE].astype(np.int64)
        hits[:, HIT_Z] += self.z_smear[chamber] * rng.standard_normal(len(hits), np.float32)
        hits[:, HIT_TIME] += self.delay[chamber, wire]
        live = np.flatnonzero(~self.dead[chamber, wire])
        changed = samples | {"hits": hits}
        changed |= {name: changed[name].take(live, axis=0) for name in PER_HIT if name in samples}
        return changed | {"hit_counts": np.bincount(sample[live], minlength=len(counts))}


@dataclass(frozen=True)
class Faults:
    """The faults of one simulated chamber. It has none by default."""

    dead_wires: float = setting(0.0, "Share of the wires that give no hit")
    time_offset: float = setting(0.0, "Added to the time of every chamber hit, in ns")
    wire_time_spread: float = setting(0.0, "Spread of each wire's own time offset, in ns")
    fault_seed: int = setting(0, "Chooses the dead wires and the offsets, whatever the --seed")

    def __post_init__(self) -> None:
        _check("dead_wires", self.dead_wires, 0, 1)
        _check("time_offset", self.time_offset, -_MAX_OFFSET_NS, _MAX_OFFSET_NS)
        _check("wire_time_spread", self.wire_time_spread, 0, _MAX_OFFSET_NS)
        if self.fault_seed < 0:
            raise UsageError("fault_seed must not be negative")

    def chamber(self, wires: int) -> Chambers:
        rng = np.random.default_rng(self.fault_seed)
        dead = rng.permutation(wires) < round(self.dead_wires * wires)
        delay = rng.normal(self.time_offset, self.wire_time_spread, wires)
        return Chambers(np.zeros(1), dead[None], delay[None])


@dataclass(frozen=True)
class Spread:
    """The worst faults that training adds. A sample has each fault or not, with even odds."""

    max_z_coarsening: float = setting(2.4, "Train on z up to this many times as coarse; 1 for none")
    max_dead_wires: float = setting(0.2, "Train with up to this share of dead wires")
    max_time_offset: float = setting(
        15.0, "Train with the chamber's clock off by up to this, in ns"
    )
    max_wire_time_spread: float = setting(5.0, "The same for the spread between wires, in ns")

    def __post_init__(self) -> None:
        _check("max_z_coarsening", self.max_z_coarsening, 1, _MAX_COARSENING)
        _check("max_dead_wires", self.max_dead_wires, 0, 0.9)
        _check("max_time_offset", self.max_time_offset, 0, _MAX_OFFSET_NS)
        _check("max_wire_time_spread", self.max_wire_time_spread, 0, _MAX_OFFSET_NS)

    def chambers(
        self, rng: np.random.Generator, count: int, wires: int, z_resolution: float
    ) -> Chambers:
        """``count`` chambers, each a worse copy of one that measures z to ``z_resolution``."""
        z, dead, offset, scatter = np.maximum(rng.uniform(-1, 1, (4, count, 1)), 0)
        coarsening = 1 + (self.max_z_coarsening - 1) * z[:, 0]
        offset *= self.max_time_offset * rng.choice((-1, 1), (count, 1))
        return Chambers(
            z_resolution * np.sqrt(coarsening**2 - 1),
            rng.random((count, wires)) < self.max_dead_wires * dead,
            offset + self.max_wire_time_spread * scatter * rng.standard_normal((count, wires)),
        )


def coarsened(samples: Arrays, z_resolution: float, wanted: float) -> Arrays:
    """``samples``, whose z is good to ``z_resolution``, smeared until it is ``wanted``."""
    hits = samples["hits"].copy()
    smear = np.sqrt(wanted**2 - z_resolution**2)
    hits[:, HIT_Z] += np.random.default_rng(0).normal(0, smear, len(hits))
    return samples | {"hits": hits}


def _check(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise UsageError(f"{name} must be from {low:g} to {high:g}, not {value}")
