"""gRPC's standard health service."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from ringserve.batch import NotFoundError, RingserveError, quoted
from ringserve.server.memory import Lease
from ringserve.server.protocols.parsing import parse
from ringserve.server.services.calls import Calls
from ringserve.server.services.queries import query
from ringserve.server.transports.interface import Call, Handler, Message, Method

SERVICE = "grpc.health.v1.Health"


class Health:
    """The whole server, named by an empty string, and each of ``services`` have the same state."""

    def __init__(self, services: Collection[str], is_ready: Callable[[], bool]) -> None:
        self._known, self._is_ready = {"", *services}, is_ready
        self._draining = False
        self.watches: set[_Watch] = set()

    def methods(self, calls: Calls) -> dict[str, Method]:
        watch = Method(partial(_Watch, self), streaming=True)
        return {"Check": query(calls, self._check), "Watch": watch}

    def report_not_ready(self) -> None:
        self._draining = True
        for watch in list(self.watches):
            watch.update()

    def state(self, service: str) -> Any:
        if service not in self._known:
            return HealthCheckResponse(status="SERVICE_UNKNOWN")
        serving = self._is_ready() and not self._draining
        return HealthCheckResponse(status="SERVING" if serving else "NOT_SERVING")

    def _check(self, message: bytes) -> Any:
        if (service := parse(HealthCheckRequest, message).service) not in self._known:
            raise NotFoundError(f"there is no service {quoted(service)}")
        return self.state(service)


class _Watch(Handler):
    def __init__(self, health: Health, call: Call) -> None:
        self._health, self._call = health, call
        self._service, self._said = "", None

    def on_message(self, message: Message, lease: Lease) -> None:
        self._call.stop_reading()
        try:
            self._service = parse(HealthCheckRequest, bytes(message)).service[:256]
        except RingserveError as error:
            return self._call.finish(error)
        self._health.watches.add(self)
        self.update()

    def update(self) -> None:
        if (state := self._health.state(self._service)) != self._said:
            self._said = state
            self._call.send(state.SerializeToString())

    def on_end(self) -> None:
        self.on_shutdown()

    def on_abort(self, error: RingserveError) -> None:
        self._health.watches.discard(self)

    def on_shutdown(self) -> None:
        self._health.watches.discard(self)
        self._call.finish()
