"""One look for every plot."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import mplhep
from matplotlib import style
from matplotlib.figure import Figure

from ringserve.analysis.files import whole
from ringserve.batch import UsageError

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
MARKERS = "os^Dv<>"

_FORMATS = (".png", ".pdf", ".svg")
_SYMBOLS = {"mu": "\N{GREEK SMALL LETTER MU}", "pi": "\N{GREEK SMALL LETTER PI}"}
_SIZES = {
    "font.size": 12,
    "axes.labelsize": 12,
    "axes.titlesize": 12,
    "axes.titlepad": 9,
    "axes.linewidth": 1,
    "legend.fontsize": 11,
    "lines.linewidth": 1.5,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 140,
    "savefig.bbox": "standard",
    **{f"{axis}tick.labelsize": 11 for axis in "xy"},
    **{f"{axis}tick.major.size": 6 for axis in "xy"},
    **{f"{axis}tick.minor.size": 3 for axis in "xy"},
}


@contextmanager
def styled() -> Iterator[None]:
    """Figures must be both made and saved inside it, since ticks are only made when drawn."""
    with style.context(["default", mplhep.style.ROOT, _SIZES]):
        yield


def symbol(species: str) -> str:
    return _SYMBOLS.get(species, species)


def literal(text: str) -> str:
    """Somebody's name for a thing, safe from being read as a formula."""
    return text.replace("$", r"\$")


def check_image(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise UsageError(f"{path} must end in one of {', '.join(_FORMATS)}")


def save(figure: Figure, path: Path) -> None:
    with whole(path) as partial:
        figure.savefig(partial, format=path.suffix[1:].lower(), bbox_inches="tight")
