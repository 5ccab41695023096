"""The columns of ``ringserve infer``'s output: a file's identifiers, and the model's answers."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from ringserve.analysis.files import Chunk, EventFile, check_output, columns_of, write_columns
from ringserve.analysis.files.columns import Block, free_name
from ringserve.analysis.inference.answering import Job, answer_chunk, each_chunk
from ringserve.analysis.inference.totals import Totals, totals_of
from ringserve.analysis.models import ModelHandle
from ringserve.batch import Arrays, dll
from ringserve.runtime.pipeline import Trace
from ringserve.runtime.summary import AnswerSummary


class Answers:
    """One file's output, as blocks to write. Its `totals` are complete after the last of them."""

    def __init__(self, file: EventFile, model: ModelHandle, job: Job) -> None:
        self._file, self._model, self._job = file, model, job
        self._summary = AnswerSummary(model.signature)

    def __iter__(self) -> Iterator[Block]:
        def answer(chunk: Chunk) -> tuple[Arrays, list[Trace]]:
            traces: list[Trace] = []
            return answer_chunk(chunk, self._model, self._job.options, traces), traces

        for chunk, (outputs, traces) in each_chunk(self._file, self._job, answer):
            self._summary.add(outputs, traces)
            yield _columns(chunk, outputs)
        if not self._file.events:
            wanted = self._model.signature.answers(bool(self._job.options.get("details")))
            nothing = {out.name: np.empty(out.shape(0), out.dtype) for out in wanted}
            yield _columns(self._file.no_events(), nothing)

    def totals(self) -> Totals:
        return totals_of(self._summary, self._file.events, self._model.pipeline is not None)


def provenance(model: ModelHandle, job: Job) -> dict[str, Any]:
    """What the stamp of every output says."""
    return {"model": asdict(model.provenance), "options": dict(job.options)}


def infer_file(
    file: EventFile,
    model: ModelHandle,
    output: Path,
    job: Job,
    *,
    rntuple: bool = False,
    **facts: Any,
) -> Totals:
    """Write the answers beside the file's identifiers, with ``facts`` in the stamp."""
    check_output(output, [file.name])
    job.check(model.signature)
    answers = Answers(file, model, job)

    def stamp() -> dict[str, Any]:
        return provenance(model, job) | facts | {"totals": answers.totals()}

    write_columns(output, answers, rntuple=rntuple, facts=stamp)
    return answers.totals()


def _columns(chunk: Chunk, outputs: Arrays) -> Block:
    signature = chunk.signature
    counts = {spec.counts: chunk.arrays[spec.counts] for spec in signature.inputs}
    answers = columns_of(signature, outputs | counts)
    if "probabilities" in answers:
        column = answers["probabilities"]
        for species, values in dll(column.values, column.parts).items():
            answers.setdefault(f"dll_{species}", replace(column, values=values, parts=()))
    return _renamed(chunk.kept, answers) | answers


def _renamed(kept: Block, answers: Block) -> Block:
    """A kept branch, or its counter, gives way to anything else of the same name."""
    taken = {*answers, *(column.counter for column in answers.values())}
    taken |= {f"{name}_{part}" for name, column in answers.items() for part in column.parts}
    renamed = {}
    for original, column in kept.items():
        name = free_name(original, {*taken, *kept} - ({original} - taken), "input_{}")
        counter = free_name(f"n_{name}", {*taken, *kept}, "n_{}")
        renamed[name] = replace(column, counter=counter)
        taken |= {name, counter}
    return renamed
