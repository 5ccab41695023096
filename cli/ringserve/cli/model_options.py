"""The options of every command that runs models over a file."""

import argparse
import glob
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from ringserve.analysis.files.locations import FORMAT_BY_SUFFIX, LIST_SUFFIXES, is_address
from ringserve.analysis.files.reader import CHUNK_EVENTS
from ringserve.analysis.inference import Job
from ringserve.analysis.models import ModelHandle, ModelSource
from ringserve.batch import UsageError, quoted
from ringserve.cli.connection import add_connection_options, credentials
from ringserve.cli.file_options import add_file_options, add_files, assignment, one_each, positive
from ringserve.cli.options import show_in_usage
from ringserve.client import Client
from ringserve.runtime.bundle import MANIFEST
from ringserve.runtime.registry import shipped_models


def add_models_and_files(parser: argparse.ArgumentParser, several: bool = False) -> None:
    """Add the positional arguments, which `models_and_files` tells apart."""
    parser.add_argument(
        "model",
        nargs=1,
        metavar="MODEL",
        help="a shipped model's name or a bundle's folder; with --server, a served model's NAME "
        "or NAME:VERSION" + several * "; more models may follow",
    )
    add_files(parser, "files", "the events")
    add_file_options(parser)
    parser.set_defaults(several_models=several)
    show_in_usage(parser, "MODEL... FILE..." if several else "MODEL FILE...")


def models_and_files(args: argparse.Namespace) -> tuple[list[str], list[str]]:
    """The leading arguments that are models, and the rest."""
    further = list(takewhile(_is_model, args.files[:-1]))
    if further and not args.several_models:
        raise UsageError(f"it runs one model, and {further[0]} is not a file")
    return [*args.model, *further], args.files[len(further) :]


def _is_model(word: str) -> bool:
    if is_address(word) or (path := Path(word)).is_file():
        return False
    if not path.exists():
        # A word that could not be a file is best reported as a model that is missing.
        looks_like_files = path.suffix.lower() in (*FORMAT_BY_SUFFIX, *LIST_SUFFIXES)
        return not (looks_like_files or glob.escape(word) != word or word.startswith(("@", "~")))
    # Grid jobs leave their files in numbered folders too, so a bundle is known by its manifest.
    patterns = (MANIFEST, f"[0-9]*/{MANIFEST}", f"*/[0-9]*/{MANIFEST}")
    return word in shipped_models() or any(any(path.glob(pattern)) for pattern in patterns)


def add_condition_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--condition",
        type=assignment,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a fact about the detector, such as refractive_index=1.00138; may be repeated",
    )


def read_conditions(args: argparse.Namespace) -> dict[str, Any]:
    """What ``--condition`` adds to a request."""
    conditions = {}
    for name, text in one_each("--condition", args.condition).items():
        try:
            conditions[name] = float(text)
        except ValueError as error:
            raise UsageError(f"--condition {name} is {quoted(text)}; give a number") from error
    return {"conditions": conditions} if conditions else {}


def add_jobs_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--jobs",
        type=positive,
        default=1,
        metavar="N",
        help="files to answer at once, each in a process of its own (default: 1)",
    )


def add_job_options(parser: argparse.ArgumentParser) -> None:
    add_condition_option(parser)
    group = parser.add_argument_group("running")
    group.add_argument(
        "--device", choices=("cpu", "cuda"), default="cpu", help="in process (default: cpu)"
    )
    group.add_argument(
        "--threads",
        type=positive,
        default=1,
        metavar="N",
        help="chunks to answer at once, beside the thread that reads and writes (default: 1)",
    )
    group.add_argument(
        "--chunk-events",
        type=positive,
        default=CHUNK_EVENTS,
        metavar="N",
        help=f"the most events in a chunk, which is one request (default: {CHUNK_EVENTS})",
    )
    group.add_argument(
        "--timeout",
        type=positive,
        default=600,
        metavar="SECONDS",
        help="how long a server may take over a chunk (default: 600)",
    )
    add_connection_options(parser)


def read_job(args: argparse.Namespace, efficiency: float | None, details: bool = False) -> Job:
    options = read_conditions(args) | ({"details": True} if details else {})
    options |= {} if efficiency is None else {"efficiency": efficiency}
    return Job(args.threads, args.chunk_events, options)


def model_sources(args: argparse.Namespace) -> list[ModelSource]:
    names = models_and_files(args)[0]
    if args.server is None:
        if any(credentials(args).values()):
            raise UsageError("the TLS and token options need --server")
        return [ModelSource(name, args.device) for name in names]
    if args.device != "cpu":
        raise UsageError("a server chooses its own device; leave out --device or --server")
    connect = partial(Client, args.server, **credentials(args))
    return [ModelSource(name, connect=connect, timeout=args.timeout) for name in names]


@contextmanager
def open_models(args: argparse.Namespace) -> Iterator[Sequence[ModelHandle]]:
    with ExitStack() as stack:
        yield [stack.enter_context(source.open()) for source in model_sources(args)]
