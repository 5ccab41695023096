"""One set of constants for many events, from all of their fitted rings together."""

import numpy as np

from ringserve.batch import Batch, Status, UsageError
from ringserve.detectors.rich1.calibration import Fitter
from ringserve.detectors.rich1.constants import Constants, Numbers, detector_with, limits
from ringserve.detectors.rich1.geometry import Optics
from ringserve.detectors.rich1.pooling import SCRATCH, pool
from ringserve.jit.kernels import kernel

FEWEST_RINGS = 100
_ROUNDS = 3
_TRIAL_EVENTS = 100


def find_start(fitter: Fitter, batch: Batch) -> Fitter:
    """Start from the events' own constants. A wide profile finds rings that have moved far."""
    trial = next(batch.cut([0, min(batch.events, _TRIAL_EVENTS)]))
    widest = fitter.constants._replace(resolution=limits(fitter.detector)[1].resolution)
    near, far = fitter, _with(fitter, widest)
    for _ in range(_ROUNDS):
        near, far = (_with(each, each.typical_constants(trial)) for each in (near, far))
    # The wide search ends where the narrow one does, unless that one was lost.
    far = _with(far, far.constants._replace(resolution=near.constants.resolution))
    return far if len(_rings(far, trial)) > 1.1 * len(_rings(near, trial)) else near


def fit_constants(fitter: Fitter, batch: Batch) -> tuple[Fitter, Constants]:
    """Return a fitter with the constants that ``batch`` gives, and their standard errors."""
    low, high = limits(fitter.detector)
    for _ in range(_ROUNDS):
        rings = _rings(fitter, batch)
        if len(rings) < FEWEST_RINGS:
            raise UsageError(
                f"only {len(rings)} rings were found around the tracks, and a calibration needs "
                f"{FEWEST_RINGS}. Give more events, and check that hits and tracks are in mm and "
                "GeV, in the same frame, and from the same events"
            )
        optics = detector_with(fitter.detector, fitter.constants).optics
        values, errors = _pool(optics, fitter.constants, rings)
        fitter = _with(fitter, Constants(*np.clip(values, low, high)))
    for name, value, least, most in zip(Constants._fields, values, low, high, strict=True):
        if not least <= value <= most:
            raise UsageError(
                f"the events give {name} = {value:.7g}, and this model takes {least:.7g} to "
                f"{most:.7g}; train or export one for that detector"
            )
    _refuse_mismatch(fitter, batch)
    return fitter, errors


def _refuse_mismatch(fitter: Fitter, batch: Batch) -> None:
    """Accidents alone give some rings, which would pass for a calibration."""
    status = fitter.describe(fitter.method(0), batch).status
    mismatched = np.count_nonzero(status == Status.MISMATCHED_LIGHT.value)
    if mismatched > np.count_nonzero(status == Status.GOOD.value):
        raise UsageError(
            "in most events the light does not match the tracks. Check that hits and tracks are "
            "in mm and GeV, in the same frame, and from the same events"
        )


def _with(fitter: Fitter, constants: Constants) -> Fitter:
    return Fitter(fitter.detector, fitter.corrections.starting_from(constants), fitter.efficiency)


def _rings(fitter: Fitter, batch: Batch) -> Numbers:
    """One search in each event, so that all rings are measured from the same constants."""
    return fitter.describe(fitter.method(0)._replace(rounds=1, fewest_tracks=1), batch).rings


@kernel
def _pool(optics: Optics, start: Constants, rings: Numbers) -> tuple[Constants, Constants]:
    values, errors, _ = pool(optics, start, rings, np.empty(SCRATCH, np.float32))
    return values, errors
