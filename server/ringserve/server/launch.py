"""Run ``ringserve serve`` as a child process on free ports, for the demo, benchmarks and tests."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any, Self

from ringserve.batch import UnavailableError

_PORT_OPTIONS = ("--port", "--http-port", "--metrics-port")


class ServerProcess:
    """A server on loopback that is ready once constructed. As a context manager it stops at exit.

    Parameters
    ----------
    *options
        Those of ``ringserve serve``. ``RINGSERVE_*`` variables are not inherited.
    environment
        Variables to add.
    prefix
        A command to run it under, such as ``taskset -c 0``.
    until
        The log event to wait for.
    """

    def __init__(
        self,
        *options: object,
        environment: Mapping[str, str] | None = None,
        prefix: Sequence[str] = (),
        timeout: float = 600,
        until: str = "ready",
    ) -> None:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("RINGSERVE_")}
        given = list(map(str, options))
        named = {word.partition("=")[0] for word in given}
        free_ports = [f"{option}=0" for option in _PORT_OPTIONS if option not in named]
        self.process = subprocess.Popen(
            [*prefix, sys.executable, "-m", "ringserve.cli", "serve", *free_ports, *given],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            env=inherited | dict(environment or {}),
        )
        self.log: list[dict[str, Any]] = []
        """Every log line so far. One that is not JSON has the event ``text``."""
        self._ended = False
        self._news = threading.Condition()
        threading.Thread(target=self._read_log, daemon=True).start()
        try:
            self.wait_for(until, timeout=timeout)
            ports = self.wait_for("starting")
        except BaseException:
            self.stop()
            raise
        self.port: int = ports["port"]
        self.address = f"127.0.0.1:{self.port}"
        self.http_address = f"127.0.0.1:{ports['http_port']}"
        self.metrics_address = f"127.0.0.1:{ports['metrics_port']}"

    def wait_for(
        self, event: str, count: int = 1, timeout: float = 120, **fields: Any
    ) -> dict[str, Any]:
        """The ``count``-th log line of ``event`` that has these ``fields``."""
        wanted = {"event": event, **fields}.items()

        def matches() -> list[dict[str, Any]]:
            return [line for line in self.log if wanted <= line.items()]

        with self._news:
            self._news.wait_for(lambda: self._ended or len(matches()) >= count, timeout)
            if len(matches()) >= count:
                return matches()[count - 1]
            last = self.log[-1].get("text", self.log[-1]) if self.log else "nothing"
            raise UnavailableError(f"the server did not log {event!r}; it last said: {last}")

    def stop(self, timeout: float = 60) -> int:
        """Send SIGTERM and return the exit status."""
        self.process.terminate()
        try:
            return self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _read_log(self) -> None:
        assert self.process.stderr
        with self.process.stderr as lines:
            for line in lines:
                record = (
                    json.loads(line)
                    if line.startswith("{")
                    else {"event": "text", "text": line.strip()}
                )
                with self._news:
                    self.log.append(record)
                    self._news.notify_all()
        with self._news:
            self._ended = True
            self._news.notify_all()
