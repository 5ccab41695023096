"""The choices that people make when they turn the hits around a track into a polar image."""

import math
from dataclasses import dataclass
from typing import Literal

from ringserve.batch import UsageError

ImageSize = Literal[32, 64, 128]
"""The sizes at which YOLO11 networks are trained and fused."""
Rows = Literal["fixed", "band"]
Pixels = Literal["density", "binary", "counts", "log", "peak", "sum"]
Rounding = Literal["round", "histogram", "truncate"]

_SIZES = range(4, 257)


@dataclass(frozen=True)
class Recipe:
    """How a network's images are made. The defaults are those of the RICH1 paper's authors."""

    size: int = 64
    rows: Rows = "fixed"
    """What the rows span: ``r_range``, or just the track's annulus."""
    pixels: Pixels = "density"
    """What a pixel with n hits holds.

    ``density``: n / (2 (largest radius + margin) / size)², at most 1. ``binary``: 1 if n > 0.
    ``counts``: n. ``log``: log(1 + n). ``peak`` and ``sum``: n over the image's maximum or total.
    """
    margin: float = 6.0
    """The annulus runs from this far inside a proton's ring to this far outside an electron's."""
    hits: Literal["annulus", "all"] = "annulus"
    """Which of the hits within the rows' span are drawn."""
    r_range: tuple[float, float] | None = None
    """In mm. By default from 0 to the largest ring plus ``margin``."""
    r_direction: Literal["inwards", "outwards"] = "inwards"
    phi_degrees: tuple[float, float] = (0.0, 360.0)
    """The range of the azimuth, counted from +x towards +y."""
    phi_direction: Literal["increasing", "decreasing"] = "increasing"
    binning: Rounding = "round"
    """The pixel at the share u of an axis: round(u (size - 1)), ⌊u size⌋ or ⌊u (size - 1)⌋."""
    transpose: bool = False
    """Whether the azimuth runs down the image and the radius across."""
    ceiling: float | None = None
    scale: float = 1.0
    offset: float = 0.0
    """The network is given min(pixel, ceiling) x scale + offset."""

    def __post_init__(self) -> None:
        if self.size not in _SIZES:
            raise UsageError(f"size must lie in {_SIZES[0]}-{_SIZES[-1]}, not {self.size}")
        for name in ("margin", "ceiling", "scale"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise UsageError(f"{name} must be positive and finite, not {value}")
        if not math.isfinite(self.offset):
            raise UsageError(f"offset must be finite, not {self.offset}")
        if self.r_range and self.rows == "band":
            raise UsageError("with rows = 'band' each track has its own range; leave r_range out")
        if self.r_range and not 0 <= self.r_range[0] < self.r_range[1] < math.inf:
            raise UsageError(f"r_range needs 0 <= low < high, in mm, not {list(self.r_range)}")
        low, high = self.phi_degrees
        # Under a turn in radians, it was surely meant in those.
        if not (abs(low) <= 360 and 7 < high - low <= 360):
            raise UsageError(
                f"phi_degrees is a range in degrees, such as [-180, 180], not {[low, high]}"
            )

    @property
    def in_format_1(self) -> bool:
        """Whether a ringserve that reads only that bundle format draws these images too."""
        basic = Recipe(self.size, self.rows, self.pixels, self.margin)
        return self == basic and self.size in (32, 64, 128) and self.pixels in ("density", "binary")
