"""Everything about a bundle that its reconstruction depends on, and how a kernel receives it."""

from functools import lru_cache
from typing import Any, NamedTuple

from ringserve.detectors.pfrich.geometry import Cone, Optics
from ringserve.detectors.pfrich.images import Axis, Binning
from ringserve.jit.vectors import step_kernel


class Method(NamedTuple):
    """The detector, the image, and what each event does for itself."""

    optics: Optics
    binning: Binning
    fits_start_time: bool
    flags_mismatch: bool
    trained_index: float
    """The features are those of an aerogel with this index."""


@lru_cache(maxsize=64)
def without_names(method: Method) -> tuple[Any, ...]:
    """Return plain tuples, since numba reads every field's name at each call, for microseconds."""
    return _plain(method)


def _plain(fields: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(_plain(each) if isinstance(each, tuple) else each for each in fields)


@step_kernel
def with_names(fields: Any) -> Method:
    """Undo `without_names`. `Optics` ends with its cones, and `Binning` with its axes."""
    optics, binning = fields[0], fields[1]
    cones = Cone(*optics[-2]), Cone(*optics[-1])
    axes = Axis(*binning[-2]), Axis(*binning[-1])
    return Method(Optics(*(optics[:-2] + cones)), Binning(*(binning[:-2] + axes)), *fields[2:])
