"""The gRPC port: both protocols, health and reflection, on the chosen transport."""

from collections.abc import Callable, Iterator

from ringserve.batch import UnauthenticatedError, UnimplementedError, UsageError
from ringserve.server.services import health, reflection
from ringserve.server.services.calls import Calls
from ringserve.server.services.native import native_methods
from ringserve.server.services.queries import refusal
from ringserve.server.services.triton import triton_methods
from ringserve.server.settings import Settings, host_and_port
from ringserve.server.stats import Count
from ringserve.server.transports.grpcio import GrpcioServer
from ringserve.server.transports.interface import Call, Handler, Method, Transport
from ringserve.server.transports.nghttp2.listener import Listener
from ringserve.server.transports.security import Credentials
from ringserve.triton.config import SERVICE as TRITON_SERVICE
from ringserve.v1.raw import SERVICE

_NO_TOKEN = UnauthenticatedError(
    "send the server's token in the header 'authorization: Bearer TOKEN'"
)


class Endpoint:
    """A gRPC server that is configured, but binds nothing until `start`."""

    def __init__(self, settings: Settings, calls: Calls, is_ready: Callable[[], bool]) -> None:
        self._settings, self._calls = settings, calls
        self._credentials = Credentials(settings)
        self._health = health.Health((SERVICE, TRITON_SERVICE), is_ready)
        describe = reflection.reflection_methods(calls, (SERVICE, health.SERVICE))
        guarded = {
            SERVICE: native_methods(calls),
            TRITON_SERVICE: triton_methods(calls, is_ready),
            **dict.fromkeys(reflection.SERVICES, describe),
        }
        self._methods = {
            f"/{service}/{name}".encode(): self._guarded(method)
            for service, methods in guarded.items()
            for name, method in methods.items()
        }
        # Probes and load balancers hold no token.
        for name, method in self._health.methods(calls).items():
            self._methods[f"/{health.SERVICE}/{name}".encode()] = method
        self._offered = {service.encode(): list(methods) for service, methods in guarded.items()}
        kind = Listener if settings.transport == "nghttp2" else GrpcioServer
        self._transport: Transport = kind(settings, self._route, calls.memory, self._credentials)

    async def start(self, port: int) -> None:
        self._credentials.refresh()  # The models may have taken minutes to load.
        try:
            await self._transport.start(port)
        except OSError as error:
            address = host_and_port(self._settings.host, port)
            raise UsageError(f"cannot listen on {address}; choose another --port") from error
        self._credentials.watch()

    async def report_not_ready(self) -> None:
        self._health.report_not_ready()

    async def stop(self) -> None:
        """Take no new calls, and give those accepted the grace time."""
        await self._transport.stop(self._settings.grace)
        self._credentials.stop_watching()

    def gauges(self) -> dict[str, float]:
        """Any thread may ask, for these and for `counters`."""
        memory = self._calls.memory
        return {
            "memory_bytes": memory.used,
            "memory_limit_bytes": memory.limit,
            "memory_waiting": memory.waiting,
            "connections": self._transport.connections,
        }

    def counters(self) -> Iterator[Count]:
        for cause in ("handshake", "protocol", "limit"):
            yield "connections_dropped", cause, self._transport.dropped_connections[cause]

    def _route(self, path: bytes) -> Method:
        if method := self._methods.get(path):
            return method
        if offered := self._offered.get(path[1:].partition(b"/")[0]):
            text = (
                f"ringserve does not implement this method; it has {', '.join(offered)}. "
                "Models are loaded only from the server's models folder"
            )
        else:
            text = f"ringserve does not have this service; it has {SERVICE} and {TRITON_SERVICE}"
        return self._guarded(refusal(self._calls, UnimplementedError(text)))

    def _guarded(self, method: Method) -> Method:
        """Refuses a call without the token before its message is read."""
        if not self._settings.token_file:
            return method
        refuse = refusal(self._calls, _NO_TOKEN).open

        def open_call(call: Call) -> Handler:
            known = self._credentials.accepts(call.metadata.get(b"authorization", b""))
            return method.open(call) if known else refuse(call)

        return Method(open_call, method.streaming)
