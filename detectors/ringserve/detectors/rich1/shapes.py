"""Whether a ring's hits look like a ring, or like the arcs of other rings that touch it.

The likelihood takes unexplained light for smooth. Where few tracks explain any, most of it is arcs.
"""

import math

from ringserve.batch import Floats
from ringserve.detectors.rich1.geometry import Optics, reach_of
from ringserve.detectors.rich1.hits import SortedHits
from ringserve.detectors.rich1.rings import (
    EXPECTED,
    FINE,
    FINE_EDGE,
    RADIUS,
    fine_density,
    parabola,
)
from ringserve.detectors.rich1.scoring import View
from ringserve.jit.vectors import Vec16, at_least, full, inner_kernel, load, total

SHAPE_FEATURES = (
    "has_shape",
    *("excess", "radial_shift", "radial_spread", "purity"),
    *("dipole", "quadrupole", "sextupole", "octupole"),
    *("narrow_band", "wide_band", "widest_band", "raw_band"),
)
_RADIAL, _AZIMUTHAL, _BANDS = (SHAPE_FEATURES.index(n) for n in ("excess", "dipole", "narrow_band"))
# The profile's width relative to those of the side bands.
_WIDE, _WIDEST = 0.4, 0.15


@inner_kernel
def describe_shape(
    optics: Optics,
    hits: SortedHits,
    view: View,
    count: int,
    x: float,
    y: float,
    table: Floats,
    index: int,
    features: Floats,
) -> None:
    """Fill in the `SHAPE_FEATURES` of a ring whose track is in view."""
    features[0] = 1
    _radial(view, count, table, index, features[_RADIAL:])
    _azimuthal(optics, hits, view, count, x, y, table, index, features[_AZIMUTHAL:])
    _bands(optics, view, count, table, index, features[_BANDS:])


@inner_kernel
def _ownership(density: Vec16, weight: Vec16) -> Vec16:
    """The probability that a hit is the ring's: s / (s + λ)."""
    odds = density * weight
    return odds / (1.0 + odds)


@inner_kernel
def _across(table: Floats, index: int) -> tuple[float, float]:
    """The scale and shift that take r² to u, which runs from -1 to 1 across the ring."""
    top, scale, shift = parabola(table, index, FINE)
    unit = math.sqrt(max(top, 1e-12))
    return scale / unit, shift / unit


@inner_kernel
def _radial(view: View, count: int, table: Floats, index: int, features: Floats) -> None:
    """The ring's own hits against what is expected: their number, mean u and spread in u."""
    shape, (scale, shift) = parabola(table, index, FINE), _across(table, index)
    owned = first = second = squares = full(0.0)
    for near in range(count):
        distance2 = load(view.distance2, near)
        own = _ownership(fine_density(shape, distance2), load(view.weights, near))
        u = distance2 * scale - shift
        owned += own
        first += own * u
        second += own * u * u
        squares += own * own
    error = math.sqrt(table[EXPECTED, index] + 1)
    features[0] = (total(owned) - table[EXPECTED, index]) / (2 * error)
    features[1] = total(first) * FINE_EDGE / error
    features[2] = total(second * FINE_EDGE**2 - owned) / error
    features[3] = total(squares) / error**2


@inner_kernel
def _azimuthal(
    optics: Optics,
    hits: SortedHits,
    view: View,
    count: int,
    x: float,
    y: float,
    table: Floats,
    index: int,
    features: Floats,
) -> None:
    """|Σ exp(i n φ)| over the ring's own hits, for n from 1 to 4. An arc makes them large."""
    shape, radius = parabola(table, index, FINE), table[RADIUS, index] + optics.resolution
    cos1 = sin1 = cos2 = sin2 = cos3 = sin3 = cos4 = sin4 = full(0.0)
    for near in range(count):
        own = _ownership(fine_density(shape, load(view.distance2, near)), load(view.weights, near))
        dx = (load(hits.x, view.blocks[near]) - x) * (1 / radius)
        dy = (load(hits.y, view.blocks[near]) - y) * (1 / radius)
        cos, sin = own * dx, own * dy
        cos1, sin1 = cos1 + cos, sin1 + sin
        cos, sin = cos * dx - sin * dy, cos * dy + sin * dx
        cos2, sin2 = cos2 + cos, sin2 + sin
        cos, sin = cos * dx - sin * dy, cos * dy + sin * dx
        cos3, sin3 = cos3 + cos, sin3 + sin
        cos, sin = cos * dx - sin * dy, cos * dy + sin * dx
        cos4, sin4 = cos4 + cos, sin4 + sin
    error = math.sqrt(table[EXPECTED, index] + 1)
    features[0] = _length(cos1, sin1) / error
    features[1] = _length(cos2, sin2) / error
    features[2] = _length(cos3, sin3) / error
    features[3] = _length(cos4, sin4) / error


@inner_kernel
def _length(cos: Vec16, sin: Vec16) -> float:
    return math.sqrt(total(cos) ** 2 + total(sin) ** 2)


@inner_kernel
def _bands(
    optics: Optics, view: View, count: int, table: Floats, index: int, features: Floats
) -> None:
    """The hits in ever wider bands. A ring stands out from its sides, and a crowd of arcs less."""
    peak, (scale, shift) = table[FINE, index] ** 4, _across(table, index)
    reach2, fade = reach_of(optics) ** 2, 1 / (reach_of(optics) * optics.resolution)
    narrow = wide = widest = raw = full(0.0)
    for near in range(count):
        distance2 = load(view.distance2, near)
        u = distance2 * scale - shift
        # 1, falling to 0 at the reach, beyond which a per-ring request has no hits.
        inside = at_least(1.0 - at_least((distance2 - reach2) * fade + 1.0, 0.0), 0.0)
        free = inside * _ownership(full(peak), load(view.weights, near))
        narrow += _band(u, 1.0) * free
        wide += _band(u, _WIDE) * free
        widest += _band(u, _WIDEST) * free
        raw += _band(u, _WIDE) * inside
    expected = table[EXPECTED, index] + 1
    features[0] = total(narrow) / expected
    features[1] = total(wide) * _WIDE / expected
    features[2] = total(widest) * _WIDEST / expected
    features[3] = total(raw) * _WIDE / (2 * expected)


@inner_kernel
def _band(u: Vec16, narrowness: float) -> Vec16:
    return fine_density((1.0, narrowness, 0.0), u)
