"""A thread that outlives a frozen event loop: it takes the signals, and bounds the exit."""

import asyncio
import math
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import NoReturn

from ringserve.runtime.precompile import stop_compiling
from ringserve.server import logs
from ringserve.server.settings import Settings
from ringserve.server.silence import Silence

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
# The loop's own shutdown gets this much beyond the grace time, to tell callers what became of them.
_LAST_REPLIES_S = 0.5


class Watchdog:
    """Make it on the main thread. ``replace`` must end this process."""

    def __init__(self, settings: Settings, replace: Callable[[], NoReturn]) -> None:
        self.silence = Silence(settings.stall_limit)
        self._settings, self._replace = settings, replace
        self._loop: asyncio.AbstractEventLoop | None = None
        self._stopping = asyncio.Event()
        self._signals, self._wake_up = socket.socketpair()
        self._wake_up.setblocking(False)
        for number in _STOP_SIGNALS:
            signal.signal(number, lambda number, _: self._wake_up.send(bytes([number])))
        self.take_signals()
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def watch_loop(self) -> asyncio.Event:
        """Watch the running loop from now on. The event is set when it is time to drain."""
        self._loop = asyncio.get_running_loop()
        return self._stopping

    def take_signals(self) -> None:
        """Call this again once a loop runs, since it takes them for itself."""
        # Python's handlers wait for the main thread, which may be stuck. This byte does not.
        signal.set_wakeup_fd(self._wake_up.fileno(), warn_on_full_buffer=False)

    def _watch(self) -> None:
        self._signals.settimeout(self.silence.step_s)
        give_up = math.inf
        while monotonic() < give_up:
            try:
                if set(self._signals.recv(64)) & set(_STOP_SIGNALS):
                    give_up = min(give_up, self._begin_drain())
            except TimeoutError:
                if self._loop and not self._loop.is_closed():
                    self.silence.step()
                    self._loop.call_soon_threadsafe(self.silence.reset)
            if self.silence.is_frozen and give_up == math.inf:
                _last_words("loop_frozen", seconds=self._settings.stall_limit, at=_main_stack())
                self._replace()
        _last_words("stop_forced", grace=self._settings.grace, at=_main_stack())
        end_process(0)

    def _begin_drain(self) -> float:
        """Returns the time by which the process must be gone."""
        if not self._loop:
            end_process(0)  # Until the models are loaded there is nothing to drain.
        self._loop.call_soon_threadsafe(self._stopping.set)
        return monotonic() + self._settings.drain_delay + self._settings.grace + _LAST_REPLIES_S


def end_process(status: int) -> NoReturn:
    """Python's own exit would wait for every batch that is running and every read that hangs."""
    stop_compiling()
    os._exit(status)


def _main_stack() -> str:
    frame = sys._current_frames()[threading.main_thread().ident or 0]
    return "".join(traceback.format_stack(frame, limit=6))


def _last_words(event: str, **fields: object) -> None:
    """On a thread, since it may be a full pipe for the log that froze the loop."""
    writer = threading.Thread(target=logs.error, args=(event,), kwargs=fields, daemon=True)
    with suppress(RuntimeError):
        writer.start()
        writer.join(0.5)
