"""How many threads a model gets, and what they do while the device is busy."""

import asyncio
import math
import os
import sys
import threading
from pathlib import Path

import pytest
from nearest_model import labelled, write_nearest

from ringserve.batch import UNLIMITED
from ringserve.runtime import load
from ringserve.runtime.engines.device_thread import on_device
from ringserve.server import settings
from ringserve.server.job import Job
from ringserve.server.model import Model

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs affinities and /proc")


def test_the_next_batch_gets_its_features_while_the_device_is_busy(tmp_path):
    pipeline = load(write_nearest(tmp_path), offload="all")
    # So many workers that a model on the CPU would get one thread.
    batcher = Model(pipeline, settings.Settings(workers=4096)).batcher
    batch = pipeline.admit({"hits": [], "tracks": labelled(3)["tracks"]}, UNLIMITED)
    compute, begun, free = pipeline.compute, threading.Semaphore(0), threading.Event()
    pipeline.compute = lambda *work: begun.release() or compute(*work)

    def submit():
        answered = asyncio.Future()
        batcher.submit(Job(pipeline, batch, math.inf, 0, "caller", answered.set_result))
        return answered

    async def scenario():
        busy = threading.Event()
        blocker = asyncio.create_task(
            asyncio.to_thread(on_device, lambda: busy.set() or free.wait(120))
        )
        await asyncio.to_thread(busy.wait)
        calls = []
        for _ in range(2):
            calls.append(submit())
            assert await asyncio.to_thread(begun.acquire, timeout=120)
        calls += [submit() for _ in range(5)]
        assert not any(call.done() for call in calls)
        free.set()
        assert await blocker
        return [answer.batch_requests for (answer,) in await asyncio.gather(*calls)]

    try:
        assert asyncio.run(scenario()) == [1, 1, 5, 5, 5, 5, 5]
    finally:
        free.set()


@linux_only
@pytest.mark.parametrize(("quota", "cores"), [("max 100000", 6), ("250000 100000", 3)])
def test_threads_follow_the_affinity_and_the_quota(monkeypatch, tmp_path, quota, cores):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(settings, "_CPU_QUOTAS", ((tmp_path / "cpu.max",),))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(6)))
    monkeypatch.setenv("OMP_NUM_THREADS", "2,1")
    assert settings.Settings().model_threads == 2
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert settings.Settings().model_threads == cores
    assert settings.Settings(workers=3).model_threads == cores // 3


@linux_only
def test_no_library_starts_a_thread_pool_of_its_own(serve, monkeypatch):
    def threads(**environment):
        server = serve("--only", "meg2", "--poll", 0, environment=environment)
        names = [
            file.read_text() for file in Path(f"/proc/{server.process.pid}").glob("task/*/comm")
        ]
        # A thread keeps its parent's name unless it takes one, as gRPC's do.
        return names.count(names[0])

    names = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")
    for name in names:
        monkeypatch.delenv(name, raising=False)
    assert threads() == threads(**dict.fromkeys(names, "1"))
