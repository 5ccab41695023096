"""Share the files of a job between this process and others, each of which has the models open."""

import multiprocessing
import signal
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import chain, islice
from multiprocessing.connection import Connection
from threading import Condition
from typing import Any, Protocol, Self

from tqdm import tqdm

from ringserve.analysis.files.locations import shown
from ringserve.analysis.models import ModelHandle, ModelSource
from ringserve.batch import InternalError, RingserveError, UsageError


class FileTask[T](Protocol):
    """The work on one file. It and its result must be fit to pickle."""

    @property
    def location(self) -> str: ...

    def run(self, models: Sequence[ModelHandle]) -> T: ...


@dataclass(frozen=True)
class Failure:
    """What was wrong with one file, in a message that names it."""

    message: str


def attempt[T](task: FileTask[T], models: Sequence[ModelHandle]) -> T | Failure:
    """A fault of this file's own is returned. One that would fail every file is raised."""
    try:
        return task.run(models)
    except UsageError as error:
        return Failure(str(error))
    except InternalError as error:
        return Failure(f"{shown(task.location)}: {error}")


class Workers:
    """Starts ``others`` processes at once, so that they load the models while the caller does."""

    def __init__(self, sources: Sequence[ModelSource], others: int) -> None:
        self._sources = sources
        self._others = [_Worker(sources) for _ in range(others)]
        self._feeders = ThreadPoolExecutor(max(others, 1))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._others:
            worker.process.terminate()
        self._feeders.shutdown()
        for worker in self._others:
            worker.process.join()
            worker.pipe.close()

    def run[T](
        self, tasks: Sequence[FileTask[T]], models: Sequence[ModelHandle]
    ) -> list[T | Failure]:
        """Every task's result, in order, given the caller's own ``models`` from the same sources.

        If there are several tasks, each failure is also printed as soon as it is known.
        """
        held = [source.held_at(model) for source, model in zip(self._sources, models, strict=True)]
        with _Queue(tasks) as queue:
            first = list(islice(queue, 1))
            for worker in self._others:
                self._feeders.submit(worker.feed, queue, held)
            for index, task in chain(first, queue):
                queue.record(index, attempt(task, models))
            return queue.results()


class _Queue[T]:
    """Tasks that several threads take, and their results. It closes at the first raised error."""

    def __init__(self, tasks: Sequence[FileTask[T]]) -> None:
        self._waiting, self._total = deque(enumerate(tasks)), len(tasks)
        self._results: dict[int, T | Failure] = {}
        self._error: Exception | None = None
        self._closed = False
        self._changed = Condition()
        self._bar = tqdm(total=len(tasks), unit="file", disable=len(tasks) < 2 or None, leave=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        self._bar.close()

    def __iter__(self) -> Iterator[tuple[int, FileTask[T]]]:
        with suppress(IndexError):
            while not self._closed:
                yield self._waiting.popleft()

    def record(self, index: int, result: Any) -> None:
        with self._changed:
            if self._closed:
                return
            if isinstance(result, Exception):
                self._error, self._closed = result, True
            elif isinstance(result, Failure) and self._total > 1:
                self._bar.write(result.message, file=sys.stderr)
            self._results[index] = result
            self._bar.update()
            self._changed.notify()

    def results(self) -> list[T | Failure]:
        with self._changed:
            self._changed.wait_for(lambda: self._error or len(self._results) == self._total)
        if self._error:
            raise self._error
        return [self._results[index] for index in range(self._total)]


class _Worker:
    def __init__(self, sources: Sequence[ModelSource]) -> None:
        # Neither gRPC nor CUDA survives a fork.
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_work, args=(theirs, sources), daemon=True)
        self.process.start()
        theirs.close()

    def feed[T](self, queue: _Queue[T], held: Sequence[ModelSource]) -> None:
        """Pass tasks to the process, from when it is ready until they run out or it dies."""
        self.pipe.recv()
        for index, task in queue:
            try:
                self.pipe.send((task, held))
                queue.record(index, self.pipe.recv())
            except (EOFError, OSError):
                problem = "the process that was working on it died, perhaps for want of memory"
                queue.record(index, Failure(f"{shown(task.location)}: {problem}"))
                return
            except Exception as error:
                queue.record(index, error)


def _work(pipe: Connection, sources: Sequence[ModelSource]) -> None:
    # The parent passes Ctrl-C on as SIGTERM, which then removes the unfinished output.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The parent opens the same models, and it is for the parent to say what is wrong with them.
    with suppress(KeyboardInterrupt, EOFError, OSError, RingserveError), ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
        models = [stack.enter_context(source.open()) for source in sources]
        pipe.send("ready")
        while True:
            task, held = pipe.recv()
            try:
                if [m.provenance.checksum for m in models] != [each.checksum for each in held]:
                    models = [stack.enter_context(source.open()) for source in held]
                pipe.send(attempt(task, models))
            except (RingserveError, OSError, ImportError) as error:
                pipe.send(error)
