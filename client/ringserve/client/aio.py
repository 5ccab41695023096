"""The asyncio client."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import grpc
from numpy.typing import ArrayLike

from ringserve.batch import Arrays, RingserveError
from ringserve.batch.convert import as_rows
from ringserve.client.merging import SMALL_BYTES, Merger
from ringserve.client.methods import FILTER_HITS, IDENTIFY, Method, R, method_for
from ringserve.client.pool import (
    DEFAULT_ADDRESS,
    DEFAULT_RETRIES,
    Headers,
    Pool,
    deadline_in,
    time_left,
)
from ringserve.client.replies import FilterReply, IdentifyReply, ModelInfo, listed_models
from ringserve.client.security import Tls
from ringserve.client.streaming import Outbox

Requests = Iterable[Mapping[str, Any]] | AsyncIterable[Mapping[str, Any]]


class AsyncClient:
    """`Client` for asyncio, with the same parameters and methods. Use it from one event loop.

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
        self._merger = Merger(partial(self._infer, IDENTIFY)) if merge else None

    async def identify(
        self,
        model: str,
        *,
        hits: ArrayLike,
        tracks: ArrayLike,
        hit_counts: ArrayLike | None = None,
        track_counts: ArrayLike | None = None,
        version: int | None = None,
        timeout: float | None = None,
    ) -> IdentifyReply:
        """See `Client.identify`."""
        deadline = deadline_in(timeout)
        if self._merger and hit_counts is None and track_counts is None:
            hits, tracks = as_rows("hits", hits), as_rows("tracks", tracks)
            if hits.ndim == tracks.ndim == 2 and hits.nbytes + tracks.nbytes <= SMALL_BYTES:
                return await self._merger.add(model, version, hits, tracks, deadline)
        given = IDENTIFY.named(hits, tracks, hit_counts, track_counts)
        return await self._infer(IDENTIFY, model, version, given, deadline)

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
        version: int | None = None,
        timeout: float | None = None,
    ) -> FilterReply:
        """See `Client.filter_hits`."""
        given = FILTER_HITS.named(hits, cluster, hit_counts, cluster_counts, efficiency, share_hits)
        return await self._infer(FILTER_HITS, model, version, given, deadline_in(timeout))

    async def run(
        self, model: str, *, version: int | None = None, timeout: float | None = None, **arrays: Any
    ) -> Arrays:
        """See `Client.run`."""
        reply = await self._infer(method_for(arrays), model, version, arrays, deadline_in(timeout))
        outputs: Arrays = reply.arrays
        return outputs

    def identify_stream(
        self,
        model: str,
        requests: Requests,
        *,
        version: int | None = None,
        timeout: float | None = None,
    ) -> AsyncIterator[IdentifyReply | RingserveError]:
        """See `Client.identify_stream`. ``requests`` may be asynchronous."""
        return self._stream(Outbox(IDENTIFY, model, version, timeout), requests)

    def filter_hits_stream(
        self,
        model: str,
        requests: Requests,
        *,
        version: int | None = None,
        timeout: float | None = None,
    ) -> AsyncIterator[FilterReply | RingserveError]:
        """See `Client.filter_hits_stream`. ``requests`` may be asynchronous."""
        return self._stream(Outbox(FILTER_HITS, model, version, timeout), requests)

    async def models(self, timeout: float | None = None) -> list[ModelInfo]:
        """See `Client.models`."""
        return listed_models(
            await self._call("ListModels", b"", self._pool.headers(), deadline_in(timeout))
        )

    async def close(self) -> None:
        for connection in self._pool.connections:
            await connection.channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _infer(
        self,
        method: Method[R],
        model: str,
        version: int | None,
        given: Mapping[str, Any],
        deadline: float | None,
    ) -> R:
        request = method.encode(model, version, given)
        headers = self._pool.headers(model, version, deadline)
        return method.decode(await self._call(method.name, request, headers, deadline))

    async def _call(
        self, name: str, request: bytes, headers: Headers | None, deadline: float | None
    ) -> bytes:
        pool, attempt = self._pool, 0
        while True:
            connection = pool.pick()
            try:
                reply: bytes = await connection.methods[name](
                    request, timeout=time_left(deadline), metadata=headers
                )
                return reply
            except grpc.RpcError as failure:
                pause = pool.pause_after(connection, failure, attempt, deadline)
            await asyncio.sleep(pause)
            attempt += 1

    async def _stream(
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
        call = connection.methods[outbox.method.stream_name](
            encoded(), metadata=self._pool.headers()
        )
        try:
            async for reply in call:
                yield outbox.decode(reply)
        except grpc.RpcError as failure:
            raise connection.error(failure) from None
        finally:
            call.cancel()
        outbox.finish()
