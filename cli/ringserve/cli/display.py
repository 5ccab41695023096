"""``ringserve display``."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from ringserve.analysis.files import Chunk, Dataset, check_output
from ringserve.analysis.inference import answer_chunk
from ringserve.analysis.models import ModelHandle
from ringserve.analysis.overview import overview
from ringserve.analysis.report import style
from ringserve.analysis.report.display import display
from ringserve.batch import UsageError
from ringserve.cli.file_options import read_layout
from ringserve.cli.model_options import (
    add_condition_option,
    add_models_and_files,
    models_and_files,
    read_conditions,
)
from ringserve.cli.options import show_in_usage
from ringserve.runtime import load
from ringserve.runtime.registry import family


def configure(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    add_models_and_files(parser)
    show_in_usage(parser, "--output FILE")
    parser.add_argument(
        "--output", type=Path, required=True, metavar="FILE", help="a .png, .pdf or .svg file"
    )
    parser.add_argument(
        "--entry", type=int, default=0, metavar="N", help="the event, from 0 (default: 0)"
    )
    parser.add_argument("--track", type=int, metavar="N", help="the track to show close up, from 0")
    parser.add_argument(
        "--truth", action="store_true", help="read pdg or label too, and show where the model errs"
    )
    add_condition_option(parser)


def run(args: argparse.Namespace) -> None:
    style.check_image(args.output)
    (name,), files = models_and_files(args)
    pipeline = load(name)
    dataset = Dataset(files, pipeline.signature, read_layout(args), truth=args.truth)
    check_output(args.output, dataset.files)
    event = _entry(dataset, args.entry)
    outputs = answer_chunk(event, ModelHandle.in_process(pipeline), read_conditions(args))
    title = f"{pipeline.bundle.name}, entry {args.entry}"
    with style.styled():
        if family(pipeline.bundle.manifest.pipeline).display:
            figure = display(pipeline, event.arrays | event.validated(), outputs, title, args.track)
        elif args.track is None:
            figure = overview(pipeline.signature, event.arrays, outputs, title)
        else:
            raise UsageError("this model has no close-up to draw; leave out --track")
        style.save(figure, args.output)
    print("Wrote", args.output)


def _entry(dataset: Dataset, number: int) -> Chunk:
    """The event with this place in all the files together."""
    before = 0
    for file in dataset.open_files():
        if 0 <= number - before < file.events:
            return file.entry(number - before)
        before += file.events
    known = f"its entries run from 0 to {before - 1}" if before else "it holds no events"
    raise UsageError(f"{dataset.name}: {known}")
