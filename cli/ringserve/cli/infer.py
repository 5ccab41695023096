"""``ringserve infer``."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from time import perf_counter

from tqdm import tqdm

from ringserve.analysis.files import locations
from ringserve.analysis.files.layout import check_names
from ringserve.analysis.inference import plan
from ringserve.analysis.inference.task import Outcome, Recipe, Task
from ringserve.analysis.inference.totals import added, described, mostly_mismatched
from ringserve.analysis.inference.workers import Workers
from ringserve.analysis.models import Model
from ringserve.batch import UsageError
from ringserve.cli.file_options import add_output_options, positive, read_layout, tidy_if_terminated
from ringserve.cli.model_options import (
    add_job_options,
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
    parser.add_argument(
        "--jobs",
        type=positive,
        default=1,
        metavar="N",
        help="files to answer at once, each in a process of its own (default: 1)",
    )
    add_job_options(parser)


def run(args: argparse.Namespace) -> None:
    files, output = locations.expand(models_and_files(args)[1]), Path(args.output)
    job = replace(read_job(args, args.efficiency, args.details), progress=len(files) == 1)
    recipe = Recipe(read_layout(args), job, args.keep, args.rntuple, args.overwrite)
    to_folder = args.output.endswith(os.sep) or output.is_dir() or not output.suffix
    tasks = _tasks(args, files, to_folder, recipe)
    (source,) = model_sources(args)
    others = 0 if args.entries else min(args.jobs, len(tasks)) - 1
    with tidy_if_terminated(), Workers(source, others) as workers, source.open() as model:
        check_names(model.signature, recipe.layout)
        job.check(model.signature)
        start = perf_counter()
        with tqdm(total=len(tasks), unit="file", disable=job.progress or None, leave=False) as bar:

            def report(outcome: Outcome) -> None:
                bar.update()
                if outcome.failure and len(tasks) > 1:
                    bar.write(f"ringserve infer: {outcome.failure}", file=sys.stderr)

            if args.entries:
                outcomes = _until_entries(tasks, args.entries, model, report)
            else:
                outcomes = workers.run(tasks, model, source.held_at(model), report)
        if tasks[0].role == "part" and not any(outcome.failure for outcome in outcomes):
            plan.join_parts(output, outcomes, model, recipe)
        elif not to_folder or len(tasks) == 1:
            _check_failures(tasks, outcomes, f"{output} is not written")
    _print_summary(output, outcomes, model, perf_counter() - start)
    _check_failures(tasks, outcomes, "they have no new output")
    _check_light(output, outcomes, to_folder)


def _tasks(
    args: argparse.Namespace, files: list[str], to_folder: bool, recipe: Recipe
) -> list[Task]:
    if to_folder:
        suffix = f".{args.format}" if args.format else ".root" if args.rntuple else None
        return plan.into_a_folder(files, Path(args.output), suffix, recipe)
    if args.format:
        raise UsageError("--format is for a folder of outputs; a file's suffix gives its format")
    return plan.into_one_file(files, Path(args.output), recipe)


def _until_entries(
    tasks: list[Task], entries: int, model: Model, report: Callable[[Outcome], None]
) -> list[Outcome]:
    """One file at a time, since each may have only what the earlier ones left."""
    outcomes = []
    for task in tasks:
        recipe = replace(task.recipe, layout=replace(task.recipe.layout, entries=entries))
        outcomes.append(outcome := replace(task, recipe=recipe).run(model))
        report(outcome)
        if (entries := entries - int(outcome.totals.get("events", 0))) <= 0:
            break
    return outcomes


def _print_summary(output: Path, outcomes: list[Outcome], model: Model, seconds: float) -> None:
    done = [outcome for outcome in outcomes if not outcome.failure]
    totals = added(outcome.totals for outcome in done)
    rate = sum(outcome.totals["events"] for outcome in done if not outcome.skipped) / seconds
    origin = f" from {len(done):,} files" if len(outcomes) > 1 else ""
    print(f"Wrote {totals.get('events', 0):,} events{origin} to {output} at {rate:,.0f} a second")
    if skipped := sum(outcome.skipped for outcome in done):
        print(f"Skipped {skipped:,} of the files, which were already done")
    for line in described(totals, model.signature):
        print(line)


def _check_failures(tasks: list[Task], outcomes: list[Outcome], consequence: str) -> None:
    if not (failures := [outcome.failure for outcome in outcomes if outcome.failure]):
        return
    if len(tasks) == 1:
        raise UsageError(failures[0])
    message = f"{len(failures):,} of {len(outcomes):,} files failed, so {consequence}"
    if len(failures) < len(outcomes):
        message += (
            f". The other files' answers are kept in {tasks[0].target}" * (tasks[0].role == "part")
            + "; mend those files or leave them out, and a rerun will skip what is done"
        )
    raise UsageError(message)


def _check_light(output: Path, outcomes: list[Outcome], to_folder: bool) -> None:
    if not to_folder:
        outcomes = [Outcome(added(outcome.totals for outcome in outcomes), output)]
    if doubtful := [str(each.written) for each in outcomes if mostly_mismatched(each.totals)]:
        raise UsageError(
            f"most tracks in {', '.join(doubtful)} have status 4: the light does not match the "
            "tracks; check --branch and --unit, and that the model is for this detector"
        )
