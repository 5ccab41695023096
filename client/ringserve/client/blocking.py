"""The blocking client. It starts no event loop."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self

import grpc
from numpy.typing import ArrayLike

from ringserve.batch import Arrays, RingserveError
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


class Client:
    """A connection to one or several servers. Thread-safe, and it can be pickled.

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
        Further attempts after a server is unreachable or has no room, with growing pauses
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
        options: dict[str, Any] = {"tls": tls, "token": token, "connections": connections}
        self._again = partial(type(self), address, retries=retries, **options)

    def identify(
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
        """Species probabilities for each track.

        Parameters
        ----------
        model
            The model's name, such as ``"rich1"``.
        hits, tracks
            One row each, in mm, ns and GeV, of any numeric type and memory order.
            Awkward arrays, or lists of one array an event, get their answers in the same form.
        hit_counts, track_counts
            How many rows each event owns. Leave both out for one event.
        conditions
            Facts about the detector, such as ``{"refractive_index": 1.00138}``.
        details
            Whether the reply's ``arrays`` also hold each track's photons seen and expected.
        version
            The model's version. By default the newest.
        checksum
            Accept an answer only from a bundle with this checksum.
        timeout
            Seconds for the whole call, retries included.
        priority
            1 is served first. By default a call has the lowest priority.

        Raises
        ------
        RingserveError
            A subclass for each cause, such as `InvalidArgumentError`.
        """
        given = IDENTIFY.named(
            hits, tracks, hit_counts, track_counts, conditions, details, priority
        )
        return self._infer(IDENTIFY, model, version, checksum, given, timeout)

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
        conditions: Mapping[str, float] | None = None,
        details: bool = False,
        version: int | None = None,
        checksum: str | None = None,
        timeout: float | None = None,
        priority: int | None = None,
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
        model, conditions, details, version, checksum, timeout, priority
            As for `identify`.
        """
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
        return self._infer(FILTER_HITS, model, version, checksum, given, timeout)

    def run(
        self,
        model: str,
        *,
        version: int | None = None,
        checksum: str | None = None,
        timeout: float | None = None,
        **arrays: Any,
    ) -> Arrays:
        """Call any model, with the arguments and the result of its ``run`` in process.

        It also takes the ``version``, ``checksum``, ``timeout`` and ``priority`` of `identify`.
        """
        return self._infer(RUN, model, version, checksum, arrays, timeout).arrays

    def identify_stream(
        self,
        model: str,
        requests: Iterable[Mapping[str, Any]],
        *,
        version: int | None = None,
        checksum: str | None = None,
        timeout: float | None = None,
        priority: int | None = None,
    ) -> Iterator[IdentifyReply | RingserveError]:
        """Send many requests on one call, without waiting for each reply.

        Each request is a mapping of the arrays of `identify`, and ``timeout`` is the server's time
        for each. Replies come in the same order. A request that fails yields its error in its
        place; a broken connection raises, and is not retried.
        """
        return self._stream(Outbox(IDENTIFY, model, version, checksum, timeout, priority), requests)

    def filter_hits_stream(
        self,
        model: str,
        requests: Iterable[Mapping[str, Any]],
        *,
        version: int | None = None,
        checksum: str | None = None,
        timeout: float | None = None,
        priority: int | None = None,
    ) -> Iterator[FilterReply | RingserveError]:
        """As `identify_stream`, with the arrays and options of `filter_hits`."""
        return self._stream(
            Outbox(FILTER_HITS, model, version, checksum, timeout, priority), requests
        )

    def run_stream(
        self,
        model: str,
        requests: Iterable[Mapping[str, Any]],
        *,
        version: int | None = None,
        checksum: str | None = None,
        timeout: float | None = None,
        priority: int | None = None,
    ) -> Iterator[RunReply | RingserveError]:
        """As `identify_stream`, for any model. Each reply has its outputs in ``arrays``."""
        return self._stream(Outbox(RUN, model, version, checksum, timeout, priority), requests)

    def models(self, timeout: float | None = None) -> list[ModelInfo]:
        """Every version of every model that a server has."""
        deadline = deadline_in(timeout)
        return self._call("ListModels", b"", listed_models, deadline)

    def close(self) -> None:
        for connection in self._pool.release():
            connection.channel.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has the same settings, and opens connections of its own."""
        return self._again, ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _infer[R: Reply](
        self,
        method: Method[R],
        model: str,
        version: int | None,
        checksum: str | None,
        given: Mapping[str, Any],
        timeout: float | None,
    ) -> R:
        deadline = deadline_in(timeout)
        request = Request(method, model, version, given, None, checksum)
        return self._call(method.name, request.data, request.decode, deadline, request.pinned)

    def _call[T](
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
                reply = decode(call(data, timeout=time_left(deadline), metadata=self._pool.headers))
                connection.server.misses = 0
                return reply
            except (grpc.RpcError, RingserveError) as failure:
                retries = retries or Retries(self._pool, deadline, pinned)
                pause = retries.pause_after(connection, failure)
            time.sleep(pause)
            connection = retries.pick()

    def _stream[R: Reply](
        self, outbox: Outbox[R], requests: Iterable[Mapping[str, Any]]
    ) -> Iterator[R | RingserveError]:
        def encoded() -> Iterator[bytes]:
            with outbox.keeping_errors():
                yield from map(outbox.encode, requests)

        connection = self._pool.pick()
        call = connection.methods[outbox.method.stream_name](encoded(), metadata=self._pool.headers)
        try:
            for reply in call:
                yield outbox.decode(connection, reply)
        except grpc.RpcError as failure:
            raise connection.error(failure) from None
        finally:
            call.cancel()
        outbox.finish()
