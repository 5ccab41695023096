"""Labelled samples to learn from: mixed afresh from a track library, or drawn from a file."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from ringserve.batch import UNLIMITED, Arrays, UsageError, validate
from ringserve.detectors.meg2.faults import Spread
from ringserve.detectors.meg2.geometry import Detector
from ringserve.detectors.meg2.samples import check_labels, take
from ringserve.detectors.meg2.signature import SIGNATURE
from ringserve.detectors.meg2.simulation import Library, Response
from ringserve.detectors.meg2.transformer.calibrate.measure import measure_z_resolution
from ringserve.training.weighting import Weighting

_HELD_OUT = 0.2
_MIN_SAMPLES = 10
_CHAMBERS_A_DRAW = 256


@dataclass(frozen=True)
class Samples:
    """A way to draw training samples, and validation samples that share no signal track."""

    draw: Callable[[np.random.Generator, int], Arrays]
    validation: Arrays
    z_resolution: float
    weighting: Weighting = field(default_factory=Weighting)

    def with_faults(self, spread: Spread, wires: int) -> "Samples":
        """The same, but that training draws from chambers with a ``spread`` of faults."""

        def draw(rng: np.random.Generator, count: int) -> Arrays:
            chambers = spread.chambers(rng, min(count, _CHAMBERS_A_DRAW), wires, self.z_resolution)
            return chambers.record(rng, self.draw(rng, count))

        return replace(self, draw=draw)

    def faulty_validation(self, rng: np.random.Generator, spread: Spread, wires: int) -> Arrays:
        """The validation samples, each from a chamber of its own with a ``spread`` of faults."""
        count = len(self.validation["hit_counts"])
        return spread.chambers(rng, count, wires, self.z_resolution).record(rng, self.validation)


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

    validation = library.mix(rng, tracks + np.arange(held_out), pileup, response)
    return Samples(draw, validation, response.z_resolution)


def from_file(
    rng: np.random.Generator, data: Arrays, held_out: int, response: Response, detector: Detector
) -> Samples:
    """The samples of ``data`` that have hits. A fifth, up to ``held_out``, are for validation."""
    # As for a request, this brings times on a far clock near zero before they are rounded.
    given = {name: data[name] for name in SIGNATURE.arrays}
    data = data | validate(SIGNATURE, given, UNLIMITED).arrays
    detector.check_wires(data["hits"])
    if len(usable := np.flatnonzero(data["hit_counts"])) < _MIN_SAMPLES:
        raise UsageError(
            f"the data has {len(usable)} samples with hits; training needs {_MIN_SAMPLES} or more"
        )
    check_labels(data)
    held, rest = np.split(rng.permutation(usable), [min(held_out, round(_HELD_OUT * len(usable)))])
    # Found now, and not when the thresholds are set at the end of the run.
    check_labels(validation := take(data, held))
    measured = measure_z_resolution(data)
    return Samples(
        lambda rng, count: take(data, rng.choice(rest, count)),
        validation,
        measured[0] if measured else response.z_resolution,
        Weighting.of(data.get("weight")),
    )
