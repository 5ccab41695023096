"""The gRPC port: both protocols, health and reflection."""

import asyncio
from collections.abc import Callable
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from ringserve.batch import UnimplementedError, UsageError
from ringserve.server.settings import Settings, host_and_port
from ringserve.server.transports.calls import Calls, refusal
from ringserve.server.transports.native import native_methods
from ringserve.server.transports.security import TokenCheck, server_credentials
from ringserve.server.transports.streams import Streams
from ringserve.server.transports.triton import triton_methods
from ringserve.triton.config import SERVICE as TRITON_SERVICE
from ringserve.v1.raw import SERVICE

# Room for counts and names beside the largest request's rows.
_ENVELOPE_BYTES = 1 << 20


class Endpoint:
    """A gRPC server that is configured, but binds nothing until `start`."""

    def __init__(self, settings: Settings, calls: Calls, is_ready: Callable[[], bool]) -> None:
        self._settings = settings
        self._credentials = server_credentials(settings)
        self._streams = Streams(calls)
        self._health = _Health()
        methods = {
            SERVICE: native_methods(calls, self._streams),
            TRITON_SERVICE: triton_methods(calls, self._streams, is_ready),
        }
        guards = [TokenCheck(settings.token_file, calls.unrouted)] if settings.token_file else []
        self._server = grpc.aio.server(
            handlers=[_Router(methods)], interceptors=guards, options=_options(settings)
        )
        # gRPC keeps a queue of calls for each registered method, so that a burst of FilterHits does
        # not stand before an Identify. Each one adds to the cost of every call, hence just this.
        self._server.add_registered_method_handlers(
            SERVICE, {"FilterHits": methods[SERVICE]["FilterHits"]}
        )
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        listed = (SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME)
        reflection.enable_server_reflection(listed, self._server)

    async def start(self, port: int) -> None:
        address = host_and_port(self._settings.host, port)
        try:
            if self._credentials:
                self._server.add_secure_port(address, self._credentials)
            else:
                self._server.add_insecure_port(address)
        except RuntimeError as error:
            raise UsageError(f"cannot listen on {address}; choose another --port") from error
        for service in (SERVICE, TRITON_SERVICE):
            await self._health.set(service, health_pb2.HealthCheckResponse.SERVING)
        await self._server.start()

    async def report_not_ready(self) -> None:
        await self._health.enter_graceful_shutdown()

    async def stop(self) -> None:
        """Take no new calls, and give those accepted the grace time."""
        self._streams.close()
        self._health.closing.set()
        await self._server.stop(self._settings.grace)


class _Router(grpc.GenericRpcHandler):
    def __init__(self, services: dict[str, dict[str, Any]]) -> None:
        self._methods = {
            f"/{service}/{name}": handler
            for service, methods in services.items()
            for name, handler in methods.items()
        }
        self._otherwise = {
            service: refusal(
                UnimplementedError(
                    f"ringserve does not implement this method; it has {', '.join(methods)}. "
                    "Models are loaded only from the server's models folder"
                )
            )
            for service, methods in services.items()
        }

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        path = handler_call_details.method
        return self._methods.get(path) or self._otherwise.get(path[1:].partition("/")[0])


class _Health(health.aio.HealthServicer):
    """Ends its watches at shutdown, which they would otherwise hold up for the whole grace time."""

    def __init__(self) -> None:
        super().__init__()
        self.closing = asyncio.Event()

    async def Watch(self, request: Any, context: Any) -> None:
        tasks = [
            asyncio.ensure_future(c) for c in (super().Watch(request, context), self.closing.wait())
        ]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()


def _options(settings: Settings) -> list[tuple[str, int]]:
    options = [
        # On by default, it would let a second server share the port unnoticed.
        ("grpc.so_reuseport", int(settings.workers > 1)),
        # This holds for a compressed message as it inflates, too.
        ("grpc.max_receive_message_length", settings.limits.nbytes + _ENVELOPE_BYTES),
        # Bursts wait here for the loop to accept them. gRPC's own limit is only 1,000.
        ("grpc.server.max_pending_requests", settings.pending_calls),
        ("grpc.server.max_pending_requests_hard_limit", settings.pending_calls),
        # By default a client that checks the connection during a long call is thrown off.
        ("grpc.http2.max_ping_strikes", 0),
        ("grpc.enable_channelz", 0),
    ]
    if settings.max_connection_age:
        options.append(("grpc.max_connection_age_ms", round(1e3 * settings.max_connection_age)))
    return options
