"""Several worker processes behind one port: start them, add up their counts, replace the dead."""

import signal
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, sleep

from ringserve.batch import UsageError
from ringserve.server import logs
from ringserve.server.settings import Settings
from ringserve.server.silence import step_seconds
from ringserve.server.snapshot import Health, Series, Snapshot
from ringserve.server.worker_process import WorkerProcess

_LONGEST_RESTART_PAUSE_S = 15.0
_SNAPSHOT_WAIT_S = 2.0
# While it starts, a worker may rightly hold the GIL for long, as ONNX Runtime opens a large model.
_START_SILENCE_S = 300.0
# A worker's watchdog ends it half a second after the grace time, unless it is wholly frozen.
_EXIT_S = 1.0


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._workers: dict[int, WorkerProcess] = {}
        self._restarts_due: dict[int, float] = {}
        self._pauses: dict[int, float] = {}
        self._first_served: dict[tuple[str, int], str] = {}
        self._of_the_dead = Snapshot()
        self._lock = threading.Lock()
        """Keeps a worker from being counted both as alive and as dead."""
        self._serving = self._stopping = False

    def health(self) -> Health:
        """Always live, since it replaces its workers itself."""
        served = [worker.health.models for worker in self._workers.copy().values() if worker.ready]
        if not served or not self._serving or self._stopping:
            return Health()
        # A call may land on any of them.
        return Health(ready=True, models=frozenset.intersection(*served))

    def snapshot(self) -> Snapshot:
        """The counts of every worker there has been, so that no counter ever falls."""
        asked = [w for w in self._workers.copy().values() if not w.silence.is_suspect]
        for worker in asked:
            worker.ask(Snapshot)
        give_up = monotonic() + _SNAPSHOT_WAIT_S
        for worker in asked:
            worker.wait_for_snapshot(give_up - monotonic())
        total = Snapshot()
        with self._lock:
            total.add(self._of_the_dead)
            for worker in self._workers.values():
                total.add(worker.state)
                total.gauges[Series("workers")] += worker.state.ready and worker in asked
        total.ready = self.health().ready
        return total

    def run(self, take_port: Callable[[], int], on_ready: Callable[[], None]) -> None:
        """Serve until SIGTERM or SIGINT."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "_stopping", True))
        port = take_port()
        self._restarts_due = dict.fromkeys(range(self._settings.workers), 0.0)
        try:
            while not self._stopping:
                self._start_those_due(port)
                for index, worker in self._workers.copy().items():
                    self._tend(index, worker)
                if not self._serving and all(worker.ready for worker in self._workers.values()):
                    self._serving = True
                    on_ready()
                sleep(step_seconds(self._settings.stall_limit))
        finally:
            self._stop()

    def _start_those_due(self, port: int) -> None:
        for index in [index for index, due in self._restarts_due.items() if due <= monotonic()]:
            del self._restarts_due[index]
            worker = WorkerProcess(self._settings, port, index, self._first_served.setdefault)
            with self._lock:
                self._workers[index] = worker

    def _tend(self, index: int, worker: WorkerProcess) -> None:
        if worker.has_ended():
            if not self._stopping:
                self._bury(index, worker)
        elif (
            worker.silence.is_frozen
            if worker.has_served
            else worker.silence.seconds > _START_SILENCE_S
        ):
            worker.problem = f"it was frozen for {worker.silence.seconds:.0f} s, and was killed"
            worker.process.kill()
            # One that hangs in the kernel cannot even die, and must not keep its place.
            self._bury(index, worker)
            threading.Thread(target=worker.process.wait, daemon=True).start()
        else:
            worker.silence.step()
            worker.ask(Health)

    def _bury(self, index: int, worker: WorkerProcess) -> None:
        status = worker.process.returncode
        if not self._serving:
            raise UsageError(worker.problem or f"a worker exited with {status}")
        with self._lock:
            del self._workers[index]
            self._of_the_dead.counters.add(worker.state.counters)
            self._of_the_dead.counters[Series("restarts")] += 1
        logs.error("worker_died", worker=index, status=status, reason=worker.problem)
        # One that cannot start, as while the models folder is lost, is tried ever less often.
        pause = 0.0 if worker.has_served else 2 * self._pauses.get(index, 0.0) + 1
        self._pauses[index] = min(pause, _LONGEST_RESTART_PAUSE_S)
        self._restarts_due[index] = monotonic() + self._pauses[index]

    def _stop(self) -> None:
        self._stopping = True
        for worker in self._workers.values():
            worker.process.terminate()
        give_up = monotonic() + self._settings.drain_delay + self._settings.grace + _EXIT_S
        for worker in self._workers.values():
            with suppress(subprocess.TimeoutExpired):
                worker.process.wait(max(0, give_up - monotonic()))
            worker.process.kill()
        for worker in self._workers.values():
            with suppress(subprocess.TimeoutExpired):
                worker.process.wait(_EXIT_S)
