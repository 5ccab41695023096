"""A worker under a supervisor: both ends of the connection between them.

The supervisor asks for a `Health` or a `Snapshot` by sending that class. The worker sends a
`_Claimed` and gets back the contents first served, or sends the text of the error that ends it.
"""

import os
import queue
import signal
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

from ringserve.batch import RingserveError
from ringserve.server import logs
from ringserve.server.respawn import call_in_child
from ringserve.server.settings import Settings
from ringserve.server.silence import Silence
from ringserve.server.snapshot import Health, Snapshot

if TYPE_CHECKING:
    from ringserve.server.version_loader import Claim

_FROZEN_STATUS = 70


@dataclass(frozen=True)
class _Claimed:
    model: tuple[str, int]
    contents: str


class _Link:
    """A connection on which any thread may send, and whose other end may be gone."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._sending = threading.Lock()

    def send(self, message: object) -> None:
        with self._sending, suppress(OSError):
            self.connection.send(message)

    def messages(self) -> Iterator[Any]:
        with suppress(OSError, EOFError):
            while True:
                yield self.connection.recv()


class WorkerProcess:
    """The supervisor's end. Nothing here waits for a worker that may be frozen."""

    def __init__(self, settings: Settings, port: int, index: int, claim: "Claim") -> None:
        self.process, connection = call_in_child(_work, settings, port, index)
        self.silence = Silence(settings.stall_limit)
        self.health, self.state = Health(), Snapshot()
        self.has_served = False
        self.problem = ""
        self._link, self._claim = _Link(connection), claim
        self._asked: set[type] = set()
        self._news = threading.Condition()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def ready(self) -> bool:
        return self.health.ready and not self.silence.is_suspect

    def ask(self, kind: type[Health] | type[Snapshot]) -> None:
        """At most one question of a kind is open, so that they never fill the connection."""
        with self._news:
            if kind not in self._asked and self._reader.is_alive():
                self._asked.add(kind)
                self._link.send(kind)

    def wait_for_snapshot(self, seconds: float) -> None:
        with self._news:
            self._news.wait_for(lambda: Snapshot not in self._asked, seconds)

    def has_ended(self) -> bool:
        """Once it has, its last words have been read."""
        if self.process.poll() is None:
            return False
        self._reader.join(1)
        return True

    def _read(self) -> None:
        for message in self._link.messages():
            self.silence.reset()
            if isinstance(message, _Claimed):
                self._link.send(self._claim(message.model, message.contents))
            elif isinstance(message, Health):
                self.health = message
                self.has_served |= message.ready
            elif isinstance(message, Snapshot):
                self.state = message
            else:
                self.problem = message
            with self._news:
                self._asked.discard(type(message))
                self._news.notify_all()
        self.health = Health()
        with self._news:
            self._link.connection.close()
            self._asked.clear()
            self._news.notify_all()


def _work(connection: Connection, settings: Settings, port: int, index: int) -> None:
    # Until it serves, a Ctrl-C is the supervisor's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logs.configure_logs(settings.log_format, settings.log_level)
    from ringserve.server.watchdog import end_process
    from ringserve.server.worker import Worker

    link, claiming = _Link(connection), threading.Lock()
    verdicts: queue.SimpleQueue[str] = queue.SimpleQueue()

    def claim(model: tuple[str, int], contents: str) -> str:
        with claiming:
            link.send(_Claimed(model, contents))
            return verdicts.get()

    def answer_supervisor() -> None:
        for message in link.messages():
            if isinstance(message, str):
                verdicts.put(message)
            else:
                link.send(worker.health() if message is Health else worker.snapshot())
        # The supervisor is gone, and nothing else would ever stop this process.
        os.kill(os.getpid(), signal.SIGTERM)

    try:
        worker = Worker(settings, index, claim, lambda: end_process(_FROZEN_STATUS))
        threading.Thread(target=answer_supervisor, daemon=True).start()
        worker.run(lambda: port, lambda: logs.info("worker_ready", worker=index))
    except (RingserveError, OSError) as error:
        link.send(str(error))
        end_process(1)
