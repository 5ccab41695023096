"""The options of every command that reads or writes events."""

import argparse
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ringserve.analysis.files import Layout, read_events, units
from ringserve.analysis.files.locations import Locations
from ringserve.batch import Arrays, Signature, UsageError


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return number


def assignment(text: str) -> tuple[str, str]:
    name, _, value = (part.strip() for part in text.partition("="))
    if not (name and value):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name, value


def add_files(parser: argparse.ArgumentParser, name: str, help: str) -> None:
    """Add an option or a positional argument that takes one input or more."""
    kinds = "ROOT, Parquet or .npz files, globs, folders, .txt lists, or addresses"
    parser.add_argument(name, nargs="+", metavar="FILE", help=f"{help}; {kinds}")


def add_file_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that say how a file differs from ours, unless they are there already."""
    if parser.get_default("branch") is not None:
        return
    group = parser.add_argument_group("reading a ROOT, Parquet or .npz file")
    group.add_argument("--tree", metavar="NAME", help="the TTree or RNTuple, if there are several")
    group.add_argument(
        "--branch",
        type=assignment,
        action="append",
        default=[],
        metavar="OURS=YOURS",
        help="your name for a column (tracks_momentum=P, pdg=TRUEID) or for all of an input's "
        "(hits=HitX,HitY), for the counter of padded arrays (hit_counts=nHits), or for the event "
        "column of a table with one row a hit (event=EVT); may be repeated",
    )
    group.add_argument(
        "--unit",
        action="append",
        default=[],
        metavar="[OURS=]UNIT",
        help="a unit of your file other than mm, ns and GeV, for all columns of its kind (MeV) or "
        f"for some (cluster=cm); may be repeated; one of {', '.join(units.NAMES)}",
    )
    group.add_argument("--entries", type=positive, metavar="N", help="read only the first N events")


def add_selection_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("selecting and weighting")
    group.add_argument(
        "--select",
        action="append",
        default=[],
        metavar="EXPRESSION",
        help="use only the events or tracks that pass, as in 'nPV == 1 && abs(TRUEID) == 321', "
        "with values in the file's own units; if repeated, all must hold",
    )
    group.add_argument(
        "--weight", metavar="BRANCH", help="a weight for each event or track, which may be negative"
    )


def add_output_options(parser: argparse.ArgumentParser, or_folder: bool = False) -> None:
    parser.add_argument(
        "--output",
        type=str if or_folder else Path,
        required=True,
        metavar="FILE",
        help="a .root, .parquet or .npz file"
        + or_folder * "; or a folder, to get one for each input",
    )
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace a file even if ringserve did not write it, or it has changed since",
    )
    parser.add_argument(
        "--rntuple", action="store_true", help="write a ROOT file as an RNTuple, not a TTree"
    )


@contextmanager
def tidy_if_terminated() -> Iterator[None]:
    """Take a batch system's SIGTERM as Ctrl-C, so that the unfinished output is removed."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def one_each(option: str, assignments: list[tuple[str, str]]) -> dict[str, str]:
    """The values of a repeated ``NAME=VALUE`` option, which must agree."""
    values: dict[str, str] = {}
    for name, value in assignments:
        if values.setdefault(name, value) != value:
            raise UsageError(f"{option} gives {name} both {values[name]} and {value}")
    return values


def read_layout(args: argparse.Namespace) -> Layout:
    branches = one_each("--branch", args.branch)
    stated = [unit for text in args.unit for unit in text.split(",")]
    cuts = getattr(args, "select", [])
    select = " and ".join(f"({cut})" for cut in cuts) if len(cuts) > 1 else next(iter(cuts), None)
    weight = getattr(args, "weight", None)
    return Layout(args.tree, branches, tuple(stated), args.entries, select, weight)


def read_file(
    files: Locations, signature: Signature, args: argparse.Namespace, *, truth: bool = False
) -> Arrays:
    """All the events of ``files``, read as the options of `add_file_options` say."""
    return read_events(files, signature, read_layout(args), truth=truth)
