"""Bundles of the fake pipeline, and requests for it."""

import asyncio
import time
from pathlib import Path

import numpy as np

from ringserve.client import AsyncClient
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


def behind_a_busy_model(server, scenario, seconds=0.6):
    """Run ``scenario(client)`` while the fake's one thread is taken."""

    async def run():
        async with AsyncClient(server.address, merge=False, retries=0) as client:
            await client.models()
            blocker = asyncio.create_task(client.identify("fake", **request(seconds=seconds)))
            await asyncio.sleep(0.1)
            outcome = await scenario(client)
            await blocker
            return outcome

    return asyncio.run(run())


def metric(server, name, **labels):
    return scrape(server.metrics_address).total(name, **labels)


def eventually(condition, seconds=60):
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.02)
