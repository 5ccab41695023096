"""Run one batch and hand each request its own rows. Safe on any thread."""

from collections.abc import Callable
from dataclasses import dataclass

from ringserve.batch import Arrays, InternalError, RingserveError, merge, split
from ringserve.runtime import Pipeline, Trace
from ringserve.server import logs
from ringserve.server.answer import Answer
from ringserve.server.job import Outcome, Part


@dataclass(slots=True)
class Execution:
    """One pass through the pipeline, with an answer for each part or an error for the only one."""

    parts: list[Part]
    outcome: Outcome
    outputs: Arrays
    trace: Trace
    events: int
    seconds: float


def execute(pipeline: Pipeline, parts: list[Part], clock: Callable[[], float]) -> list[Execution]:
    """Run ``parts`` together. If that fails, halve them until the culprit stands alone."""
    began, trace = clock(), Trace()
    try:
        batches = [part.batch for part in parts]
        batch = merge(batches)
        outputs = pipeline.answer(batch, trace)
        shared = trace.features_s, trace.inference_s, batch.events, len(parts)
        answers = [
            Answer(rows, began - part.job.arrived, *shared)
            for part, rows in zip(parts, split(pipeline.signature, batches, outputs), strict=True)
        ]
        return [Execution(parts, answers, outputs, trace, batch.events, clock() - began)]
    except Exception as error:
        if len(parts) == 1:
            return [Execution(parts, _reported(pipeline, error), {}, trace, 0, clock() - began)]
    half = len(parts) // 2
    return execute(pipeline, parts[:half], clock) + execute(pipeline, parts[half:], clock)


def _reported(pipeline: Pipeline, error: Exception) -> RingserveError:
    """What the caller is told. A stranger's exception may hold paths or others' data."""
    logs.error("inference_failed", error, model=pipeline.bundle.name)
    if isinstance(error, RingserveError):
        return type(error)(str(error))
    return InternalError(
        f"model {pipeline.bundle.name} failed on this request; see the server's log"
    )
