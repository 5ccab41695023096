"""The one thread that touches the device.

ONNX Runtime keeps CUDA graphs by thread, and while one is being captured, allocating or freeing
on any other thread breaks it. So loading, running and unloading all queue up here.
"""

import atexit
import threading
import traceback
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

# Unlike an executor's queue, this one is safe to fill from a finaliser.
_jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
_unstarted = threading.Lock()


def on_device[T](job: Callable[[], T]) -> T:
    """Run ``job`` on the device's thread, and wait for it. A job must not call this."""
    if _unstarted.acquire(blocking=False):
        threading.Thread(target=_work, name="device", daemon=True).start()
        # A daemon thread that is still freeing tensors as Python ends aborts the process.
        atexit.register(on_device, lambda: None)
    outcome: Future[T] = Future()
    _jobs.put((job, outcome))
    return outcome.result()


def free_with(owner: object, *releases: Callable[[], None]) -> None:
    """Have the device's thread call each of ``releases`` once ``owner`` is gone."""
    for release in releases:
        weakref.finalize(owner, _jobs.put, (release, Future())).atexit = False


def _work() -> None:
    while True:
        _settle(*_jobs.get())


def _settle[T](job: Callable[[], T], outcome: Future[T]) -> None:
    try:
        outcome.set_result(job())
    except BaseException as error:
        # Its frames hold device memory, which the caller's thread must not be the one to free.
        traceback.clear_frames(error.__traceback__)
        outcome.set_exception(error)
