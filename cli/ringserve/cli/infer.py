"""``ringserve infer``."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from time import perf_counter

from ringserve.analysis.files import locations
from ringserve.analysis.files.grouping import check_not_cut
from ringserve.analysis.files.layout import check_names
from ringserve.analysis.inference import plan
from ringserve.analysis.inference.task import Outcome, Recipe, Task
from ringserve.analysis.inference.totals import added, described, mostly_mismatched
from ringserve.analysis.inference.workers import Failure, Workers, attempt
from ringserve.analysis.models import ModelHandle
from ringserve.batch import UsageError
from ringserve.cli.file_options import add_output_options, read_layout, tidy_if_terminated
from ringserve.cli.model_options import (
    add_job_options,
    add_jobs_option,
    add_models_and_files,
    model_sources,
    models_and_files,
    read_job,
)
from ringserve.cli.options import show_in_usage


def configure(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    add_models_and_files(parser)
    add_output_options(parser, or_folder=True)
    show_in_usage(parser, "--output FILE")
    parser.add_argument(
        "--format",
        choices=("root", "parquet", "npz"),
        help="of the outputs in a folder (default: each input's own)",
    )
    parser.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="PATTERN",
        help="copy these branches to the output as well as the identifiers; may be repeated",
    )
    parser.add_argument(
        "--details",
        action="store_true",
        help="add the model's further outputs, such as each track's photons seen and expected",
    )
    parser.add_argument(
        "--efficiency",
        type=float,
        metavar="X",
        help="the share of signal hits that a filter's mask should keep (default: 0.98)",
    )
    add_jobs_option(parser)
    add_job_options(parser)


def run(args: argparse.Namespace) -> None:
    files, output = locations.expand(models_and_files(args)[1]), Path(args.output)
    job = replace(read_job(args, args.efficiency, args.details), progress=len(files) == 1)
    recipe = Recipe(read_layout(args), job, args.keep, args.rntuple, args.overwrite)
    to_folder = args.output.endswith(os.sep) or output.is_dir() or not output.suffix
    tasks = _tasks(args, files, to_folder, recipe)
    (source,) = model_sources(args)
    others = 0 if args.entries else min(args.jobs, len(tasks)) - 1
    with tidy_if_terminated(), Workers([source], others) as workers, source.open() as model:
        check_names(model.signature, recipe.layout)
        job.check(model.signature)
        start = perf_counter()
        if args.entries:
            results = _until_entries(tasks, args.entries, model)
        else:
            results = workers.run(tasks, [model])
        done = [result for result in results if isinstance(result, Outcome)]
        check_not_cut(
            (locations.shown(task.location), result.ends)
            for task, result in zip(tasks, results, strict=False)
            if isinstance(result, Outcome)
        )
        if len(done) == len(results) and tasks[0].role == "part":
            plan.join_parts(output, done, model, recipe)
    if done and (to_folder or len(done) == len(results)):
        _print_summary(output, done, model, perf_counter() - start)
    if failures := [result for result in results if isinstance(result, Failure)]:
        raise UsageError(_what_failed(tasks, failures, output))
    _check_light(done if to_folder else [Outcome(added(each.totals for each in done), output)])


def _tasks(
    args: argparse.Namespace, files: list[str], to_folder: bool, recipe: Recipe
) -> list[Task]:
    if to_folder:
        suffix = f".{args.format}" if args.format else ".root" if args.rntuple else None
        return plan.into_a_folder(files, Path(args.output), suffix, recipe)
    if args.format:
        raise UsageError("--format is for a folder of outputs; a file's suffix gives its format")
    return plan.into_one_file(files, Path(args.output), recipe)


def _until_entries(tasks: list[Task], entries: int, model: ModelHandle) -> list[Outcome | Failure]:
    """One file at a time, since each may have only what the earlier ones left."""
    results: list[Outcome | Failure] = []
    for task in tasks:
        recipe = replace(task.recipe, layout=replace(task.recipe.layout, entries=entries))
        results.append(result := attempt(replace(task, recipe=recipe), [model]))
        if isinstance(result, Failure):
            raise UsageError(result.message)
        if (entries := entries - int(result.totals["events"])) <= 0:
            break
    return results


def _print_summary(output: Path, done: list[Outcome], model: ModelHandle, seconds: float) -> None:
    totals = added(outcome.totals for outcome in done)
    rate = sum(outcome.totals["events"] for outcome in done if not outcome.skipped) / seconds
    origin = f" from {len(done):,} files" if len(done) > 1 else ""
    print(f"Wrote {totals['events']:,} events{origin} to {output} at {rate:,.0f} a second")
    if skipped := sum(outcome.skipped for outcome in done):
        print(f"Skipped {skipped:,} of the files, which were already done")
    for line in described(totals, model.signature):
        print(line)


def _what_failed(tasks: list[Task], failures: list[Failure], output: Path) -> str:
    if len(tasks) == 1:
        return failures[0].message
    message = f"{len(failures):,} of {len(tasks):,} files failed"
    if len(failures) == len(tasks):
        return message
    if tasks[0].role == "part":
        message += f", so {output} is not written; the others' answers wait in {tasks[0].target}"
    return f"{message}. Mend those files or leave them out, and a rerun will skip what is done"


def _check_light(outputs: list[Outcome]) -> None:
    if doubtful := [str(each.written) for each in outputs if mostly_mismatched(each.totals)]:
        raise UsageError(
            f"most tracks in {', '.join(doubtful)} have status 4: the light does not match the "
            "tracks; check --branch and --unit, and that the model is for this detector"
        )
