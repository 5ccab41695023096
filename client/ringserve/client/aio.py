"""The asyncio client."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import grpc
from numpy.typing import ArrayLike

from ringserve.batch import Arrays, RingserveError
from ringserve.client.merging import Merger, Route, small_event
from ringserve.client.methods import FILTER_HITS, IDENTIFY, RUN, Method, Request
from ringserve.client.pool import (
    DEFAULT_ADDRESS,
    DEFAULT_RETRIES,
    Pool,
    Retries,
    deadline_in,
    time_left,
)
from ringserve.client.replies import (
    FilterReply,
    IdentifyReply,
    ModelInfo,
    Reply,
    RunReply,
    listed_models,
)
from ringserve.client.security import Tls
from ringserve.client.streaming import Outbox

Requests = Iterable[Mapping[str, Any]] | AsyncIterable[Mapping[str, Any]]


class AsyncClient:
    """`Client` for asyncio, with the same parameters and methods.

    Concurrent `identify` calls of one small event each share a message, unless ``merge`` is false.
    Leave a call's arrays unchanged until it returns.
    """

    def __init__(
        self,
        address: str | Sequence[str] = DEFAULT_ADDRESS,
        *,
        tls: Tls | None = None,
        token: str | None = None,
        connections: int = 1,
        retries: int = DEFAULT_RETRIES,
        merge: bool = True,
    ) -> None:
        self._pool = Pool(grpc.aio, address, tls, token, connections, retries)
        options: dict[str, Any] = {"tls": tls, "token": token, "connections": connections}
        self._again = partial(type(self), address, retries=retries, **options, merge=merge)
        self._merger = Merger(partial(self._infer, IDENTIFY)) if merge else None

    async def identify(
        self,
        model: str,
        *,
        hits: ArrayLike,
        tracks: ArrayLike,
        hit_counts: ArrayLike | None = None,
        track_counts: ArrayLike | None = None,
        conditions: Mapping[str, float] | None = None,
        details: bool = False,
        version: int | None = None,
        checksum: str | None = None,
        timeout: float | None = None,
        priority: int | None = None,
    ) -> IdentifyReply:
        """See `Client.identify`."""
        deadline = deadline_in(timeout)
        alone = hit_counts is None and track_counts is None and not conditions
        if self._merger and alone and (event := small_event(hits, tracks)):
            route = Route(model, version, checksum, details, priority)
            return await self._merger.add(route, *event, deadline)
        given = IDENTIFY.named(
            hits, tracks, hit_counts, track_counts, conditions, details, priority
        )
        return await self._infer(IDENTIFY, model, version, checksum, given, deadline)

    async def filter_hits(
        self,
        model: str,
        *,
        hits: ArrayLike,
        cluster: ArrayLike,
        hit_counts: ArrayLike | None = None,
        cluster_counts: ArrayLike | None = None,
        efficiency: float | None = None,
        share_hits: bool = False,
        conditions: Mapping[str, float] | None = None,
        details: bool = False,
        version: int | None = None,
        checksum: str | None = None,
        timeout: float | None = None,
        priority: int | None = None,
    ) -> FilterReply:
        """See `Client.filter_hits`."""
        given = FILTER_HITS.named(
            hits,
            cluster,
            hit_counts,
            cluster_counts,
            efficiency,
            share_hits,
            conditions,
            details,
            priority,
        )
        return await self._infer(FILTER_HITS, model, version, checksum, given, deadline_in(timeout))

    async def run(
        self,
        model: str,
        *,
        version: int | None = None,
        checksum: str | None = None,
        timeout: float | None = None,
        **arrays: Any,
    ) -> Arrays:
        """See `Client.run`."""
        reply = await self._infer(RUN, model, version, checksum, arrays, deadline_in(timeout))
        return reply.arrays

    def identify_stream(
        self,
        model: str,
        requests: Requests,
        *,
        version: int | None = None,
        checksum: str | None = None,
        timeout: float | None = None,
        priority: int | None = None,
    ) -> AsyncIterator[IdentifyReply | RingserveError]:
        """See `Client.identify_stream`. ``requests`` may be asynchronous."""
        return self._stream(Outbox(IDENTIFY, model, version, checksum, timeout, priority), requests)

    def filter_hits_stream(
        self,
        model: str,
        requests: Requests,
        *,
        version: int | None = None,
        checksum: str | None = None,
        timeout: float | None = None,
        priority: int | None = None,
    ) -> AsyncIterator[FilterReply | RingserveError]:
        """See `Client.filter_hits_stream`. ``requests`` may be asynchronous."""
        return self._stream(
            Outbox(FILTER_HITS, model, version, checksum, timeout, priority), requests
        )

    def run_stream(
        self,
        model: str,
        requests: Requests,
        *,
        version: int | None = None,
        checksum: str | None = None,
        timeout: float | None = None,
        priority: int | None = None,
    ) -> AsyncIterator[RunReply | RingserveError]:
        """See `Client.run_stream`. ``requests`` may be asynchronous."""
        return self._stream(Outbox(RUN, model, version, checksum, timeout, priority), requests)

    async def models(self, timeout: float | None = None) -> list[ModelInfo]:
        """See `Client.models`."""
        deadline = deadline_in(timeout)
        return await self._call("ListModels", b"", listed_models, deadline)

    async def close(self) -> None:
        for connection in self._pool.release():
            await connection.channel.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has the same settings, and opens connections of its own."""
        return self._again, ()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _infer[R: Reply](
        self,
        method: Method[R],
        model: str,
        version: int | None,
        checksum: str | None,
        given: Mapping[str, Any],
        deadline: float | None,
    ) -> R:
        request = Request(method, model, version, given, None, checksum)
        return await self._call(method.name, request.data, request.decode, deadline, request.pinned)

    async def _call[T](
        self,
        name: str,
        data: bytes,
        decode: Callable[[bytes], T],
        deadline: float | None,
        pinned: bool = False,
    ) -> T:
        connection, retries = self._pool.pick(), None
        while True:
            try:
                call = connection.methods[name]
                reply = decode(
                    await call(data, timeout=time_left(deadline), metadata=self._pool.headers)
                )
                connection.server.misses = 0
                return reply
            except (grpc.RpcError, RingserveError) as failure:
                retries = retries or Retries(self._pool, deadline, pinned)
                pause = retries.pause_after(connection, failure)
            await asyncio.sleep(pause)
            connection = retries.pick()

    async def _stream[R: Reply](
        self, outbox: Outbox[R], requests: Requests
    ) -> AsyncIterator[R | RingserveError]:
        async def encoded() -> AsyncIterator[bytes]:
            with outbox.keeping_errors():
                if isinstance(requests, AsyncIterable):
                    async for request in requests:
                        yield outbox.encode(request)
                else:
                    for request in requests:
                        yield outbox.encode(request)

        connection = self._pool.pick()
        call = connection.methods[outbox.method.stream_name](encoded(), metadata=self._pool.headers)
        try:
            async for reply in call:
                yield outbox.decode(connection, reply)
        except grpc.RpcError as failure:
            raise connection.error(failure) from None
        finally:
            call.cancel()
        outbox.finish()
