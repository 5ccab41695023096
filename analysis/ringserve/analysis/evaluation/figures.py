"""Every number of an evaluation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from ringserve.analysis import merit
from ringserve.analysis.evaluation.classification import Classification, classify
from ringserve.analysis.evaluation.collection import Collected, Collector, joined, shared_signature
from ringserve.analysis.evaluation.criteria import Criteria
from ringserve.analysis.evaluation.filtering import Filtering, judge_filter
from ringserve.analysis.evaluation.identification import Identification, judge_identifiers
from ringserve.analysis.evaluation.sample import Sample
from ringserve.analysis.evaluation.task import Task
from ringserve.analysis.inference.workers import Failure
from ringserve.analysis.models import ModelHandle
from ringserve.batch import UsageError
from ringserve.client import Provenance


@dataclass(frozen=True)
class Result:
    """One model's figures. It has either ``identification`` or ``filtering``."""

    model: Provenance
    classification: Classification
    feature_importance: dict[str, float]
    identification: Identification | None = None
    filtering: Filtering | None = None


@dataclass(frozen=True)
class Evaluation:
    """Every number behind the tables and plots."""

    file: str
    unread: tuple[str, ...]
    """What was wrong with each file that is left out."""
    select: str | None
    weight: str | None
    conditions: dict[str, float]
    events: int
    per: str
    """What the rows are, such as ``tracks``."""
    rows: int
    judged: int
    """The rows that are labelled, selected and in range."""
    effective: float
    """The number of unweighted rows that those are worth."""
    classes: tuple[str, ...]
    criteria: Criteria
    models: dict[str, Result]

    def to_json(self) -> bytes:
        """A figure with no rows behind it is null."""
        return msgspec.json.format(msgspec.json.encode(self, enc_hook=_plain)) + b"\n"


def evaluate(
    source: str,
    results: Sequence[Collected | Failure],
    models: Mapping[str, ModelHandle],
    collector: Collector,
) -> Evaluation:
    """Judge ``models``, keyed by the names to show, on what ``collector`` found in each file."""
    criteria, layout = collector.criteria, collector.layout
    task = Task(shared_signature(list(models.values())))
    files = _with_rows(source, results, task, collector)
    sample, answers = joined(files)
    if not (total := sample.weights.sum()) > 0:
        raise UsageError(f"{source}: the weights of the judged {task.rows} sum to {total:g}")
    sample = _without_constants(sample, criteria)

    own: Sequence[dict[str, Any]]
    if task.is_filter:
        own = [{"filtering": judge_filter(sample, each, criteria)} for each in answers]
    else:
        judged = judge_identifiers(sample, answers, task.classes, criteria)
        own = [{"identification": each} for each in judged]
    return Evaluation(
        file=source,
        unread=tuple(_text(each.message) for each in results if isinstance(each, Failure)),
        select=layout.select,
        weight=layout.weight,
        conditions=dict(collector.job.options.get("conditions", {})),
        events=sum(file.events for file in files),
        per=task.rows,
        rows=sum(file.rows for file in files),
        judged=len(sample.truth),
        effective=merit.effective_count(sample.weights),
        classes=task.classes,
        criteria=criteria,
        models={
            name: Result(
                model.provenance,
                classify(outputs["probabilities"], sample),
                model.feature_importance,
                **figures,
            )
            for (name, model), outputs, figures in zip(models.items(), answers, own, strict=True)
        },
    )


def _with_rows(
    source: str, results: Sequence[Collected | Failure], task: Task, collector: Collector
) -> list[Collected]:
    """The files that were read, or an error that says why they leave nothing to judge."""
    files = [each for each in results if isinstance(each, Collected)]
    if any(len(sample.truth) for file in files for sample, _ in file.parts):
        return files
    if failures := [each.message for each in results if isinstance(each, Failure)]:
        many = f"{len(failures):,} of {len(results):,} files failed, which leaves nothing to judge"
        raise UsageError(failures[0] if len(results) == 1 else many)
    if not any(file.entries for file in files):
        raise UsageError(f"{source}: it holds no events")
    also = " and within --momentum" if collector.criteria.momentum else ""
    raise task.unlabelled(source, collector.layout, also)


def _without_constants(sample: Sample, criteria: Criteria) -> Sample:
    """A trend against one value, such as a single run, shows nothing unless it was asked for."""
    variables = {}
    for name, values in sample.variables.items():
        known = values[np.isfinite(values)]
        if len(known) and (name in criteria.against or known.min() < known.max()):
            variables[name] = values
    return replace(sample, variables=variables)


def _text(message: str) -> str:
    """A file's name need not be valid Unicode, and JSON and HTML must be."""
    return message.encode(errors="replace").decode()


def _plain(value: Any) -> Any:
    return np.asarray(value).tolist()
