"""Polar images: the hits in an annulus around a track, with radius down and azimuth across."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Floats, Ints, UsageError, offsets
from ringserve.detectors.rich1.geometry import (
    ELECTRON,
    MASSES,
    PROTON,
    Detector,
    Optics,
    on_plane,
    ring,
)
from ringserve.detectors.rich1.yolo.strips import sort_into_strips
from ringserve.jit.kernels import exact_kernel

ImageSize = Literal[32, 64, 128]
Rows = Literal["fixed", "band"]
Pixels = Literal["density", "binary"]

_TAN_EIGHTH = math.tan(math.pi / 8)
# atan(t) / t as a series in t², highest power first: good to 1e-11 up to tan(π/8).
_ATAN_SERIES = tuple((-1) ** n / (2 * n + 1) for n in reversed(range(12)))


@dataclass(frozen=True)
class Recipe:
    """How a network's images are made. The defaults are those of the RICH1 paper's authors."""

    size: ImageSize = 64
    rows: Rows = "fixed"
    """What the rows span: from the largest ring plus ``margin`` to 0, or just the kept annulus."""
    pixels: Pixels = "density"
    """A pixel's hits over (2 (largest radius + margin) / size)², at most 1; or 1 if it has any."""
    margin: float = 6.0
    """Hits are kept from this far inside a proton's ring to this far outside an electron's."""

    def __post_init__(self) -> None:
        if not 0 < self.margin < math.inf:
            raise UsageError(f"margin must be positive and finite, not {self.margin}")


class Imager:
    """Makes the images of one detector and recipe. Any number of threads may call it at once."""

    def __init__(self, detector: Detector, recipe: Recipe) -> None:
        self.recipe = recipe
        self._optics = detector.optics
        pixel_area = (2 * (detector.max_radius + recipe.margin) / recipe.size) ** 2
        self._per_hit = 1 / pixel_area if recipe.pixels == "density" else 1.0

    def blank(self, rings: int) -> Floats:
        """Empty images, [rings, 1, size, size]."""
        return np.zeros((rings, 1, self.recipe.size, self.recipe.size), np.float32)

    def arrange(
        self, hits: Floats, hit_counts: Ints, tracks: Floats, track_counts: Ints
    ) -> tuple[Floats, Ints]:
        """The ``hits`` and ``spans`` with which `draw` is quickest for these events."""
        # A hair more, for the rounding of a radius.
        reach = (self._optics.max_radius + self.recipe.margin) * (1 + 1e-6)
        return sort_into_strips(
            hits, hit_counts, tracks, track_counts, self._optics.half_height, reach
        )

    def draw(
        self, images: Floats, hits: Floats, spans: Ints, tracks: Floats, turn: float = 0.0
    ) -> Floats:
        """Add hits to ``images``, and return them.

        Parameters
        ----------
        images
            One for each track, from `blank` or an earlier call.
        hits
            Of all events.
        spans
            For each track, the first row of the hits to consider and the row after the last.
        tracks
            Good ones only: centre x, y and momentum.
        turn
            Rotates every image, by this share of a full turn, from 0 to 1.
        """
        band, margin = self.recipe.rows == "band", float(self.recipe.margin)
        _draw(images, hits, spans, tracks, self._optics, band, margin, self._per_hit, turn)
        return images


def event_spans(hit_counts: Ints) -> Ints:
    """[events, 2]: where each event's hits start and stop."""
    starts = offsets(hit_counts)
    return np.column_stack([starts[:-1], starts[1:]])


@exact_kernel
def _draw(
    images: Floats,
    hits: Floats,
    spans: Ints,
    tracks: Floats,
    optics: Optics,
    band: bool,
    margin: float,
    per_hit: float,
    turn: float,
) -> None:
    """row = round((top - r) (size - 1) / (top - bottom)); column = round(φ (size - 1) / 2π)."""
    size = images.shape[-1]
    most = 0
    for track in range(len(tracks)):
        most = max(most, spans[track, 1] - spans[track, 0])
    kept, index = np.empty(most, np.uint8), np.empty(most, np.uint32)
    dx, dy, pixel = np.empty(most), np.empty(most), np.empty(most, np.uint32)
    for track in range(len(tracks)):
        x, y, momentum = tracks[track, 0], tracks[track, 1], np.float64(tracks[track, 2])
        inner = max(ring(optics, momentum, MASSES[PROTON])[0] - margin, 0.0)
        outer = ring(optics, momentum, MASSES[ELECTRON])[0] + margin
        top, bottom = (outer, inner) if band else (optics.max_radius + margin, 0.0)

        event = hits[spans[track, 0] : spans[track, 1]].reshape(-1)
        found = 0
        for candidate in range(_near_annulus(event, x, y, inner, outer, kept, index)):
            at = np.uint64(2 * index[candidate])
            hit_x, hit_y = np.float64(event[at]), np.float64(event[at + np.uint64(1)])
            dx[np.uint64(found)], dy[np.uint64(found)] = hit_x - x, hit_y - y
            r2 = (hit_x - x) ** 2 + (hit_y - y) ** 2
            found += (inner**2 <= r2) & (r2 <= outer**2) & on_plane(optics, hit_x, hit_y)
        rows_a_mm = (size - 1) / (top - bottom)
        for hit in range(found):
            row = np.rint((top - math.sqrt(dx[hit] ** 2 + dy[hit] ** 2)) * rows_a_mm)
            azimuth = _turns(dx[hit], dy[hit]) + turn
            column = np.rint((azimuth - (azimuth > 1)) * (size - 1))
            pixel[hit] = np.int32(min(max(row, 0.0), size - 1) * size + column)
        image = images[track].reshape(-1)
        for hit in range(found):
            image[pixel[hit]] = min(image[pixel[hit]] + np.float32(per_hit), np.float32(1))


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
