"""What a request states about the detector, laid over the bundle's constants."""

import math

from ringserve.detectors.pfrich.geometry import Doubles, Optics, saturation
from ringserve.jit.vectors import step_kernel

# The columns of `Batch.conditions`, as the signature lists them.
INDEX, SHIFT_X, SHIFT_Y, LIGHT, START_TIME = range(5)


@step_kernel
def stated(conditions: Doubles, column: int, otherwise: float) -> float:
    """Return one condition of an event, whose model may take none."""
    given = column < len(conditions) and not math.isnan(conditions[column])
    return float(conditions[column]) if given else otherwise


@step_kernel
def under_conditions(optics: Optics, conditions: Doubles) -> Optics:
    """Return one event's optics. The yield follows the index, as sin²(theta_max) does."""
    index, photons = stated(conditions, INDEX, optics.mean_index), optics.max_yield
    if index != optics.mean_index:
        photons *= saturation(index) / saturation(optics.mean_index)
    return Optics(
        index,
        photons * stated(conditions, LIGHT, 1.0),
        stated(conditions, SHIFT_X, optics.shift_x),
        stated(conditions, SHIFT_Y, optics.shift_y),
        stated(conditions, START_TIME, optics.start_time),
        *optics[5:],
    )
