"""``ringserve train``."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from ringserve.analysis import merit
from ringserve.analysis.files import Layout
from ringserve.batch import Arrays, UsageError
from ringserve.cli.file_options import add_file_options, read_file, read_layout
from ringserve.cli.options import add_model_command, read_settings
from ringserve.export.writer import Destination
from ringserve.runtime.registry import pipeline_class, tool


def configure(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        metavar="FILE",
        help="labelled events to learn from (default: simulate)",
    )
    add_model_command(parser, argv, "train")
    add_file_options(parser)


def run(args: argparse.Namespace) -> None:
    trainer = tool(args.model, "train")
    settings = read_settings(args, trainer.Settings)
    destination = Destination(args.output, args.name or args.model)
    print("Wrote", trainer.train(settings, _data(args), destination))


def _data(args: argparse.Namespace) -> Arrays | None:
    if args.data is None:
        if read_layout(args) != Layout():
            raise UsageError("--tree, --branch, --unit and --entries describe a --data file")
        return None
    signature = pipeline_class(args.model).signature
    data = read_file(args.data, signature, args, truth=True)
    if not (merit.true_classes(data, signature.classes) >= 0).any():
        raise UsageError(f"{args.data}: none of its {signature.truth.per} is labelled")
    return data
