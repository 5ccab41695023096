"""The life of one serving process: load, warm up, serve, reload, drain."""

import asyncio
import sys
import threading
from collections.abc import Callable
from typing import NoReturn

import uvloop

from ringserve.jit.cache import after_compiling
from ringserve.server import logs
from ringserve.server.endpoint import Endpoint
from ringserve.server.heap import settle_heap
from ringserve.server.progress import CompileProgress
from ringserve.server.repository import Repository
from ringserve.server.services.calls import Calls
from ringserve.server.settings import Settings
from ringserve.server.snapshot import Health, Series, Snapshot
from ringserve.server.version_loader import Claim
from ringserve.server.watchdog import Watchdog, end_process


class Worker:
    """Takes over the process's signals. ``replace`` is called if its loop freezes."""

    def __init__(
        self, settings: Settings, index: int, claim: Claim, replace: Callable[[], NoReturn]
    ) -> None:
        self._settings = settings
        self._watchdog = Watchdog(settings, replace)
        self._repository = Repository(settings, settings.placement(index), claim)
        self._calls = Calls(self._repository, settings)
        self._endpoint: Endpoint | None = None
        self._serving = False
        self._draining = threading.Event()

    def run(self, take_port: Callable[[], int], on_ready: Callable[[], None]) -> None:
        """Serve until SIGTERM or SIGINT, then end the process.

        ``take_port`` is asked once the models are warm.
        """
        # A batch's thread needs the GIL only for moments, but would wait 5 ms for each of them.
        sys.setswitchinterval(200e-6)
        # A loop that is compiling a kernel is slow, but not frozen.
        after_compiling.extend([CompileProgress(), lambda _: self._watchdog.silence.reset()])
        uvloop.run(self._serve(take_port, on_ready))

    def health(self) -> Health:
        """Any thread may ask."""
        if self._watchdog.silence.is_suspect:
            return Health(live=False)
        if not self._serving:
            return Health()
        models = frozenset((model.name, str(model.version)) for model in self._repository)
        return Health(ready=True, models=models)

    def snapshot(self) -> Snapshot:
        """The present counts. Any thread may ask."""
        state = Snapshot(self.health().ready)
        for counted, label, value in self._calls.unrouted.counters():
            if counted in ("errors", "dropped"):
                state.counters[Series(counted, label=label)] = value
        for path in self._repository.failures:
            state.gauges[Series("refused", path.parent.name, path.name)] = 1
        for model in self._repository:
            name, version = model.name, str(model.version)
            state.models[name, version] = model.provenance
            state.gauges[Series("missing", name, version)] = name in self._repository.missing
            for counted, label, value in model.stats.counters():
                state.counters[Series(counted, name, version, label)] = value
            for gauge, value in model.batcher.gauges().items():
                state.gauges[Series(gauge, name, version)] = value
        if self._endpoint:
            for gauge, value in self._endpoint.gauges().items():
                state.gauges[Series(gauge)] = value
            for counted, label, value in self._endpoint.counters():
                state.counters[Series(counted, label=label)] = value
        return state

    async def _serve(self, take_port: Callable[[], int], on_ready: Callable[[], None]) -> NoReturn:
        endpoint = self._endpoint = Endpoint(self._settings, self._calls, lambda: self._serving)
        self._watchdog.take_signals()
        self._repository.load()
        settle_heap()

        stopping = self._watchdog.watch_loop()
        await endpoint.start(take_port())
        self._serving = True
        on_ready()
        if self._settings.poll:
            threading.Thread(target=self._watch_models, name="reload", daemon=True).start()
        await stopping.wait()

        self._serving = False
        self._draining.set()
        await endpoint.report_not_ready()
        logs.info("draining", drain_delay=self._settings.drain_delay, grace=self._settings.grace)
        await asyncio.sleep(self._settings.drain_delay)
        await endpoint.stop()
        logs.info("stopped", accepted=self._calls.accepted)
        end_process(0)

    def _watch_models(self) -> None:
        last_problem = ""
        while not self._draining.wait(self._settings.poll):
            try:
                self._repository.refresh()
                last_problem = ""
            except Exception as error:
                if str(error) != last_problem:
                    logs.error("reload_failed", error, reason=str(error))
                last_problem = str(error)
