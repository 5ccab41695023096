"""Share tasks between this process and some others, each of which has the model open."""

import multiprocessing
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from threading import Condition
from typing import Self

from ringserve.analysis.files.locations import shown
from ringserve.analysis.inference.task import Outcome, Task
from ringserve.analysis.models import Model, ModelSource
from ringserve.batch import RingserveError


class Workers:
    """Starts ``others`` processes at once, so that they load the model while the caller does."""

    def __init__(self, source: ModelSource, others: int) -> None:
        self._others = [_Worker(source) for _ in range(others)]
        self._threads = ThreadPoolExecutor(max(others, 1))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._others:
            worker.process.terminate()
        self._threads.shutdown()
        for worker in self._others:
            worker.process.join()
            worker.pipe.close()

    def run(
        self,
        tasks: Sequence[Task],
        model: Model,
        source: ModelSource,
        report: Callable[[Outcome], None],
    ) -> list[Outcome]:
        """Every task's outcome, in order. Each also goes to ``report`` once it is known."""
        waiting = deque(enumerate(tasks))
        outcomes: dict[int, Outcome] = {}
        errors: list[Exception] = []
        changed = Condition()

        def taken() -> Iterator[tuple[int, Task]]:
            with suppress(IndexError):
                while not errors:
                    yield waiting.popleft()

        def record(index: int, outcome: Outcome | Exception) -> None:
            with changed:
                if isinstance(outcome, Exception):
                    errors.append(outcome)
                else:
                    outcomes[index] = outcome
                    report(outcome)
                changed.notify()

        def feed(worker: _Worker) -> None:
            for index, task in taken() if worker.wait_until_ready() else ():
                try:
                    record(index, worker.run(task, source))
                except (EOFError, OSError):
                    problem = "the process that was answering it died, perhaps for want of memory"
                    record(index, Outcome(failure=f"{shown(task.location)}: {problem}"))
                    return

        for worker in self._others:
            self._threads.submit(feed, worker)
        try:
            for index, task in taken():
                record(index, task.run(model))
            with changed:
                changed.wait_for(lambda: errors or len(outcomes) == len(tasks))
            if errors:
                raise errors[0]
            return [outcomes[index] for index in range(len(tasks))]
        finally:
            waiting.clear()
            report = lambda outcome: None  # noqa: E731, as the deaths that follow are our doing


class _Worker:
    def __init__(self, source: ModelSource) -> None:
        # Neither gRPC nor CUDA survives a fork.
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_work, args=(theirs, source), daemon=True)
        self.process.start()
        theirs.close()

    def wait_until_ready(self) -> bool:
        try:
            return bool(self.pipe.recv())
        except (EOFError, OSError):
            return False

    def run(self, task: Task, source: ModelSource) -> Outcome | Exception:
        self.pipe.send((task, source))
        outcome: Outcome | Exception = self.pipe.recv()
        return outcome


def _work(pipe: Connection, source: ModelSource) -> None:
    # The parent passes Ctrl-C on as SIGTERM, which then removes the unfinished output.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The parent opens the same model, and it is for the parent to say what is wrong with it.
    with suppress(KeyboardInterrupt, EOFError, OSError, RingserveError), ExitStack() as stack:
        try:
            model = stack.enter_context(source.open())
            pipe.send(True)
            while True:
                task, held = pipe.recv()
                try:
                    if model.provenance.checksum != held.checksum:
                        model = stack.enter_context(held.open())
                    pipe.send(task.run(model))
                except (RingserveError, OSError, ImportError) as error:
                    pipe.send(error)
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
