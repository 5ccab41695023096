"""``ringserve calibrate``."""

import argparse
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from ringserve.analysis.evaluation.task import Task
from ringserve.analysis.files import Dataset
from ringserve.batch import RingserveError, UsageError
from ringserve.cli.file_options import (
    add_file_options,
    add_files,
    add_selection_options,
    read_layout,
)
from ringserve.cli.options import add_destination, add_settings, read_settings, show_in_usage
from ringserve.cli.reporting import check_report, print_table, write_output
from ringserve.export.calibration import Calibration, tables
from ringserve.export.calibration.bundle import write_calibrated
from ringserve.export.calibration.drift import Drift
from ringserve.export.calibration.sample import read_sample
from ringserve.export.writer import Destination, plain
from ringserve.runtime import Bundle, load
from ringserve.runtime.loading import locate
from ringserve.runtime.registry import family, tool


def configure(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    model, kind = _peek(argv)
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a shipped model's name or a bundle's folder; name it before --help for its options",
    )
    add_files(parser, "files", "events from the detector as it is now")
    show_in_usage(parser, f"{model.replace('%', '%%')} FILE...")
    add_destination(parser)
    parser.add_argument(
        "--report",
        type=Path,
        metavar="FILE.html",
        help="write a page with the residuals, the sensor map and the trend by run",
    )
    parser.set_defaults(offered_family=kind)
    if kind and family(kind).calibrate:
        add_settings(parser, tool(kind, "calibrate").Settings)
    add_selection_options(parser)
    add_file_options(parser)


def _peek(argv: Sequence[str]) -> tuple[str, str | None]:
    """The model and its family, which decides what other options there are."""
    for before, word in pairwise(["", *argv]):
        if not word.startswith("-") and (not before.startswith("-") or "=" in before):
            with suppress(RingserveError, OSError):
                return word, Bundle.open(locate(word)).manifest.pipeline
    return "MODEL", None


def run(args: argparse.Namespace) -> None:
    pipeline = load(args.model)
    bundle, signature, layout = pipeline.bundle, pipeline.signature, read_layout(args)
    calibrator = tool(bundle.manifest.pipeline, "calibrate")
    if args.offered_family != bundle.manifest.pipeline:
        raise UsageError("name the model first: ringserve calibrate MODEL FILE... --output DIR")
    if layout.weight and not calibrator.NEEDS_TRUTH:
        raise UsageError(f"{bundle.name} is calibrated on all its light, and takes no --weight")
    settings = read_settings(args, calibrator.Settings)
    destination = Destination(args.output, args.name or bundle.name)
    dataset = Dataset(args.files, signature, layout, truth=calibrator.NEEDS_TRUTH, runs=True)
    if args.report:
        check_report(args.report, dataset.files)

    sample = read_sample(dataset)
    if calibrator.NEEDS_TRUTH and not Task.obstacle(signature):
        Task(signature).require_labels(sample.events, dataset.name, layout)
    calibration: Calibration = calibrator.calibrate(settings, pipeline, sample.events)
    record = {"file": dataset.name, "events": sample.size, "select": layout.select}
    record |= {"weight": layout.weight, "options": plain(settings)}
    path = write_calibrated(pipeline, calibration, destination, record)

    drifts = sample.drifts(calibration.constants)
    title = f"{bundle.name} version {bundle.version}, calibrated on {dataset.name}"
    remarks = list(tables.remarks(calibration, drifts))
    print(f"{title}: {sample.size:,} events")
    if calibration.constants:
        print_table(tables.constants(calibration))
    print("", *remarks, f"Wrote {path}", sep="\n")
    if args.report:
        written = f"It was fitted to {sample.size:,} events, and written to {path}."
        _report(args.report, title, [written, *remarks], calibration, drifts)


def _report(
    path: Path, title: str, remarks: list[str], calibration: Calibration, drifts: list[Drift]
) -> None:
    from ringserve.analysis.report import page, style
    from ringserve.export.calibration.plots import plots

    with style.styled():
        leading = [tables.constants(calibration)] if calibration.constants else []
        drawn = plots(calibration, drifts)
        write_output(path, page.as_html(title, remarks, leading, drawn, ()).encode())
