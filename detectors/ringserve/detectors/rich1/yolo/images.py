"""Polar images: the hits in an annulus around a track, with radius down and azimuth across."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Floats, Ints, offsets
from ringserve.detectors.rich1.geometry import (
    ELECTRON,
    MASSES,
    PROTON,
    Detector,
    Optics,
    on_plane,
    ring,
)
from ringserve.detectors.rich1.yolo.recipe import Recipe
from ringserve.detectors.rich1.yolo.strips import sort_into_strips
from ringserve.jit.kernels import exact_kernel

_TAN_EIGHTH = math.tan(math.pi / 8)
# atan(t) / t as a series in t², highest power first: good to 1e-11 up to tan(π/8).
_ATAN_SERIES = tuple((-1) ** n / (2 * n + 1) for n in reversed(range(12)))


class _Axes(NamedTuple):
    """A `Recipe` in the form that the kernel takes. Angles are in turns."""

    band: bool
    annulus: bool
    margin: float
    r_low: float
    r_high: float
    outwards: bool
    phi_low: float
    phi_span: float
    decreasing: bool
    steps: float
    """How many pixels' widths an axis spans."""
    rounded: bool
    r_stride: int
    phi_stride: int
    per_hit: float
    most: float


class Imager:
    """Makes the images of one detector and recipe. Any number of threads may call it at once."""

    def __init__(self, detector: Detector, recipe: Recipe) -> None:
        self.recipe = recipe
        self._optics = detector.optics
        size, largest = recipe.size, detector.max_radius + recipe.margin
        r_low, r_high = recipe.r_range or (0.0, largest)
        phi_low, phi_high = recipe.phi_degrees
        self._axes = _Axes(
            band=recipe.rows == "band",
            annulus=recipe.hits == "annulus" or recipe.rows == "band",
            margin=float(recipe.margin),
            r_low=float(r_low),
            r_high=float(r_high),
            outwards=recipe.r_direction == "outwards",
            phi_low=phi_low / 360,
            phi_span=(phi_high - phi_low) / 360,
            decreasing=recipe.phi_direction == "decreasing",
            steps=float(size if recipe.binning == "histogram" else size - 1),
            rounded=recipe.binning == "round",
            r_stride=1 if recipe.transpose else size,
            phi_stride=size if recipe.transpose else 1,
            per_hit=1 / (2 * largest / size) ** 2 if recipe.pixels == "density" else 1.0,
            most=1.0 if recipe.pixels in ("density", "binary") else math.inf,
        )
        # A hair more, for the rounding of a radius.
        self.reach = (min(largest, r_high) if self._axes.annulus else r_high) * (1 + 1e-6)
        """How far from a track a hit can be drawn, in mm."""

    def blank(self, rings: int) -> Floats:
        """Empty images, [rings, 1, size, size]."""
        return np.zeros((rings, 1, self.recipe.size, self.recipe.size), np.float32)

    def gains(self, light: Floats) -> Floats:
        """What a hit counts for where the yield is the share ``light`` of the nominal one."""
        if self.recipe.pixels == "binary":
            return np.ones_like(light)
        return np.reciprocal(light)

    def arrange(
        self, hits: Floats, hit_counts: Ints, tracks: Floats, track_counts: Ints
    ) -> tuple[Floats, Ints]:
        """The ``hits`` and ``spans`` with which `draw` is quickest for these events."""
        return sort_into_strips(
            hits, hit_counts, tracks, track_counts, self._optics.half_height, self.reach
        )

    def draw(
        self,
        images: Floats,
        hits: Floats,
        spans: Ints,
        tracks: Floats,
        turn: float = 0.0,
        gains: Floats | None = None,
    ) -> Floats:
        """Draw hits into ``images``, and return them.

        Parameters
        ----------
        images
            One for each track, from `blank`. With ``density`` or ``binary`` pixels that are not
            scaled, they may hold the hits of an earlier call.
        hits
            Of all events.
        spans
            For each track, the first row of the hits to consider and the row after the last.
        tracks
            Good ones only: centre x, y and momentum.
        turn
            Rotates every image, by this share of a full turn, from 0 to 1.
        gains
            For each track, what a hit counts for. By default 1.
        """
        if gains is None:
            gains = np.ones(len(tracks), np.float32)
        turn = (turn - self._axes.phi_low) % 1
        _draw(images, hits, spans, tracks, gains, self._optics, self._axes, turn)
        return _rescaled(images, self.recipe)


def event_spans(hit_counts: Ints) -> Ints:
    """[events, 2]: where each event's hits start and stop."""
    starts = offsets(hit_counts)
    return np.column_stack([starts[:-1], starts[1:]])


def _rescaled(images: Floats, recipe: Recipe) -> Floats:
    if recipe.pixels == "log":
        np.log1p(images, out=images)
    elif recipe.pixels in ("peak", "sum"):
        join = np.maximum if recipe.pixels == "peak" else np.add
        norms = join.reduce(images, (2, 3), keepdims=True)
        np.divide(images, norms, out=images, where=norms > 0)
    if recipe.ceiling is not None:
        np.minimum(images, recipe.ceiling, out=images)
    if (recipe.scale, recipe.offset) != (1, 0):
        images *= recipe.scale
        images += recipe.offset
    return images


@exact_kernel
def _draw(
    images: Floats,
    hits: Floats,
    spans: Ints,
    tracks: Floats,
    gains: Floats,
    optics: Optics,
    axes: _Axes,
    turn: float,
) -> None:
    last, most = images.shape[-1] - 1.0, 0
    for track in range(len(tracks)):
        most = max(most, spans[track, 1] - spans[track, 0])
    kept, index = np.empty(most, np.uint8), np.empty(most, np.uint32)
    dx, dy, pixel = np.empty(most), np.empty(most), np.empty(most, np.int32)
    for track in range(len(tracks)):
        x, y = tracks[track, 0], tracks[track, 1]
        inner, outer, bottom, top = _radii(optics, axes, np.float64(tracks[track, 2]))

        event = hits[spans[track, 0] : spans[track, 1]].reshape(-1)
        found = 0
        for candidate in range(_near_annulus(event, x, y, inner, outer, kept, index)):
            at = np.uint64(2 * index[candidate])
            hit_x, hit_y = np.float64(event[at]), np.float64(event[at + np.uint64(1)])
            dx[np.uint64(found)], dy[np.uint64(found)] = hit_x - x, hit_y - y
            r2 = (hit_x - x) ** 2 + (hit_y - y) ** 2
            found += (inner**2 <= r2) & (r2 <= outer**2) & on_plane(optics, hit_x, hit_y)
        rows_a_mm, columns_a_turn = axes.steps / (top - bottom), axes.steps / axes.phi_span
        for hit in range(found):
            r = math.sqrt(dx[hit] ** 2 + dy[hit] ** 2)
            azimuth = _turns(dx[hit], dy[hit]) + turn
            azimuth -= azimuth > 1
            down = r - bottom if axes.outwards else top - r
            across = axes.phi_span - azimuth if axes.decreasing else azimuth
            row = _step(down * rows_a_mm, axes.rounded, last)
            column = _step(across * columns_a_turn, axes.rounded, last)
            place = row * axes.r_stride + column * axes.phi_stride
            pixel[hit] = np.int32(place if azimuth <= axes.phi_span else -1.0)
        image = images[track].reshape(-1)
        per_hit = np.float32(axes.per_hit * gains[track])
        for hit in range(found):
            if pixel[hit] >= 0:
                at = np.uint64(pixel[hit])
                image[at] = min(image[at] + per_hit, np.float32(axes.most))


@exact_kernel
def _radii(optics: Optics, axes: _Axes, momentum: float) -> tuple[float, float, float, float]:
    """The least and the greatest radius that is drawn, and those at the image's two edges."""
    if not axes.annulus:
        return axes.r_low, axes.r_high, axes.r_low, axes.r_high
    inner = max(ring(optics, momentum, MASSES[PROTON])[0] - axes.margin, 0.0)
    outer = ring(optics, momentum, MASSES[ELECTRON])[0] + axes.margin
    if axes.band:
        return inner, outer, inner, outer
    return max(inner, axes.r_low), min(outer, axes.r_high), axes.r_low, axes.r_high


@exact_kernel
def _step(position: float, rounded: bool, last: float) -> float:
    """As in a histogram, the far edge belongs to the last pixel."""
    whole: float = np.rint(position) if rounded else np.floor(position)
    return min(max(whole, 0.0), last)


@exact_kernel
def _near_annulus(
    event: Floats,
    x: float,
    y: float,
    inner: float,
    outer: float,
    kept: NDArray[np.uint8],
    index: NDArray[np.uint32],
) -> int:
    """List in ``index`` and count the hits of the flat ``event`` that may be in the annulus.

    Every hit passes through here, so it works in float32, with room for the rounding.
    """
    least, most = np.float32(inner**2 * (1 - 1e-5)), np.float32(outer**2 * (1 + 1e-5))
    hits = len(event) // 2
    for hit in range(hits):
        dx, dy = event[np.uint64(2 * hit)] - x, event[np.uint64(2 * hit + 1)] - y
        r2 = dx * dx + dy * dy
        kept[hit] = (least <= r2) & (r2 <= most)
    # Without a branch, which hits in random order would mispredict.
    found = np.uint64(0)
    for hit in range(hits):
        index[found] = hit
        found += kept[hit]
    return np.int64(found)  # type: ignore[return-value]


@exact_kernel
def _turns(dx: float, dy: float) -> float:
    """atan2(dy, dx) / 2π, from 0 to 1. The library's atan2 does not vectorise."""
    short, long = min(abs(dx), abs(dy)), max(abs(dx), abs(dy), 1e-300)
    # atan(t) = π/4 + atan((t - 1) / (t + 1)) brings t within the series' range.
    shifted = short > _TAN_EIGHTH * long
    t = (short - long if shifted else short) / (short + long if shifted else long)
    series = 0.0
    for coefficient in _ATAN_SERIES:
        series = series * (t * t) + coefficient
    turns = t * series * (0.5 / math.pi) + (0.125 if shifted else 0.0)
    turns = 0.25 - turns if abs(dy) > abs(dx) else turns
    turns = 0.5 - turns if dx < 0 else turns
    return 1.0 - turns if dy < 0 else turns
