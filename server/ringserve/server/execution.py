"""Run one batch and hand each request its own rows. Safe on any thread."""

from dataclasses import dataclass
from time import monotonic

from ringserve.batch import InternalError, RingserveError, merge, split
from ringserve.runtime import Pipeline, Trace
from ringserve.server import logs
from ringserve.server.answer import Answer
from ringserve.server.queue import Entry


@dataclass(slots=True)
class Execution:
    """One pass through the pipeline, with an outcome for each entry."""

    entries: list[Entry]
    outcomes: list[Answer] | RingserveError
    trace: Trace
    events: int
    seconds: float


def execute(pipeline: Pipeline, entries: list[Entry]) -> list[Execution]:
    """Run ``entries`` together. If that fails, halve them until the culprit stands alone."""
    began, trace = monotonic(), Trace()
    try:
        batches = [entry.batch for entry in entries]
        batch = merge(batches)
        answers = [
            Answer(
                rows,
                began - entry.arrived,
                trace.features_s,
                trace.inference_s,
                batch.events,
                len(entries),
            )
            for entry, rows in zip(
                entries,
                split(pipeline.signature, batches, pipeline.answer(batch, trace)),
                strict=True,
            )
        ]
        return [Execution(entries, answers, trace, batch.events, monotonic() - began)]
    except Exception as error:
        if len(entries) == 1:
            return [Execution(entries, _reported(pipeline, error), trace, 0, monotonic() - began)]
    half = len(entries) // 2
    return execute(pipeline, entries[:half]) + execute(pipeline, entries[half:])


def _reported(pipeline: Pipeline, error: Exception) -> RingserveError:
    """What the caller is told. A stranger's exception may hold paths or others' data."""
    logs.error("inference_failed", error, model=pipeline.bundle.name)
    if isinstance(error, RingserveError):
        return type(error)(str(error))
    return InternalError(
        f"model {pipeline.bundle.name} failed on this request; see the server's log"
    )
