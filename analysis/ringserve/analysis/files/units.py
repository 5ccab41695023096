"""A file's units, and the signs that they are not what the user said."""

import logging
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.analysis import merit
from ringserve.batch import Input, Signature, UsageError, quoted

# For each of our units, the size of the others that measure the same thing.
_UNITS = {
    "GeV": {"eV": 1e-9, "keV": 1e-6, "MeV": 1e-3, "GeV": 1.0, "TeV": 1e3},
    "mm": {"um": 1e-3, "mm": 1.0, "cm": 10.0, "m": 1e3},
    "ns": {"ps": 1e-3, "ns": 1.0, "us": 1e3, "ms": 1e6, "s": 1e9},
    "rad": {"mrad": 1e-3, "rad": 1.0, "deg": np.pi / 180},
}
NAMES = tuple(name for family in _UNITS.values() for name in family)

# No Cherenkov counter works at such momenta, while GeV and MeV mixed up land well beyond them.
_HIGHEST_MEDIAN_GEV = 300.0
_LOWEST_TOP_DECILE_GEV = 0.15
_ENOUGH_TRACKS = 20
_ENOUGH_HITS = 200
# The least that a detector's hits reach, and the unit that would explain less.
_LEAST_REACH = {"mm": (150.0, "cm"), "ns": (1e-3, "s")}


def parse(name: str) -> tuple[str, float]:
    """Our unit for the quantity that ``name`` measures, and how many of ours make one of it."""
    plain = name.strip().casefold().replace("\N{GREEK SMALL LETTER MU}", "u").removesuffix("/c")
    for ours, family in _UNITS.items():
        for known, size in family.items():
            if known.casefold() == plain:
                return ours, size
    raise UsageError(f"unknown unit {quoted(name)}; use one of {', '.join(NAMES)}")


def check(
    signature: Signature, spec: Input, rows: NDArray[Any], doubted: Collection[str], at_start: bool
) -> None:
    """Look for signs that ``rows`` are not in the ``doubted`` units.

    The signs hold for a Cherenkov counter's tracks, and for the hits of a counter or a hit filter.
    """
    identifies = signature.truth.name == "pdg"
    has_momenta = "momentum" in spec.columns or {"px", "py", "pz"} <= set(spec.columns)
    if identifies and has_momenta and "GeV" in doubted:
        _check_momenta(spec, rows, at_start)
    elif at_start and not has_momenta and (identifies or "mask" in signature.every_output):
        for unit in sorted(doubted):
            _warn_if_small(spec, rows, unit)


def _check_momenta(spec: Input, rows: NDArray[Any], at_start: bool) -> None:
    """Raise UsageError if the momenta, which should be in GeV by now, evidently are not.

    A few odd tracks at the end of a file say nothing, but at its start they may be all it has.
    """
    momenta = merit.momentum(rows, spec.columns)
    momenta = momenta[np.isfinite(momenta) & (momenta > 0)]
    if len(momenta) < (1 if at_start else _ENOUGH_TRACKS):
        return
    median, top_decile = np.quantile(momenta, [0.5, 0.9])
    if median > _HIGHEST_MEDIAN_GEV:
        raise UsageError(
            f"the median momentum reads as {median:,.0f} GeV, so the unit is wrong; "
            "pass --unit MeV if the file is in MeV, or --unit GeV if this is meant"
        )
    if top_decile < _LOWEST_TOP_DECILE_GEV and len(momenta) >= _ENOUGH_TRACKS:
        raise UsageError(
            f"the median momentum reads as {median:.2g} GeV, so the unit is wrong; "
            "pass the file's own unit with --unit, or --unit GeV if this is meant"
        )


def _warn_if_small(spec: Input, rows: NDArray[Any], unit: str) -> None:
    """Warn if all the lengths, or all the times, are as small as they would be in cm or s."""
    columns = [index for index, each in enumerate(spec.units) if each == unit]
    if unit not in _LEAST_REACH or not columns or len(rows) < _ENOUGH_HITS:
        return
    least, likely = _LEAST_REACH[unit]
    if 0 < (reach := np.max([np.abs(rows[:, column]).max() for column in columns])) < least:
        logging.getLogger(__name__).warning(
            f"warning: {spec.name} reach only {reach:.3g} {unit}; "
            f"pass --unit {likely} if the file is in {likely}, or --unit {unit} if this is meant"
        )
