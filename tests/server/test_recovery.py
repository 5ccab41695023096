"""Frozen loops and workers, crowded probes, and an exit that nothing can hold up."""

import os
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
from probes import http_status

from ringserve.client import Client, NotFoundError

from fake_model import ENVIRONMENT, Gate, eventually, marks, metric, request, write_fake

PROBES = ("/v2/health/live", "/v2/health/ready", "/v2/models/fake/ready")


@contextmanager
def stuck(server, seconds):
    """A batch that does not end. If it claims to take no time, it runs on the event loop."""
    with Client(server.address, retries=0) as client, ThreadPoolExecutor() as pool, Gate() as gate:
        pool.submit(client.identify, "fake", **gate.request(seconds=seconds))
        gate.reached()
        yield


def children(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return [int(child) for task in tasks for child in (task / "children").read_text().split()]


@contextmanager
def suspended(pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)


def swap_second_version(models, tmp_path):
    """Gives version 2 other contents."""
    shutil.rmtree(models / "fake/2")
    write_fake(tmp_path / "elsewhere", note=b"other").rename(models / "fake/2")


def answers_without_the_swapped_version(server):
    with Client(server.address) as client:
        assert marks(client.identify("fake", **request(5))) == [5]
        with pytest.raises(NotFoundError):
            client.identify("fake", **request(), version=2)


def test_a_frozen_loop_fails_its_probes_and_cannot_hold_up_the_exit(serve_fake):
    server = serve_fake("--stall-limit", 600, "--grace", 0)
    with stuck(server, seconds=0):
        eventually(lambda: [http_status(server, path) for path in PROBES] == [503, 503, 400])
        assert metric(server, "ready") == 0
        assert server.stop() == 0
    assert "gate.recv" in server.wait_for("stop_forced")["at"]


def test_a_lone_frozen_worker_is_replaced_on_the_same_ports(serve_fake, fake_models, tmp_path):
    write_fake(fake_models, note=b"served")
    server = serve_fake("--stall-limit", 1, "--poll", 0)
    swap_second_version(fake_models, tmp_path)
    with stuck(server, seconds=0):
        assert "gate.recv" in server.wait_for("loop_frozen")["at"]
        assert server.wait_for("ready", count=2)["pid"] == server.process.pid
    answers_without_the_swapped_version(server)
    assert metric(server, "worker_restarts_total") == 1


def test_frozen_workers_are_not_ready_until_they_wake(serve_fake):
    server = serve_fake("--workers", 2, "--stall-limit", 600)
    with suspended(children(server.process.pid)):
        eventually(lambda: [http_status(server, path) for path in PROBES] == [200, 503, 400])
        assert metric(server, "ready") == metric(server, "workers") == 0
    eventually(lambda: [http_status(server, path) for path in PROBES] == [200, 200, 200])


def test_frozen_workers_are_replaced(serve_fake, fake_models, tmp_path):
    write_fake(fake_models, note=b"served")
    server = serve_fake("--workers", 2, "--stall-limit", 1, "--poll", 0, "--grace", 0)
    swap_second_version(fake_models, tmp_path)
    frozen = children(server.process.pid)
    for pid in frozen:
        os.kill(pid, signal.SIGSTOP)
    assert "frozen" in server.wait_for("worker_died", count=2)["reason"]
    eventually(lambda: metric(server, "workers") == 2)
    answers_without_the_swapped_version(server)

    replacements = children(server.process.pid)
    os.kill(replacements[0], signal.SIGSTOP)
    assert server.stop() == 0
    assert not [pid for pid in (*frozen, *replacements) if Path(f"/proc/{pid}").exists()]


def test_neither_a_running_batch_nor_a_hung_read_holds_up_the_exit(serve_fake, fake_models):
    server = serve_fake("--grace", 0, "--poll", 0.05)
    (fake_models / "fake/2").mkdir()
    os.mkfifo(pipe := fake_models / "fake/2/manifest.json")
    # Opening returns once the server has begun to read.
    with pipe.open("w"), stuck(server, seconds=0.02):
        assert server.stop() == 0


def test_a_first_start_shows_progress_and_leaves_no_compiler_behind(serve, tmp_path):
    environment = {"NUMBA_CACHE_DIR": str(tmp_path)}
    server = serve("--only", "rich1", environment=environment, until="compiling")
    compilers = children(server.process.pid)
    with suspended(compilers):
        assert [http_status(server, path) for path in PROBES[:2]] == [200, 503]
        assert server.stop() == 0
    assert compilers and not [pid for pid in compilers if Path(f"/proc/{pid}").exists()]


def test_idle_connections_cannot_take_the_probes_down(serve, fake_models):
    limited = {"prefix": ("prlimit", "--nofile=400"), "environment": ENVIRONMENT}
    server = serve("--models", fake_models, **limited)
    with ExitStack() as idle:
        for address in (server.http_address, server.metrics_address):
            host, port = address.split(":")
            crowd = [idle.enter_context(socket.create_connection((host, port))) for _ in range(300)]
            assert http_status(server, "/v2/health/ready") == 200
            assert metric(server, "ready") == 1
            assert crowd[0].recv(1) == b""
        assert len(list(Path(f"/proc/{server.process.pid}/task").iterdir())) < 200
