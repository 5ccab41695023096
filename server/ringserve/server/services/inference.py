"""The one path of a request, whichever protocol, transport and kind of call brought it.

A usual request goes from its bytes to its model's queue within one callback, and from its answer
to its reply within another. Only a large one gets a task, which does those steps on a thread.
"""

import asyncio
import math
from collections.abc import Callable, Coroutine
from functools import partial
from time import monotonic
from typing import Any

from ringserve.batch import RingserveError
from ringserve.server.answer import Answer
from ringserve.server.job import Job, Outcome, joined
from ringserve.server.memory import Lease
from ringserve.server.model import Model
from ringserve.server.protocols.parsing import LARGE_BYTES, parse
from ringserve.server.services.calls import Calls, for_caller
from ringserve.server.services.codec import Codec
from ringserve.server.services.expansion import expanded_bytes
from ringserve.server.services.queries import NO_MESSAGE
from ringserve.server.transports.interface import Call, Handler, Message, Method
from ringserve.server.transports.status import drop_cause


def unary_method(calls: Calls, codec: Codec) -> Method:
    return Method(partial(Request, calls, codec))


class Request(Handler):
    """Parses, validates, schedules, encodes and counts. By itself it handles a unary call."""

    _model: Model

    def __init__(self, calls: Calls, codec: Codec, call: Call) -> None:
        self._calls, self._codec, self._call = calls, codec, call
        self._stats, self._name, self._began = calls.unrouted, "", 0.0
        self._request: Any = None
        self._job: Job | None = None
        self._task: asyncio.Task[None] | None = None

    def on_message(self, message: Message, lease: Lease) -> None:
        calls = self._calls
        calls.accepted += 1
        self._began, self._lease = monotonic(), lease
        if lease.share is calls.memory.arriving:
            return self._start(self._unpack_large([message]))
        try:
            self._route(message)
            model = self._model
            # Under overload most calls end here, which costs less than validating them first.
            if self._deadline < math.inf and (
                error := model.batcher.screen(self._deadline, self._priority, self._call.peer)
            ):
                return self._fail(error)
            given = self._arguments()
            for flag in model.share_flags:
                if given.get(flag) and self._expanded(given) > LARGE_BYTES:
                    return self._start(self._expand(given))
            self._submit(self._admit(given))
        except Exception as cause:
            self._fail(for_caller(cause))

    def on_end(self) -> None:
        self._fail(NO_MESSAGE)

    def on_abort(self, error: RingserveError) -> None:
        if self._task:
            self._task.cancel()
        if self._job:
            self._model.batcher.withdraw(self._job)
        self._count(error)

    def _send(self, reply: bytes) -> None:
        self._call.answer(reply)

    def _send_error(self, error: RingserveError) -> None:
        self._call.finish(error)

    def _route(self, message: Message) -> None:
        self._request = parse(self._codec.request_type, message)
        self._name, version, timeout_us, self._priority = self._codec.target(self._request)
        self._model = self._calls.repository.find(self._name, version)
        self._stats, self._deadline = self._model.stats, self._call.deadline
        if timeout_us:
            self._deadline = min(self._deadline, self._began + 1e-6 * timeout_us)

    def _arguments(self) -> dict[str, Any]:
        given, self._request = self._codec.read(self._request, self._model.pipeline.signature)
        return given

    def _expanded(self, given: dict[str, Any]) -> int:
        return expanded_bytes(self._model.pipeline.signature, given, self._calls.limits)

    def _admit(self, given: dict[str, Any]) -> Job:
        pipeline, caller = self._model.pipeline, self._call.peer
        batch = pipeline.admit(given, self._calls.limits)
        return Job(pipeline, batch, self._deadline, self._priority, caller, self._answered)

    def _submit(self, job: Job) -> None:
        self._job = job
        self._model.batcher.submit(job)

    def _answered(self, outcome: Outcome) -> None:
        if isinstance(outcome, RingserveError):
            return self._fail(outcome)
        nbytes = 0
        for part in outcome:
            for rows in part.outputs.values():
                nbytes += rows.nbytes
        if nbytes > LARGE_BYTES:
            return self._start(self._encode_large(outcome))
        try:
            self._succeed(*self._encode(outcome))
        except Exception as cause:
            self._fail(for_caller(cause))

    def _encode(self, parts: list[Answer]) -> tuple[Answer, bytes]:
        answer = joined(parts)
        parts.clear()
        return answer, self._codec.reply(self._request, self._model, answer)

    def _succeed(self, answer: Answer, reply: bytes) -> None:
        assert self._job
        self._stats.count_answer(self._job.batch, answer, monotonic() - self._began)
        self._request = self._job = self._task = None
        self._lease.resize(len(reply))
        self._send(reply)

    def _fail(self, error: RingserveError) -> None:
        self._send_error(error)
        self._count(error)

    def _count(self, error: RingserveError) -> None:
        seconds = monotonic() - self._began if self._began else 0.0
        self._stats.count_error(error.code, seconds, drop_cause(error))
        self._calls.refusals.note(self._call, error, self._name, self._request)
        # These lead back here, and would hold the rows until the collector next ran.
        self._request = self._job = self._task = None

    def _start(self, steps: Coroutine[Any, Any, None]) -> None:
        self._task = asyncio.create_task(steps)
        self._task.add_done_callback(self._end_of_task)

    def _end_of_task(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and isinstance(cause := task.exception(), Exception):
            if task is self._task:
                self._fail(for_caller(cause))
            cause.__traceback__ = None

    async def _unpack_large(self, message: list[Message]) -> None:
        """The message comes in a list, so that it can be freed once it is parsed."""
        await self._on_thread(lambda: self._route(message.pop()))
        await self._expand(await self._on_thread(self._arguments))

    async def _expand(self, given: dict[str, Any]) -> None:
        if granted := self._lease.move(self._calls.memory.expanded, self._expanded(given)):
            await granted
        self._submit(await self._on_thread(partial(self._admit, given)))
        self._call.read_on()

    async def _encode_large(self, parts: list[Answer]) -> None:
        self._succeed(*await self._on_thread(partial(self._encode, parts)))

    def _on_thread[T](self, work: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._calls.large_work, work)
