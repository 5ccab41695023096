"""Run the models over one file, and keep only what the figures need of its labelled rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ringserve.analysis import merit
from ringserve.analysis.evaluation.criteria import Criteria
from ringserve.analysis.evaluation.sample import Sample
from ringserve.analysis.evaluation.task import Task
from ringserve.analysis.evaluation.trends import OCCUPANCY, RUN
from ringserve.analysis.files import Chunk, EventFile, Layout
from ringserve.analysis.files.chunk import WEIGHT
from ringserve.analysis.inference.answering import Job, answer_chunk, each_chunk
from ringserve.analysis.models import ModelHandle
from ringserve.batch import Arrays, Signature, UsageError, concatenate


@dataclass(frozen=True)
class Collected:
    """The rows to judge, with each model's answers, out of ``rows`` in ``events`` selected ones."""

    entries: int
    """The events that were read, before any selection."""
    events: int
    rows: int
    parts: list[tuple[Sample, list[Arrays]]]


def joined(files: Sequence[Collected]) -> tuple[Sample, list[Arrays]]:
    samples, answers = zip(*(part for file in files for part in file.parts), strict=True)
    return Sample.join(samples), [concatenate(each) for each in zip(*answers, strict=True)]


def shared_signature(models: Sequence[ModelHandle]) -> Signature:
    """The signature to read with: that of the model whose columns include all the others'."""
    widest = max(models, key=lambda model: sum(len(s.columns) for s in model.signature.inputs))
    own, columns = widest.signature, {s.name: set(s.columns) for s in widest.signature.inputs}
    for model in models:
        other = model.signature
        names = f"{widest.provenance.name} and {model.provenance.name}"
        kinds = [(s.arrays, s.truth, s.classes, Task(s).is_filter) for s in (own, other)]
        if kinds[0] != kinds[1]:
            raise UsageError(f"{names} are for different detectors")
        if not all(set(spec.columns) <= columns[spec.name] for spec in other.inputs):
            raise UsageError(f"{names} are for different detectors, or each has columns of its own")
    return own


@dataclass(frozen=True)
class Collector:
    """A `FileTask`. With ``measured``, models are also asked for their angles or radii."""

    location: str
    layout: Layout
    criteria: Criteria
    job: Job
    measured: bool

    def run(self, models: Sequence[ModelHandle]) -> Collected:
        task = Task(shared_signature(models))
        extra = [name for name in self.criteria.against if name not in (OCCUPANCY, RUN)]
        file = EventFile(
            self.location, task.signature, self.layout, truth=True, extra=extra, runs=True
        )
        events, rows, parts = 0, 0, []
        for chunk, answers in each_chunk(
            file, self.job, lambda chunk: [self._answer(chunk, model) for model in models]
        ):
            sample = self._sample(task, chunk)
            chosen = sample.truth != merit.UNLABELLED
            if sample.momenta is not None and (span := self.criteria.momentum):
                chosen &= (sample.momenta >= span[0]) & (sample.momenta <= span[1])
            kept = [{name: values[chosen] for name, values in each.items()} for each in answers]
            parts.append((sample[chosen], kept))
            events, rows = events + chunk.events, rows + len(chosen)
        return Collected(file.events, events, rows, parts)

    def _answer(self, chunk: Chunk, model: ModelHandle) -> Arrays:
        task, options = Task(model.signature), dict(self.job.options)
        if self.measured and task.measured in [detail.name for detail in model.signature.details]:
            options["details"] = True
        return task.answers(answer_chunk(_narrowed(chunk, model.signature), model, options))

    def _sample(self, task: Task, chunk: Chunk) -> Sample:
        events = chunk.arrays
        try:
            truth = task.truth(events)
        except UsageError as error:
            raise UsageError(f"{chunk.path}: {error}") from error
        variables = {OCCUPANCY: task.occupancy(events)} | chunk.extra
        if chunk.runs is not None:
            variables[RUN] = task.for_each_row(events, chunk.runs)
        elif RUN in self.criteria.against:
            raise UsageError(f"{chunk.path}: it has no run number; name one with --branch run=NAME")
        quantities = {name: values.astype(np.float64) for name, values in variables.items()}
        weights = merit.weights_or_ones(events.get(WEIGHT), len(truth))
        numbers = task.for_each_row(events, np.arange(chunk.events))
        return Sample(truth, weights, numbers, task.momenta(events), quantities)


def _narrowed(chunk: Chunk, signature: Signature) -> Chunk:
    """``chunk`` without the further columns that another model needed."""
    arrays = dict(chunk.arrays)
    for read, own in zip(chunk.signature.inputs, signature.inputs, strict=True):
        if read.columns != own.columns:
            arrays[own.name] = arrays[own.name][:, [read.columns.index(c) for c in own.columns]]
    return replace(chunk, signature=signature, arrays=arrays)
