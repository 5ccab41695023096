"""Calls that may hang, as any read of a network file system can."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from time import monotonic
from typing import Any

_MOST_HUNG = 256


class StillRunningError(Exception):
    """The call is slow, but not yet overdue."""


@dataclass
class _Call:
    future: "Future[Any]"
    began: float
    wanted: bool = True


class Patience:
    """Runs each call on a thread that can be left behind. Asking again resumes the same call."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_MOST_HUNG, "models")
        self._calls: dict[Hashable, _Call] = {}

    @property
    def waiting(self) -> bool:
        """Whether a call that was asked for since `forget_unwanted` has yet to give its result."""
        return any(call.wanted for call in self._calls.values())

    def call[T](self, key: Hashable, function: Callable[[], T], wait_s: float, limit_s: float) -> T:
        """The result of ``function``, which is waited for only the first time that it is asked.

        Raises `StillRunningError` after ``wait_s``, and TimeoutError once ``limit_s`` have passed.
        """
        if not (call := self._calls.get(key)):
            began = monotonic()
            call = self._calls[key] = _Call(self._threads.submit(function), began)
            wait([call.future], wait_s)
        call.wanted = True
        if call.future.done():
            result: T = self._calls.pop(key).future.result()
            return result
        if monotonic() - call.began < limit_s:
            raise StillRunningError
        raise TimeoutError(f"no answer in {limit_s:g} s; is the file system hung?")

    def forget_unwanted(self) -> None:
        """Drop the results that nobody has asked for since the last time."""
        self._calls = {
            key: call for key, call in self._calls.items() if call.wanted or not call.future.done()
        }
        for call in self._calls.values():
            call.wanted = False
