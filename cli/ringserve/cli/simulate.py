"""``ringserve simulate``."""

import argparse
from collections.abc import Iterator, Sequence

import numpy as np
from tqdm import tqdm

from ringserve.analysis.files import columns_of, write_columns
from ringserve.analysis.files.columns import Block, Column
from ringserve.analysis.files.writer import check_replaceable
from ringserve.batch import UsageError
from ringserve.cli.file_options import add_output_options, positive, tidy_if_terminated
from ringserve.cli.options import add_settings, add_subject, read_settings, show_in_usage
from ringserve.runtime.registry import families, pipeline_class, tool

_EVENTS_AT_ONCE = 500


def configure(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    simulated = _family_of_each_detector()
    detector = add_subject(parser, argv, "detector", list(simulated))
    parser.add_argument(
        "--events", type=positive, default=1000, metavar="N", help="how many (default: 1000)"
    )
    parser.add_argument(
        "--seed", type=int, default=0, metavar="S", help="fixes the events (default: 0)"
    )
    add_output_options(parser)
    show_in_usage(parser, "--output FILE")
    if detector:
        add_settings(parser, tool(simulated[detector], "simulate").Settings)


def run(args: argparse.Namespace) -> None:
    if args.seed < 0:
        raise UsageError("--seed must not be negative")
    if not args.overwrite:
        check_replaceable(args.output)
    facts = {"simulation": args.detector, "seed": args.seed}
    with tidy_if_terminated():
        write_columns(args.output, _blocks(args), rntuple=args.rntuple, facts=lambda: facts)
    print(f"Wrote {args.events:,} {args.detector} events to {args.output}")


def _family_of_each_detector() -> dict[str, str]:
    simulating = families(lambda family: family.simulate)
    return {family.detector or name: name for name, family in simulating.items()}


def _blocks(args: argparse.Namespace) -> Iterator[Block]:
    family = _family_of_each_detector()[args.detector]
    simulation, signature = tool(family, "simulate"), pipeline_class(family).signature
    settings = read_settings(args, simulation.Settings)
    with tqdm(total=args.events, unit="event", disable=None, leave=False) as bar:
        for first in range(0, args.events, _EVENTS_AT_ONCE):
            numbers = np.arange(first, min(first + _EVENTS_AT_ONCE, args.events))
            events = simulation.simulate(len(numbers), _seed(args.seed, first), settings)
            yield {"event": Column(numbers)} | columns_of(signature, events)
            bar.update(len(numbers))


def _seed(seed: int, first: int) -> int:
    """Later events are seeded by a hash, so that files with neighbouring seeds share none."""
    return int(np.random.default_rng([seed, first]).integers(1 << 62)) if first else seed
