"""Labelled samples to learn from: mixed afresh from a track library, or drawn from a file."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ringserve.batch import Arrays, UsageError
from ringserve.detectors.meg2.faults import Spread
from ringserve.detectors.meg2.geometry import Detector
from ringserve.detectors.meg2.samples import take
from ringserve.detectors.meg2.signature import SEGMENTS
from ringserve.detectors.meg2.simulation import Library, Response

_HELD_OUT = 0.2
_MIN_SAMPLES = 10
_CHAMBERS_A_DRAW = 256


@dataclass(frozen=True)
class Samples:
    """A way to draw training samples, and validation samples that share no signal track."""

    draw: Callable[[np.random.Generator, int], Arrays]
    validation: Arrays

    def with_faults(self, spread: Spread, wires: int, z_resolution: float) -> "Samples":
        """The same, but that training draws from chambers with a ``spread`` of faults."""

        def draw(rng: np.random.Generator, count: int) -> Arrays:
            chambers = spread.chambers(rng, min(count, _CHAMBERS_A_DRAW), wires, z_resolution)
            return chambers.record(rng, self.draw(rng, count))

        return Samples(draw, self.validation)


def simulated(
    rng: np.random.Generator,
    tracks: int,
    held_out: int,
    pileup: tuple[float, float],
    response: Response,
    detector: Detector,
) -> Samples:
    """Samples from ``tracks`` signal tracks, at pileup levels spread evenly over a range."""
    library = Library.generate(rng, tracks + held_out, 2 * (tracks + held_out), detector)

    def draw(rng: np.random.Generator, count: int) -> Arrays:
        return library.mix(rng, rng.integers(tracks, size=count), pileup, response)

    return Samples(draw, library.mix(rng, tracks + np.arange(held_out), pileup, response))


def from_file(rng: np.random.Generator, data: Arrays, held_out: int, detector: Detector) -> Samples:
    """The samples of ``data`` that have hits. A fifth, up to ``held_out``, are for validation."""
    detector.check_wires(data["hits"])
    label, usable = data["label"], np.flatnonzero(data["hit_counts"])
    if (wrong := np.flatnonzero((label < 0) | (label > SEGMENTS))).size:
        raise UsageError(
            f"label row {wrong[0]} is {label[wrong[0]]}; "
            f"give 0 for pileup, or a turn segment from 1 to {SEGMENTS}"
        )
    if len(usable) < _MIN_SAMPLES:
        raise UsageError(
            f"the data has {len(usable)} samples with hits; training needs {_MIN_SAMPLES} or more"
        )
    held, rest = np.split(rng.permutation(usable), [min(held_out, round(_HELD_OUT * len(usable)))])
    validation = take(data, held)
    # Found now, and not when the thresholds are set at the end of the run.
    if validation["label"].all() or not validation["label"].any():
        raise UsageError(
            f"the {len(held)} samples held out for validation need both pileup hits (label 0) "
            f"and signal hits (1 to {SEGMENTS})"
        )
    return Samples(lambda rng, count: take(data, rng.choice(rest, count)), validation)
