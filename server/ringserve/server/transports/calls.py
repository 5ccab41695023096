"""The one path of a request, whichever protocol and kind of call brought it."""

import asyncio
import copy
import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from time import monotonic, time
from typing import Any, Protocol, TypeAlias

import grpc

from ringserve.batch import (
    Batch,
    DeadlineExceededError,
    InternalError,
    NotFoundError,
    ResourceExhaustedError,
    RingserveError,
    Signature,
)
from ringserve.server import logs
from ringserve.server.answer import Answer
from ringserve.server.gathering import Arrivals
from ringserve.server.model import Model
from ringserve.server.protocols.parsing import LARGE_BYTES, parse, version_number
from ringserve.server.repository import Repository
from ringserve.server.settings import Settings
from ringserve.server.tally import Tally
from ringserve.server.transports.turnstile import Turnstile
from ringserve.v1.raw import MODEL_HEADER, RETRY_TRAILER, TOO_LARGE_TRAILER

Context = grpc.aio.ServicerContext[Any, Any]
Handler: TypeAlias = "grpc.RpcMethodHandler[bytes, bytes]"


class Codec(Protocol):
    """How one protocol's messages map to the data model."""

    request_type: Any

    def target(self, request: Any) -> tuple[str, int, int, int]:
        """The model, its version, the request's own timeout in µs and its priority; 0 for none."""

    def arguments(self, request: Any, signature: Signature) -> dict[str, Any]: ...

    def without_rows(self, request: Any) -> Any:
        """What the reply needs of it. Only this waits in the queue beside the batch."""

    def reply(self, request: Any, model: Model, answer: Answer) -> bytes: ...

    def stream_reply(self, reply: bytes) -> bytes: ...

    def stream_error(self, request: Any | None, error: RingserveError) -> bytes: ...


class Calls:
    """Parses, validates, schedules, encodes and counts."""

    def __init__(self, repository: Repository, settings: Settings) -> None:
        self.repository = repository
        self.unrouted = Tally()
        """Errors of requests that named no served model. Callers' text never becomes a label."""
        self.accepted = 0
        """Inference requests read so far, whatever became of them."""
        self._limits = settings.limits
        self._turnstile = Turnstile(settings.queue_mib << 20)
        self._arrivals: defaultdict[Codec, Arrivals] = defaultdict(Arrivals)

    def unary(self, codec: Codec) -> Handler:
        arrivals = self._arrivals[codec]

        async def read(context: Context) -> bytes:
            # grpc.aio never frees a read that is cancelled, nor the message in it.
            return await arrivals.read(asyncio.shield(context.read())) or b""

        async def handle(_: object, context: Context) -> bytes:
            deadline = deadline_of(context)
            # Under overload most calls end here, which costs less than reading them first.
            named = self._model_in_header(context) if deadline < math.inf else None
            if named:
                try:
                    named.lane.screen(deadline - monotonic(), arrivals)
                except DeadlineExceededError as error:
                    named.lane.tally.errors[error.code] += 1
                    return refuse(context, error)
            try:
                return await self.answer(codec, await read(context), deadline, screened=named)
            except RingserveError as error:
                return refuse(context, error)

        # The same on the wire as a unary method, but it leaves the reading to us.
        return grpc.stream_unary_rpc_method_handler(handle)

    def _model_in_header(self, context: Context) -> Model | None:
        headers: Any = context.invocation_metadata()
        name, _, version = dict(headers).get(MODEL_HEADER, "").partition("/")
        try:
            return self.repository.find(name, version_number(version)) if name else None
        except NotFoundError:
            return None

    async def answer(
        self,
        codec: Codec,
        data: bytes,
        deadline: float,
        on_stream: bool = False,
        screened: Model | None = None,
    ) -> bytes:
        """The encoded reply to ``data``. On a stream an error is a reply too; else it is raised."""
        began, tally, request = monotonic(), self.unrouted, None
        self.accepted += 1
        arrivals = self._arrivals[codec]
        large = len(data) > LARGE_BYTES
        try:
            async with self._turnstile.turn(len(data)) if large else nullcontext():
                request = parse(codec.request_type, data)
                del data
                name, version, timeout_us, _ = codec.target(request)
                model = self.repository.find(name, version)
                tally = model.lane.tally
                if timeout_us:
                    deadline = min(deadline, began + 1e-6 * timeout_us)
                if timeout_us or model is not screened:
                    model.lane.screen(deadline - monotonic(), arrivals)
                if large:
                    batch = await asyncio.to_thread(self._admit, codec, request, model)
                else:
                    batch = self._admit(codec, request, model)
                request = codec.without_rows(request)
            answer = await model.lane.submit(batch, deadline, arrivals)
            if large:
                reply = await asyncio.to_thread(codec.reply, request, model, answer)
            else:
                reply = codec.reply(request, model, answer)
        except asyncio.CancelledError:
            tally.errors["CANCELLED"] += 1
            raise
        except Exception as cause:
            # No name here may outlive this block with the error: through its traceback that would
            # be a cycle, and hold the whole request until the collector next ran.
            tally.errors[cause.code if isinstance(cause, RingserveError) else "INTERNAL"] += 1
            tally.failed_s += monotonic() - began
            if on_stream:
                return codec.stream_error(request, _for_caller(cause))
            raise _for_caller(cause) from None
        _count(tally, batch, answer, monotonic() - began)
        return codec.stream_reply(reply) if on_stream else reply

    def _admit(self, codec: Codec, request: Any, model: Model) -> Batch:
        pipeline = model.pipeline
        return pipeline.admit(codec.arguments(request, pipeline.signature), self._limits)


def _count(tally: Tally, batch: Batch, answer: Answer, seconds: float) -> None:
    tally.events += batch.events
    for name, rows in batch.arrays.items():
        tally.rows[name] += len(rows)
    tally.queue.observe(answer.queue_s)
    tally.features.observe(answer.features_s)
    tally.inference.observe(answer.inference_s)
    tally.request.observe(seconds)
    tally.last_answer = time()


def _for_caller(cause: Exception) -> RingserveError:
    if isinstance(cause, RingserveError):
        return copy.copy(cause)
    logs.error("request_failed", cause)
    return InternalError("the server failed on this request; see its log")


def deadline_of(context: Context) -> float:
    remaining = context.time_remaining()
    return math.inf if remaining is None else monotonic() + remaining


def refuse(context: Context, error: RingserveError) -> bytes:
    """End a call with the status of ``error``. Cheaper than ``abort``, which raises."""
    context.set_code(grpc.StatusCode[error.code])
    context.set_details(str(error))
    if isinstance(error, ResourceExhaustedError):
        context.set_trailing_metadata(((RETRY_TRAILER, "1"),))
    elif isinstance(error, DeadlineExceededError) and error.too_large:
        context.set_trailing_metadata(((TOO_LARGE_TRAILER, "1"),))
    return b""


def query(respond: Callable[[bytes], Any]) -> Handler:
    """The handler of a call that only describes the server."""

    async def handle(data: bytes, context: Context) -> bytes:
        try:
            return bytes(respond(data).SerializeToString())
        except RingserveError as error:
            return refuse(context, error)

    return grpc.unary_unary_rpc_method_handler(handle)


def refusal(error: RingserveError) -> Handler:
    """The handler that ends a call of any kind with ``error``, without reading it."""

    async def handle(_: object, context: Context) -> None:
        refuse(context, error)

    return grpc.stream_stream_rpc_method_handler(handle)
