"""A second load on the same server, from a process of its own."""

import multiprocessing
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.synchronize import Event

from ringserve.bench.generator import measure
from ringserve.bench.load import Load
from ringserve.bench.protocols import Target
from ringserve.bench.workload import Request

_SPAWN = multiprocessing.get_context("spawn")


@contextmanager
def saturated(address: str, model: str, requests: list[Request], load: Load) -> Iterator[None]:
    """Keep ``model`` busy while the block runs, which must be for less than ``load`` lasts."""
    begun = _SPAWN.Event()
    process = _SPAWN.Process(target=_saturate, args=(address, model, requests, load, begun))
    process.start()
    try:
        if not begun.wait(120):
            raise SystemExit("the second load did not start")
        yield
        if not process.is_alive():
            raise SystemExit("the second load ended early")
    finally:
        process.kill()
        process.join()


def _saturate(address: str, model: str, requests: list[Request], load: Load, begun: Event) -> None:
    target = Target.of(model, requests)
    (trial,) = measure(address, [target], Load(seconds=0.05, warm_up=0))
    if not trial.failed:
        begun.set()
        measure(address, [target], load)
