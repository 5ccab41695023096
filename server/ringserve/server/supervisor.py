"""Several worker processes behind one port: start them, add up their counts, replace the dead."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from time import monotonic

from ringserve.batch import RingserveError, UsageError
from ringserve.server import logs
from ringserve.server.settings import Settings
from ringserve.server.snapshot import Series, Snapshot

# Forking a process in which gRPC has started crashes it.
_SPAWN = multiprocessing.get_context("spawn")
_RESTART_PAUSE_S = 1.0
_ANSWER_S = 0.5


class _Child:
    def __init__(self, settings: Settings, port: int, index: int) -> None:
        self.pipe, theirs = _SPAWN.Pipe()
        self.process = _SPAWN.Process(target=_work, args=(settings, port, index, theirs))
        self.process.start()
        theirs.close()
        self.started = monotonic()
        self.state = Snapshot()
        self.problem = ""
        self._asked = False

    def update(self) -> None:
        """Fetch its counts. One that is stalled or dead keeps its last ones."""
        with contextlib.suppress(OSError, EOFError):
            # A dead child's last words are read before anything is written to it.
            if not self._asked and not self.pipe.poll():
                self.pipe.send(None)
                self._asked = True
            while self.pipe.poll(_ANSWER_S if self._asked else 0):
                if isinstance(message := self.pipe.recv(), str):
                    self.problem = message
                else:
                    self.state, self._asked = message, False


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._children: list[_Child] = []
        self._of_the_dead = Snapshot()
        self._lock = threading.Lock()
        self._serving = False
        self._stopping = threading.Event()

    @property
    def ready(self) -> bool:
        alive = any(child.state.ready for child in self._children)
        return alive and self._serving and not self._stopping.is_set()

    def snapshot(self) -> Snapshot:
        """The counts of every worker there has been, so that no counter ever falls."""
        total = Snapshot()
        with self._lock:
            total.add(self._of_the_dead)
            for child in self._children:
                child.update()
                total.add(child.state)
        total.ready = self.ready
        return total

    def run(self, take_port: Callable[[], int], on_ready: Callable[[], None]) -> None:
        """Serve until SIGTERM or SIGINT."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._stopping.set())
        port = take_port()
        try:
            for index in range(self._settings.workers):
                self._children.append(_Child(self._settings, port, index))
            while not self._stopping.wait(0.05):
                with self._lock:
                    self._tend(port)
                if not self._serving and all(child.state.ready for child in self._children):
                    self._serving = True
                    on_ready()
        finally:
            self._stop()

    def _tend(self, port: int) -> None:
        for index, child in enumerate(self._children):
            alive = child.process.is_alive()
            if not (alive and child.state.ready):
                child.update()
            if alive:
                continue
            child.state.ready = False
            child.state.gauges.clear()
            if not self._serving:
                raise UsageError(child.problem or f"a worker exited with {child.process.exitcode}")
            if monotonic() - child.started > _RESTART_PAUSE_S:
                logs.error(
                    "worker_died", worker=index, status=child.process.exitcode, reason=child.problem
                )
                self._of_the_dead.counters.add(child.state.counters)
                self._of_the_dead.counters[Series("restarts")] += 1
                child.pipe.close()
                self._children[index] = _Child(self._settings, port, index)

    def _stop(self) -> None:
        self._stopping.set()
        for child in self._children:
            child.process.terminate()
        give_up = monotonic() + self._settings.drain_delay + self._settings.grace + 2
        for child in self._children:
            child.process.join(max(0, give_up - monotonic()))
            child.process.kill()


def _work(settings: Settings, port: int, index: int, pipe: Connection) -> None:
    # Until it serves, a Ctrl-C is the supervisor's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logs.configure_logs(settings.log_format)
    from ringserve.server.worker import Worker

    worker, sending = Worker(settings, index), threading.Lock()

    def answer_supervisor() -> None:
        with contextlib.suppress(OSError, EOFError):
            while True:
                pipe.recv()
                with sending:
                    pipe.send(worker.snapshot())
        # The supervisor is gone, and nothing else would ever stop this process.
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=answer_supervisor, daemon=True).start()
    try:
        worker.run(lambda: port, lambda: logs.info("worker_ready", worker=index))
    except (RingserveError, OSError) as error:
        with sending:
            pipe.send(str(error))
        sys.exit(1)
