"""A bundle's corrections at work: what every RICH1 pipeline does before its own part."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Arrays, Batch, BundleError, Floats, Ints, InvalidArgumentError, Status
from ringserve.detectors.rich1.constants import Constants, Corrections, Numbers, limits
from ringserve.detectors.rich1.costs import event_costs
from ringserve.detectors.rich1.events import Described, Method, describe_events
from ringserve.detectors.rich1.features import BASIC_FEATURES
from ringserve.detectors.rich1.geometry import Detector
from ringserve.detectors.rich1.grid import cells_along
from ringserve.detectors.rich1.probabilities import HYPOTHESES, probabilities
from ringserve.detectors.rich1.self_calibration import FEWEST_RINGS
from ringserve.detectors.rich1.sensors import MAP_FILE, NO_MAP, regridded
from ringserve.detectors.rich1.signature import CALIBRATED_SIGNATURE
from ringserve.detectors.rich1.undoing import undo_drift
from ringserve.runtime.bundle import Bundle
from ringserve.runtime.pipeline import Trace

_ROUNDS = 3
_LIGHT = Constants._fields.index("light")
_NO_SPECIES = np.empty(0, np.int64)
_DETAILS = tuple(output.name for output in CALIBRATED_SIGNATURE.details)


class _Section(msgspec.Struct):
    calibration: Corrections = Corrections()


class Nominal(NamedTuple):
    """A batch as the nominal detector would have seen it, row for row."""

    hits: Floats
    tracks: Floats
    mismatched: NDArray[np.bool_]
    """For each track, whether its event's light fails to match."""
    light: Floats
    """For each track, the yield as a share of the nominal one, which no mapping can restore."""


class Fitter:
    """The event-wide fit for one detector. Any number of threads may call it at once."""

    def __init__(
        self, detector: Detector, corrections: Corrections, efficiency: Floats = NO_MAP
    ) -> None:
        self.detector, self.corrections, self.efficiency = detector, corrections, efficiency
        self.optics = detector.optics
        self.constants = corrections.constants(detector)
        self._limits = limits(detector)
        self._known = np.array([self.constants, *self._limits])
        self._cell_efficiency = NO_MAP
        if efficiency.size:
            halves = detector.half_width, detector.half_height
            cells = (cells_along(half, detector.reach) for half in halves)
            self._cell_efficiency = regridded(efficiency, *cells)

    def method(
        self, passes: int, few_tracks: int = 0, columns: int = len(BASIC_FEATURES)
    ) -> Method:
        """The `Method` that does a fit of so many ``passes`` with these corrections."""
        adopts, flags = self.corrections.self_calibration, self.corrections.flag_mismatch
        rounds = _ROUNDS if adopts else int(flags)
        return Method(passes, few_tracks, columns, rounds, FEWEST_RINGS, int(adopts), int(flags))

    def describe(self, method: Method, batch: Batch, species: Ints = _NO_SPECIES) -> Described:
        """Fit each event. With each track's ``species``, or -1, measure that ring too."""
        rows, counts = batch.arrays, batch.counts
        found = describe_events(
            self.optics, method, self._known, self.efficiency, self._cell_efficiency,
            batch.conditions, rows["hits"], counts["hits"], rows["tracks"], counts["tracks"],
            species,
        )  # fmt: skip
        return Described(*found)

    def typical_constants(self, batch: Batch) -> Constants:
        """The median of what the events fit for themselves, or else the constants in hand."""
        found = self.describe(self.method(0)._replace(rounds=_ROUNDS, adopts=1, flags=1), batch)
        if not found.calibrated.any():
            return self.constants
        return Constants(*np.median(found.used[found.calibrated], axis=0).tolist())


class Calibrator(Fitter):
    """The `Fitter` of a bundle, with what its pipeline needs around it."""

    def __init__(self, bundle: Bundle) -> None:
        corrections = bundle.settings(_Section).calibration
        super().__init__(bundle.detector(Detector), corrections, _read_map(bundle))
        if fault := self._out_of_range(self.constants):
            raise BundleError(f"calibration in the manifest of {bundle.path}: {fault}")
        self.bundle_format = 2 if corrections != Corrections() or self.efficiency.size else 1
        self._search, self._measure = self.method(0), self.method(2)

    def check(self, batch: Batch) -> None:
        """Refuse conditions that no state of this bundle's detector could have."""
        # A request's events share their conditions, and the signature has bounded the light.
        if batch.events and (fault := self._out_of_range(batch.conditions[0, :_LIGHT].tolist())):
            raise InvalidArgumentError(f"condition {fault}")

    def _out_of_range(self, values: Sequence[float]) -> str | None:
        """What is wrong with the leading constants, of which those that are NaN are not stated."""
        for name, value, low, high in zip(Constants._fields, values, *self._limits, strict=False):
            if value < low or value > high:
                return f"{name} is {value}; this model takes {low:.7g} to {high:.7g}"
        return None

    def cost(self, batch: Batch, method: Method | None = None) -> Numbers:
        """Microseconds for each event: of ``method`` or else `nominal`, and of any details."""
        return event_costs(
            method or self._search, self._known[0], batch.conditions, batch.counts["hits"],
            batch.counts["tracks"], batch.details,
        )  # fmt: skip

    def report(self, found: Described, trace: Trace) -> None:
        """Put the ignored hits and the fitted constants into ``trace``."""
        trace.ignored_hits += found.ignored_hits
        if found.fitted.size:
            trace.fitted.update(zip(Constants._fields, found.fitted, strict=True))
            if self.constants.light != 1:
                trace.fitted["light"] = trace.fitted["light"] / self.constants.light

    def nominal(self, batch: Batch, trace: Trace) -> Nominal:
        """Undo each event's index and shift, for a network that knows only the nominal detector."""
        found, rows, counts = self.describe(self._search, batch), batch.arrays, batch.counts
        self.report(found, trace)
        hits, tracks, mismatched, light = undo_drift(
            self.optics, found.used, found.status, rows["hits"], counts["hits"], rows["tracks"],
            counts["tracks"],
        )  # fmt: skip
        hits.setflags(write=False)
        tracks.setflags(write=False)
        return Nominal(hits, tracks, mismatched, light)

    def with_tails(self, chances: Floats) -> Floats:
        """Probabilities from elsewhere, with the bundle's ``tail_power`` applied."""
        if not self.corrections.tail_power:
            return chances
        scores = np.log(np.maximum(chances, np.finfo(np.float32).tiny)).ravel()
        starts = np.arange(0, len(scores) + 1, HYPOTHESES)
        return probabilities(starts, scores, self.corrections.tail_power)

    def details(self, batch: Batch, chances: Floats, status: Ints) -> Arrays:
        """The details of each good track's most probable species; 0 where it has no ring."""
        species = np.where(status == Status.GOOD.value, chances.argmax(axis=1), -1)
        details = self.describe(self._measure, batch, species).details
        return {name: details[:, column].copy() for column, name in enumerate(_DETAILS)}


def _read_map(bundle: Bundle) -> Floats:
    if MAP_FILE not in bundle.manifest.files:
        return NO_MAP
    efficiency = np.load(io.BytesIO(bundle.read(MAP_FILE)))
    if efficiency.ndim != 2 or not ((efficiency >= 0) & (efficiency <= 10)).all():
        raise BundleError(f"{MAP_FILE} in {bundle.path} must hold efficiencies as [x, y]")
    return np.ascontiguousarray(efficiency, np.float32)
