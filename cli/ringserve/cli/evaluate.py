"""``ringserve evaluate``."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ringserve.analysis.evaluation.collection import Collected, Collector, shared_signature
from ringserve.analysis.evaluation.criteria import Criteria
from ringserve.analysis.evaluation.figures import Evaluation, evaluate
from ringserve.analysis.evaluation.task import Task
from ringserve.analysis.files import Dataset, locations
from ringserve.analysis.inference.workers import Failure, Workers
from ringserve.analysis.models import ModelHandle
from ringserve.analysis.report import tables
from ringserve.batch import UsageError
from ringserve.cli.file_options import (
    add_selection_options,
    read_layout,
    tidy_if_terminated,
)
from ringserve.cli.model_options import (
    add_job_options,
    add_jobs_option,
    add_models_and_files,
    model_sources,
    models_and_files,
    open_models,
    read_job,
)
from ringserve.cli.options import add_settings, read_settings
from ringserve.cli.reporting import (
    check_plotting,
    check_report,
    check_suffix,
    print_table,
    write_output,
)

_STDOUT = Path("-")


def configure(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    add_models_and_files(parser, several=True)
    parser.add_argument("--report", type=Path, metavar="FILE.html", help="write a page with plots")
    parser.add_argument("--plots", type=Path, metavar="DIR", help="write each plot as a PDF")
    parser.add_argument(
        "--json",
        type=Path,
        nargs="?",
        const=_STDOUT,
        metavar="FILE.json",
        help="write every number; without a file, print them in place of the tables",
    )
    add_settings(parser, Criteria)
    add_jobs_option(parser)
    add_selection_options(parser)
    add_job_options(parser)


def run(args: argparse.Namespace) -> None:
    criteria, layout = read_settings(args, Criteria), read_layout(args)
    names, given = models_and_files(args)
    files = locations.expand(given)
    _check_outputs(args, files)
    others = 0 if layout.entries else min(args.jobs, len(files)) - 1
    workers = Workers(model_sources(args), others)
    with tidy_if_terminated(), workers, open_models(args) as models:
        named, task = _named(names, models), Task(shared_signature(models))
        criteria.check(task)
        source = Dataset(files, task.signature, layout, truth=True).name
        takes_efficiency = any(option.name == "efficiency" for option in task.signature.options)
        job = read_job(args, criteria.efficiency if takes_efficiency else None)
        for model in models:
            job.check(model.signature)
        measured = bool(args.report or args.plots or args.json)
        collector = Collector(
            "", layout, criteria, replace(job, progress=len(files) == 1), measured
        )
        if layout.entries:
            results = _until_entries(collector, files, layout.entries, models)
        else:
            results = workers.run([replace(collector, location=file) for file in files], models)
    evaluation = evaluate(source, results, named, collector)
    _show(evaluation, args.json)
    if args.report or args.plots:
        _draw(evaluation, named, args.report, args.plots)
    if evaluation.unread:
        raise UsageError(
            f"{len(evaluation.unread):,} of {len(files):,} files failed, and the figures lack them"
        )


def _check_outputs(args: argparse.Namespace, files: Sequence[str]) -> None:
    if args.report:
        check_report(args.report, files)
    if args.json and args.json != _STDOUT:
        check_suffix(args.json, files, ".json")
    if args.plots:
        check_plotting()
        if args.plots.exists() and not args.plots.is_dir():
            raise UsageError(f"{args.plots} is not a folder")


def _until_entries(
    collector: Collector, files: Sequence[str], entries: int, models: Sequence[ModelHandle]
) -> list[Collected | Failure]:
    """One file at a time, since each may have only what the earlier ones left."""
    results: list[Collected | Failure] = []
    for file in files:
        layout = replace(collector.layout, entries=entries)
        results.append(result := replace(collector, location=file, layout=layout).run(models))
        if (entries := entries - result.entries) <= 0:
            break
    return results


def _named(arguments: Sequence[str], models: Sequence[ModelHandle]) -> dict[str, ModelHandle]:
    """Each model under its own name, or as it was typed where two have the same."""
    names = [model.provenance.name for model in models]
    named = {
        name if names.count(name) == 1 else typed: model
        for typed, name, model in zip(arguments, names, models, strict=True)
    }
    if len(named) < len(models):
        raise UsageError("one model is named twice")
    return named


def _show(evaluation: Evaluation, json: Path | None) -> None:
    if json == _STDOUT:
        print(evaluation.to_json().decode(), end="")
        for remark in tables.remarks(evaluation):
            print(remark, file=sys.stderr)
        return
    print(f"{evaluation.file}: {tables.summary(evaluation)}", *tables.remarks(evaluation), sep="\n")
    for table in (*tables.leading(evaluation), *tables.further(evaluation)):
        print_table(table)
    if json:
        write_output(json, evaluation.to_json())


def _draw(
    evaluation: Evaluation,
    models: Mapping[str, ModelHandle],
    report: Path | None,
    folder: Path | None,
) -> None:
    from ringserve.analysis.report import page, plots, style

    with style.styled():
        drawn = list(plots.plots(evaluation, models))
        if report:
            title = f"{', '.join(evaluation.models)} on {evaluation.file}"
            remarks = [tables.summary(evaluation), *tables.remarks(evaluation)]
            leading, further = tables.leading(evaluation), tables.further(evaluation)
            further.append(tables.bundles(evaluation))
            write_output(report, page.as_html(title, remarks, leading, drawn, further).encode())
        if folder:
            for plot in drawn:
                style.save(plot.figure, folder / f"{plot.name}.pdf")
            print(f"Wrote {len(drawn)} plots to {folder}", file=sys.stderr)
