"""How `evaluate` and `calibrate` print their tables and write their reports."""

import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from ringserve.analysis.files import check_output, whole
from ringserve.analysis.report.tables import TextTable
from ringserve.batch import UsageError
from ringserve.bench.table import table


def print_table(shown: TextTable) -> None:
    print(f"\n{shown.title}\n{table([shown.header, *shown.rows], range(shown.labels))}")
    if shown.note:
        print(shown.note)


def check_suffix(path: Path, inputs: Sequence[str], *suffixes: str) -> None:
    """What would stop the results from being written must show before the files are read."""
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"{path} must end in {suffixes[0]}")
    check_output(path, inputs)


def check_report(path: Path, inputs: Sequence[str]) -> None:
    check_suffix(path, inputs, ".html", ".htm")
    check_plotting()


def check_plotting() -> None:
    """Raise now, and not after the work, if the plotting libraries are not installed."""
    import_module("ringserve.analysis.report.style")


def write_output(path: Path, contents: bytes) -> None:
    with whole(path) as partial:
        partial.write_bytes(contents)
    print("Wrote", path, file=sys.stderr)
