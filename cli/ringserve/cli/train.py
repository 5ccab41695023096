"""``ringserve train``."""

import argparse
from collections.abc import Sequence
from types import ModuleType

from ringserve.analysis.evaluation.task import Task
from ringserve.analysis.files import Dataset, Layout
from ringserve.batch import Arrays, UsageError
from ringserve.cli.file_options import (
    add_file_options,
    add_files,
    add_selection_options,
    read_file,
    read_layout,
)
from ringserve.cli.options import add_model_command, read_settings
from ringserve.export.writer import Destination
from ringserve.runtime.registry import pipeline_class, tool


def configure(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    add_files(parser, "--data", "labelled events to learn from (default: simulate)")
    add_model_command(parser, argv, "train")
    add_selection_options(parser)
    add_file_options(parser)


def run(args: argparse.Namespace) -> None:
    trainer = tool(args.model, "train")
    settings = read_settings(args, trainer.Settings)
    destination = Destination(args.output, args.name or args.model)
    print("Wrote", trainer.train(settings, _data(args, trainer, settings), destination))


def _data(args: argparse.Namespace, trainer: ModuleType, settings: object) -> Arrays | None:
    layout = read_layout(args)
    if not args.data:
        if layout != Layout():
            raise UsageError(
                "--tree, --branch, --unit, --entries, --select and --weight describe --data files"
            )
        return None
    if layout.weight and not getattr(trainer, "TAKES_WEIGHTS", False):
        raise UsageError(f"the training of {args.model} cannot use weights; leave out --weight")
    if hasattr(trainer, "signature"):
        signature = trainer.signature(settings)
    else:
        signature = pipeline_class(args.model).signature
    data = read_file(args.data, signature, args, truth=bool(signature.truth.name))
    if not Task.obstacle(signature):
        Task(signature).require_labels(data, Dataset(args.data, signature).name, layout)
    return data
