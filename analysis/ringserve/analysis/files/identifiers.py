"""The branches that say which event or track a row is, and are copied beside the answers."""

import fnmatch
import re
from collections.abc import Iterable

import numpy as np

from ringserve.analysis.files.columns import Table
from ringserve.analysis.files.layout import check_readable, listing
from ringserve.batch import UsageError, quoted

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_NUMBER = r"(number|num|no|nr|nb|id|idx|index|key)"
_EVENT = re.compile(rf"(i|f|m|mc)?(event|evt|ev|entry){_NUMBER}?")
_RUN = re.compile(rf"(i|f|m|mc)?run{_NUMBER}?")
_PERIOD = re.compile(rf"(i|f|m)?(subrun|spill|lumi(nosity)?(block|section)|lumi){_NUMBER}?")
_OF_THE_EVENT = re.compile(rf"(run|event|evt|lumi(nosity)?)(block|section)?{_NUMBER}?")


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _is_called(pattern: re.Pattern[str], name: str) -> bool:
    """Matches ``event_number``, ``EVENTNUMBER`` and ``EventHeader.eventNumber`` alike."""
    return bool(pattern.fullmatch("".join(_words(re.split(r"[./]", name)[-1]))))


def numbers_events(name: str) -> bool:
    return _is_called(_EVENT, name)


def numbers_runs(name: str) -> bool:
    return _is_called(_RUN, name)


def names_event(name: str) -> bool:
    """Whether it is one of the numbers that together tell events apart."""
    return numbers_events(name) or numbers_runs(name) or _is_called(_PERIOD, name)


def names_row(name: str, rows: str) -> bool:
    """Whether it is an id of the input called ``rows``, as ``track_id`` and ``TrackKey`` are."""
    stem = "track|trk" if rows == "tracks" else re.escape("".join(_words(rows)).removesuffix("s"))
    ends = ["".join(_words(name)[start:]) for start in range(len(_words(name)))]
    return any(re.fullmatch(rf"({stem})s?u?{_NUMBER}", end) for end in ends)


def candidates(table: Table, rows: str) -> list[str]:
    """The branches that are identifiers by their name and type."""
    # uproot, and so ringserve, name a counter after its list.
    lists = [name for name, field in table.fields.items() if field.depth]
    counters = {prefix + name for name in lists for prefix in ("n", "n_")}
    return [
        name
        for name, (dtype, depth, _) in table.fields.items()
        if (depth == 0 and dtype.kind in "iu" and name not in counters)
        or (depth == 0 and any(map(_OF_THE_EVENT.fullmatch, _words(name))) and dtype.kind == "f")
        or (depth < 2 and (names_event(name) or names_row(name, rows)))
    ]


def unusable(table: Table, rows: str) -> dict[str, str]:
    """The branches that are identifiers by their name and cannot be used, each with the reason."""
    return {n: why for n, why in table.unreadable.items() if names_event(n) or names_row(n, rows)}


def matching(table: Table, patterns: Iterable[str]) -> list[str]:
    """The branches that ``--keep`` asks for."""
    kept: list[str] = []
    for pattern in patterns:
        matches = [pattern] if pattern in table.fields else fnmatch.filter(table.fields, pattern)
        if not matches:
            check_readable([pattern, *fnmatch.filter(table.unreadable, pattern)], table)
            raise UsageError(
                f"--keep {quoted(pattern)} matches no numeric branch; {listing(pattern, table)}"
            )
        kept += matches
    return kept


def survey(
    table: Table, found: list[str], asked: list[str], anchor: str
) -> tuple[dict[str, bool], list[str]]:
    """The branches to copy, each with whether it has nulls, which an output must know at its start.

    Of those that were only ``found``, any that cannot be read are returned apart. A list that goes
    with neither the events nor the rows of ``anchor``, such as each hit's track, is left out.
    """
    try:
        return _survey(table, found, asked, anchor), []
    except MemoryError:
        raise
    except Exception:
        usable, broken = _survey(table, [], asked, anchor), []
    for name in found:
        try:
            usable |= _survey(table, [name], [], anchor)
        except Exception:
            broken.append(name)
    return usable, broken


def _survey(table: Table, found: list[str], asked: list[str], anchor: str) -> dict[str, bool]:
    has_nulls = dict.fromkeys([*found, *asked], False)
    lists = [name for name in found if table.fields[name].depth and name not in asked]
    names = {*has_nulls, *([anchor] if lists else [])}
    unrelated = set()
    for block in table.blocks(names) if names else ():
        for name in has_nulls:
            has_nulls[name] |= np.ma.is_masked(block[name].values)
        for name in lists:
            lengths = block[name].lengths
            fits = lengths <= 1 if names_event(name) else lengths == block[anchor].lengths
            if not fits.all():
                unrelated.add(name)
    return {name: nulls for name, nulls in has_nulls.items() if name not in unrelated}
