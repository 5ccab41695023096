"""Bundles of the fake pipeline, and requests for it."""

import asyncio
import socket
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from ringserve.client import AsyncClient, Client
from ringserve.export.writer import Destination, write_bundle
from ringserve.runtime import Manifest
from ringserve.server.scrape import scrape

FOLDER = Path(__file__).parent
ENVIRONMENT = {"PYTHONPATH": str(FOLDER)}
RAISES, GIVES_NAN = 1, 2


def request(*marks, seconds=0.0, fault=0, hits=0):
    tracks = np.array([[mark, seconds, fault] for mark in marks or [0]], np.float32)
    return {"hits": np.zeros((hits, 2), np.float32), "tracks": tracks}


def marks(reply):
    return reply.probabilities[:, 0].tolist()


def write_fake(models, name="fake", note=b""):
    manifest = Manifest("fake", detector={})
    return write_bundle(
        Destination(models, name), manifest, {"note": note}, request(1, seconds=0.02)
    )


class Gate:
    """Holds the batches of `request` until `open`, or the end of the ``with`` block."""

    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._reached, self._opened = threading.Semaphore(0), threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def request(self, *marks, seconds=0.02, hits=0):
        """The server expects it to take ``seconds``, which must be enough to earn it a thread."""
        return request(*marks, seconds=seconds, fault=self._listener.getsockname()[1], hits=hits)

    def reached(self):
        """Wait until one more batch stands at the gate."""
        assert self._reached.acquire(timeout=120), "no batch came to the gate"

    def open(self):
        self._opened.set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.open()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                batch, _ = self._listener.accept()
                threading.Thread(target=self._hold, args=(batch,), daemon=True).start()

    def _hold(self, batch):
        with batch:
            self._reached.release()
            self._opened.wait()


@contextmanager
def busy(server, model="fake", seconds=0.02):
    """Takes one thread of ``model`` until the block ends, or the gate that it gives is opened."""
    with Client(server.address, retries=0) as client, Gate() as gate:
        arrays = gate.request(seconds=seconds)
        blocker = threading.Thread(target=client.identify, args=(model,), kwargs=arrays)
        blocker.start()
        try:
            gate.reached()
            yield gate
        finally:
            gate.open()
            blocker.join()


def behind_a_busy_model(server, scenario, queued=None, seconds=0.02):
    """Run ``scenario(client)`` with the fake's one thread taken, until ``queued`` requests wait."""

    async def run(gate):
        async with AsyncClient(server.address, merge=False, retries=0) as client:
            outcome = asyncio.ensure_future(scenario(client))
            if queued is not None:
                await asyncio.to_thread(wait_until_queued, server, queued)
                gate.open()
            return await outcome

    with busy(server, seconds=seconds) as gate:
        return asyncio.run(run(gate))


def wait_until_queued(server, count):
    eventually(lambda: metric(server, "queue_depth") == count)


def metric(server, name, **labels):
    return scrape(server.metrics_address).total(name, **labels)


def eventually(condition, seconds=60):
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.02)
