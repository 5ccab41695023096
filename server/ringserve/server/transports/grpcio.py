"""The same services on grpc.aio. It reads whole messages unasked, so it cannot bound memory."""

import asyncio
import math
from collections import Counter
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

import grpc

from ringserve.batch import RingserveError
from ringserve.server.memory import Lease, MemoryBudget
from ringserve.server.settings import Settings, host_and_port
from ringserve.server.transports.interface import Call, Handler, Method, Router, kept
from ringserve.server.transports.security import Credentials
from ringserve.server.transports.status import CallerLeftError, marker_trailer

Context = grpc.aio.ServicerContext[Any, Any]


class GrpcioServer(grpc.GenericRpcHandler):
    connections = 0
    """gRPC does not tell."""

    def __init__(
        self, settings: Settings, route: Router, memory: MemoryBudget, credentials: Credentials
    ) -> None:
        self.dropped_connections: Counter[str] = Counter()
        self._settings, self._route = settings, route
        self._memory, self._credentials = memory, credentials
        self._handlers: set[Handler] = set()
        self._stopping = False
        options = [
            # On by default, it would let a second server share the port unnoticed.
            ("grpc.so_reuseport", int(settings.workers > 1)),
            ("grpc.max_receive_message_length", settings.max_message_bytes),
            # By default a client that checks the connection during a long call is thrown off.
            ("grpc.http2.max_ping_strikes", 0),
        ]
        if age := settings.max_connection_age:
            options.append(("grpc.max_connection_age_ms", round(1e3 * age)))
        self._server = grpc.aio.server(handlers=[self], options=options)

    async def start(self, port: int) -> None:
        address = host_and_port(self._settings.host, port)
        try:
            if self._credentials.tls:
                mutual = bool(self._settings.tls_client_ca)
                rotating = grpc.dynamic_ssl_server_credentials(self._tls(), self._tls, mutual)
                self._server.add_secure_port(address, rotating)
            else:
                self._server.add_insecure_port(address)
        except RuntimeError as error:
            raise OSError(str(error)) from error
        await self._server.start()

    async def stop(self, grace: float) -> None:
        self._stopping = True
        for handler in list(self._handlers):
            handler.on_shutdown()
        await self._server.stop(grace)

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        method = self._route(handler_call_details.method.encode())
        if method.streaming:
            return grpc.stream_stream_rpc_method_handler(partial(self._serve, method))
        # The same on the wire as a unary method, but it leaves the reading to us.
        return grpc.stream_unary_rpc_method_handler(partial(self._serve, method))

    def _tls(self) -> Any:
        tls = self._credentials.tls
        assert tls
        return grpc.ssl_server_certificate_configuration([(tls.key, tls.chain)], tls.authority)

    async def _serve(self, method: Method, _: object, context: Context) -> bytes | None:
        call = _GrpcioCall(context, method.streaming, self._memory)
        handler = method.open(call)
        self._handlers.add(handler)
        if self._stopping:
            handler.on_shutdown()
        try:
            return await call.run(handler)
        finally:
            self._handlers.discard(handler)


class _GrpcioCall(Call):
    """It reads and writes in tasks of their own, since grpc.aio leaks one that is cancelled."""

    def __init__(self, context: Context, streaming: bool, memory: MemoryBudget) -> None:
        given: Any = context.invocation_metadata()
        metadata = {k.encode(): v.encode() for k, v in given if isinstance(v, str)}
        left = context.time_remaining()
        deadline = math.inf if left is None else monotonic() + left
        super().__init__(metadata, deadline, context.peer().partition(":")[2], memory)
        self._context, self._streaming = context, streaming
        self._replies: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._has_room = asyncio.Event()
        self._reading, self._finished, self._gone = True, False, False

    async def run(self, handler: Handler) -> bytes | None:
        kept(asyncio.create_task(self._read(handler)))
        try:
            if not self._streaming:
                return await self._replies.get() or b""
            await asyncio.shield(kept(asyncio.create_task(self._write())))
            return None
        finally:
            self._gone = True
            if not self._finished:
                self.finish()
                handler.on_abort(CallerLeftError("the call ended before its reply"))
            self._release()

    def send(self, message: bytes) -> None:
        self._replies.put_nowait(message)

    def finish(self, error: RingserveError | None = None) -> None:
        if error and not self._finished:
            self._context.set_code(grpc.StatusCode[error.code])
            self._context.set_details(str(error))
            if marker := marker_trailer(error):
                self._context.set_trailing_metadata(((marker, "1"),))
        self._finished = True
        self.stop_reading()
        self._replies.put_nowait(None)

    def stop_reading(self) -> None:
        self._reading = False
        self._has_room.set()

    def read_on(self) -> None:
        self._has_room.set()

    async def _read(self, handler: Handler) -> None:
        while self._reading:
            message = None
            with suppress(grpc.aio.BaseError):
                message = await self._context.read()
            if not isinstance(message, bytes):
                return handler.on_end() if self._reading else None
            if self._reading:
                self._leases.append(lease := Lease())
                if granted := lease.move(self.memory.share_for(len(message)), len(message)):
                    await granted
            if self._reading:
                self._reading = self._streaming
                handler.on_message(message, lease)
            del message
            while self._reading and self._is_full():
                self._has_room.clear()
                await self._has_room.wait()

    async def _write(self) -> None:
        with suppress(grpc.aio.BaseError):
            while (message := await self._replies.get()) is not None and not self._gone:
                await self._context.write(message)
                self._replied()
                self._has_room.set()
