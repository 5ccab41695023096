"""Answer the chunks of a file in order, while the next ones are being read."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from tqdm import tqdm

from ringserve.analysis.files import Chunk, Dataset, EventFile
from ringserve.analysis.files.reader import CHUNK_EVENTS
from ringserve.analysis.models import ModelHandle
from ringserve.batch import (
    Arrays,
    InvalidArgumentError,
    Signature,
    UsageError,
    concatenate,
    validate,
)
from ringserve.runtime.pipeline import Trace


@dataclass(frozen=True)
class Job:
    """How to go through a file.

    Attributes
    ----------
    threads
        How many chunks are answered at once.
    chunk_events
        The most events in one chunk, and so in one request.
    options
        What every request carries beside its arrays, such as ``efficiency`` and ``conditions``.
    progress
        Whether a terminal gets a progress bar.
    """

    threads: int = 1
    chunk_events: int = CHUNK_EVENTS
    options: Mapping[str, Any] = field(default_factory=dict)
    progress: bool = True

    def check(self, signature: Signature) -> None:
        """Refuse options that the model does not take, before any file is blamed for them."""
        validate(signature, {name: [] for name in signature.arrays} | dict(self.options))
        if self.options.get("details") and not signature.details:
            raise UsageError("this model has no further outputs for --details to add")


def answer_file(
    file: EventFile | Dataset, models: Sequence[ModelHandle], job: Job
) -> Iterator[tuple[Chunk, list[Arrays]]]:
    """Each chunk in order, with every model's answer."""
    for model in models:
        job.check(model.signature)
    return each_chunk(
        file, job, lambda chunk: [answer_chunk(chunk, m, job.options) for m in models]
    )


def each_chunk[T](
    file: EventFile | Dataset, job: Job, work: Callable[[Chunk], T]
) -> Iterator[tuple[Chunk, T]]:
    """Each chunk in order, with the result of ``work``, which other threads do."""

    def submitted(pool: ThreadPoolExecutor) -> Iterator[tuple[Chunk, Future[T]]]:
        waiting: deque[tuple[Chunk, Future[T]]] = deque()
        for chunk in file.chunks(job.chunk_events):
            waiting.append((chunk, pool.submit(work, chunk)))
            if len(waiting) > job.threads:
                yield waiting.popleft()
        yield from waiting

    pool = ThreadPoolExecutor(job.threads)
    total = file.events if isinstance(file, EventFile) else None
    try:
        with tqdm(total=total, unit="event", disable=not job.progress or None, leave=False) as bar:
            for chunk, future in submitted(pool):
                yield chunk, future.result()
                bar.update(chunk.events)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def answer_chunk(
    chunk: Chunk, model: ModelHandle, options: Mapping[str, Any], traces: list[Trace] | None = None
) -> Arrays:
    """The model's answer, or an error that names the entry at fault."""
    try:
        return model.answer({**chunk.inputs, **options}, [] if traces is None else traces)
    except InvalidArgumentError as error:
        if chunk.events == 1:
            raise chunk.blame(error) from error
        # If it was the size that a server refused, the halves simply succeed.
        return concatenate([answer_chunk(half, model, options, traces) for half in chunk.halves()])
