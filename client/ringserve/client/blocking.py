"""The blocking client. It starts no event loop."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import grpc
from numpy.typing import ArrayLike

from ringserve.batch import Arrays, RingserveError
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


class Client:
    """A connection to one or several servers. Thread-safe.

    Parameters
    ----------
    address
        ``HOST:PORT``, or several of them. Calls take turns over them, and over every address that
        a name resolves to.
    tls
        Use TLS with these settings.
    token
        The server's bearer token. Beyond this machine it is sent only over TLS.
    connections
        Connections to each address. A connection stays with one worker of a server.
    retries
        Further attempts after a server is unreachable or its queue is full, with growing pauses
        and always inside the call's timeout.
    """

    def __init__(
        self,
        address: str | Sequence[str] = DEFAULT_ADDRESS,
        *,
        tls: Tls | None = None,
        token: str | None = None,
        connections: int = 1,
        retries: int = DEFAULT_RETRIES,
    ) -> None:
        self._pool = Pool(grpc, address, tls, token, connections, retries)

    def identify(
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
        """Species probabilities for each track.

        Parameters
        ----------
        model
            The model's name, such as ``"rich1"``.
        hits, tracks
            One row each, in mm, ns and GeV, of any numeric type and memory order.
        hit_counts, track_counts
            How many rows each event owns. Leave both out for one event.
        version
            The model's version. By default the newest.
        timeout
            Seconds for the whole call, retries included.

        Raises
        ------
        RingserveError
            A subclass for each cause, such as `InvalidArgumentError`.
        """
        given = IDENTIFY.named(hits, tracks, hit_counts, track_counts)
        return self._infer(IDENTIFY, model, version, given, timeout)

    def filter_hits(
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
        """Which chamber hits belong to each cluster's positron.

        Parameters
        ----------
        hits, cluster
            Rows of wire id, z, t and of tile x, y, z, t, in mm and ns.
        hit_counts, cluster_counts
            How many rows each sample owns. Leave both out for one sample.
        efficiency
            The share of signal hits that the mask should keep. By default 0.98.
        share_hits
            Judge all of ``hits`` against each cluster of ``cluster_counts``. The reply has every
            hit's row for the first cluster, then for the second, and so on.
        model, version, timeout
            As for `identify`.
        """
        given = FILTER_HITS.named(hits, cluster, hit_counts, cluster_counts, efficiency, share_hits)
        return self._infer(FILTER_HITS, model, version, given, timeout)

    def run(
        self, model: str, *, version: int | None = None, timeout: float | None = None, **arrays: Any
    ) -> Arrays:
        """Call any model, with the arguments and the result of its ``run`` in process."""
        outputs: Arrays = self._infer(method_for(arrays), model, version, arrays, timeout).arrays
        return outputs

    def identify_stream(
        self,
        model: str,
        requests: Iterable[Mapping[str, Any]],
        *,
        version: int | None = None,
        timeout: float | None = None,
    ) -> Iterator[IdentifyReply | RingserveError]:
        """Send many requests on one call, without waiting for each reply.

        Each request is a mapping of the arrays of `identify`, and ``timeout`` is the server's time
        for each. Replies come in the same order. A request that fails yields its error in its
        place; a broken connection raises, and is not retried.
        """
        return self._stream(Outbox(IDENTIFY, model, version, timeout), requests)

    def filter_hits_stream(
        self,
        model: str,
        requests: Iterable[Mapping[str, Any]],
        *,
        version: int | None = None,
        timeout: float | None = None,
    ) -> Iterator[FilterReply | RingserveError]:
        """As `identify_stream`, with the arrays and options of `filter_hits`."""
        return self._stream(Outbox(FILTER_HITS, model, version, timeout), requests)

    def models(self, timeout: float | None = None) -> list[ModelInfo]:
        """Every version of every model that a server has."""
        return listed_models(
            self._call("ListModels", b"", self._pool.headers(), deadline_in(timeout))
        )

    def close(self) -> None:
        for connection in self._pool.connections:
            connection.channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _infer(
        self,
        method: Method[R],
        model: str,
        version: int | None,
        given: Mapping[str, Any],
        timeout: float | None,
    ) -> R:
        deadline, request = deadline_in(timeout), method.encode(model, version, given)
        headers = self._pool.headers(model, version, deadline)
        return method.decode(self._call(method.name, request, headers, deadline))

    def _call(
        self, name: str, request: bytes, headers: Headers | None, deadline: float | None
    ) -> bytes:
        pool, attempt = self._pool, 0
        while True:
            connection = pool.pick()
            try:
                reply: bytes = connection.methods[name](request, time_left(deadline), headers)
                return reply
            except grpc.RpcError as failure:
                time.sleep(pool.pause_after(connection, failure, attempt, deadline))
            attempt += 1

    def _stream(
        self, outbox: Outbox[R], requests: Iterable[Mapping[str, Any]]
    ) -> Iterator[R | RingserveError]:
        def encoded() -> Iterator[bytes]:
            with outbox.keeping_errors():
                yield from map(outbox.encode, requests)

        connection = self._pool.pick()
        call = connection.methods[outbox.method.stream_name](
            encoded(), metadata=self._pool.headers()
        )
        try:
            yield from map(outbox.decode, call)
        except grpc.RpcError as failure:
            raise connection.error(failure) from None
        finally:
            call.cancel()
        outbox.finish()
