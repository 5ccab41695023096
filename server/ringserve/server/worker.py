"""The life of one serving process: load, warm up, serve, reload, drain."""

import asyncio
import signal
import sys
from collections.abc import Callable

import uvloop

from ringserve.runtime.precompile import compiling_elsewhere
from ringserve.server import logs
from ringserve.server.heap import settle_heap
from ringserve.server.priority import favour_latency
from ringserve.server.repository import Repository
from ringserve.server.settings import Settings
from ringserve.server.snapshot import Series, Snapshot
from ringserve.server.transports.calls import Calls
from ringserve.server.transports.endpoint import Endpoint


class Worker:
    def __init__(self, settings: Settings, index: int = 0) -> None:
        self.ready = False
        self._settings = settings
        self._repository = Repository(settings, settings.placement(index))
        self._calls = Calls(self._repository, settings)

    def run(self, take_port: Callable[[], int], on_ready: Callable[[], None]) -> None:
        """Serve until SIGTERM or SIGINT. ``take_port`` is asked once the models are warm."""
        # A batch's thread needs the GIL only for moments, but would wait 5 ms for each of them.
        sys.setswitchinterval(200e-6)
        favour_latency()
        uvloop.run(self._serve(take_port, on_ready))

    def snapshot(self) -> Snapshot:
        """The present counts. Any thread may ask."""
        state = Snapshot(self.ready)
        state.gauges[Series("workers")] = self.ready
        for counted, label, value in self._calls.unrouted.counters():
            if counted in ("errors", "dropped"):
                state.counters[Series(counted, label=label)] = value
        for path in self._repository.failures.copy():
            state.gauges[Series("refused", path.parent.name, path.name)] = 1
        for model in self._repository:
            name, version, queue = model.name, str(model.version), model.lane.queue
            state.models[name, version] = model.provenance
            for counted, label, value in model.lane.tally.counters():
                state.counters[Series(counted, name, version, label)] = value
            for gauge in ("depth", "rows", "nbytes"):
                state.gauges[Series(gauge, name, version)] = getattr(queue, gauge)
        return state

    async def _serve(self, take_port: Callable[[], int], on_ready: Callable[[], None]) -> None:
        endpoint = Endpoint(self._settings, self._calls, lambda: self.ready)
        with compiling_elsewhere(self._repository.newest_bundles):
            self._repository.load()
        settle_heap()

        stopping = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        await endpoint.start(take_port())
        self.ready = True
        on_ready()
        watching = asyncio.create_task(self._watch_models())
        await stopping.wait()

        self.ready = False
        await endpoint.report_not_ready()
        logs.info("draining", drain_delay=self._settings.drain_delay, grace=self._settings.grace)
        watching.cancel()
        await asyncio.sleep(self._settings.drain_delay)
        await endpoint.stop()
        logs.info("stopped", accepted=self._calls.accepted)

    async def _watch_models(self) -> None:
        last_problem = ""
        while self._settings.poll:
            await asyncio.sleep(self._settings.poll)
            try:
                await asyncio.to_thread(self._repository.refresh)
                last_problem = ""
            except Exception as error:
                if str(error) != last_problem:
                    logs.error("reload_failed", error, reason=str(error))
                last_problem = str(error)
