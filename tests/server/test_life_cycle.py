"""Start, reload, drain and workers."""

import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from probes import http_status

from ringserve.client import Client, NotFoundError, UnavailableError

from fake_model import busy, eventually, marks, metric, request, wait_until_queued, write_fake


def health(server):
    with grpc.insecure_channel(server.address) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    return health_pb2.HealthCheckResponse.ServingStatus.Name(reply.status)


def test_a_ready_server_says_so_and_describes_itself(fake_server):
    paths = ("/v2/health/live", "/v2/health/ready", "/v2/repository/models/x/load")
    assert [http_status(fake_server, path) for path in paths] == [200, 200, 404]
    models = ("fake", "fake/versions/1", "fake/versions/2", "absent")
    ready = [http_status(fake_server, f"/v2/models/{model}/ready") for model in models]
    assert ready == [200, 200, 400, 400]
    assert health(fake_server) == "SERVING"
    with grpc.insecure_channel(fake_server.address) as channel:
        ask = reflection_pb2.ServerReflectionRequest(
            file_containing_symbol="ringserve.v1.Inference"
        )
        (reply,) = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(
            iter([ask])
        )
    assert b"IdentifyStream" in reply.file_descriptor_response.file_descriptor_proto[0]


def test_all_three_ports_listen_on_loopback_by_default(fake_server):
    addresses = (fake_server.address, fake_server.http_address, fake_server.metrics_address)
    ports = {f"{int(address.rpartition(':')[2]):04X}" for address in addresses}
    listening = {}
    for table in Path("/proc/net").glob("tcp*"):
        for line in table.read_text().splitlines()[1:]:
            host, port = line.split()[1].split(":")
            if line.split()[3] == "0A" and port in ports:
                listening[port] = host[-8:]
    assert listening == dict.fromkeys(ports, "0100007F")


@pytest.mark.parametrize("workers", [1, 2])
def test_a_port_in_use_is_an_error(serve_fake, workers):
    first = serve_fake("--workers", workers)
    with pytest.raises(UnavailableError, match=r"cannot listen on .* --port"):
        serve_fake("--workers", workers, "--port", first.port)


def test_options_come_from_the_environment_and_wrong_ones_are_named(serve_fake):
    with pytest.raises(UnavailableError, match="RINGSERVE_WORKERS cannot be 'many'"):
        serve_fake(RINGSERVE_WORKERS="many")
    with pytest.raises(UnavailableError, match="has no absent"):
        serve_fake(RINGSERVE_ONLY="fake, absent")


def test_sigterm_turns_readiness_off_while_requests_are_still_taken(serve_fake):
    server = serve_fake("--drain-delay", 600)
    server.process.terminate()
    server.wait_for("draining")
    assert http_status(server, "/v2/health/ready") == 503
    assert http_status(server, "/v2/health/live") == 200
    assert health(server) == "NOT_SERVING"
    with Client(server.address, retries=0) as client:
        assert marks(client.identify("fake", **request(3))) == [3]
    server.process.kill()


def test_sigterm_finishes_accepted_work(serve_fake):
    server = serve_fake("--threads", 1, "--grace", 600)
    with Client(server.address, retries=0) as client, ThreadPoolExecutor() as pool:
        with busy(server):
            arrays = [request(i, seconds=0.01) for i in range(3)]
            calls = [pool.submit(client.identify, "fake", **each) for each in arrays]
            wait_until_queued(server, 3)
            server.process.terminate()
            server.wait_for("draining")
        assert [marks(call.result()) for call in calls] == [[0], [1], [2]]
    assert server.process.wait(60) == 0


@pytest.mark.parametrize(("level", "lines"), [("info", 2), ("warning", 1)])
def test_the_log_level_hides_what_is_less_severe(tmp_path, level, lines):
    ports = ("--port=0", "--http-port=0", "--metrics-port=0")
    options = (*ports, f"--models={tmp_path}", f"--log-level={level}")
    command = [sys.executable, "-m", "ringserve.cli", "serve", *options]
    said = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    assert len(said) == lines and "has no bundle" in said[-1]


def test_a_new_version_is_swapped_in_and_the_old_can_be_pinned(serve_fake, fake_models):
    server = serve_fake("--poll", 0.05)
    with Client(server.address) as client:
        old = client.identify("fake", **request()).model
        write_fake(fake_models, note=b"new")
        eventually(lambda: client.identify("fake", **request()).model.version == 2)
        assert client.identify("fake", **request()).model.checksum != old.checksum
        assert client.identify("fake", **request(), version=1).model == old
        with pytest.raises(NotFoundError, match="no version 7; it has 1, 2"):
            client.identify("fake", **request(), version=7)

        shutil.rmtree(fake_models / "fake/2")
        server.wait_for("model_unloaded", version=2)
        assert client.identify("fake", **request()).model == old


def test_a_half_copied_or_corrupt_version_is_reported_and_the_old_stays(serve_fake, fake_models):
    server = serve_fake("--poll", 0.05)
    good, new = fake_models / "fake/1", fake_models / "fake/2"
    with Client(server.address) as client:

        def refused_for(reason):
            eventually(lambda: any(reason in line.get("reason", "") for line in server.log))
            assert client.identify("fake", **request()).model.version == 1
            assert metric(server, "bundle_refused") == 1

        shutil.copytree(good, new, ignore=lambda *_: ["note"])
        refused_for("lacks 'note'")
        (new / "note").write_text("corrupt")
        refused_for("does not match its checksum")
        manifest = json.loads((good / "manifest.json").read_text())
        manifest["files"] = {"../1/note": manifest["files"]["note"]}
        (new / "manifest.json").write_text(json.dumps(manifest))
        refused_for("points outside its folder")

        shutil.copytree(good, new, dirs_exist_ok=True)
        eventually(lambda: client.identify("fake", **request()).model.version == 2)
        assert metric(server, "bundle_refused") == 0


def test_workers_share_a_port_merge_metrics_and_are_restarted(serve_fake):
    server = serve_fake("--workers", 2)
    with Client(server.address, connections=8) as client:
        for i in range(40):
            assert marks(client.identify("fake", **request(i))) == [i]
        assert metric(server, "requests_total") == 40
        os.kill(server.wait_for("worker_ready", worker=0)["pid"], signal.SIGKILL)
        for i in range(40):
            assert marks(client.identify("fake", **request(i))) == [i]
    server.wait_for("worker_ready", count=2, worker=0)
    assert metric(server, "requests_total") == 80
    assert metric(server, "worker_restarts_total") == 1
    assert metric(server, "workers") == 2
    assert server.stop() == 0


def test_a_lost_models_folder_raises_its_gauge_and_answers_go_on(serve_fake, fake_models):
    server = serve_fake("--poll", 0.05)
    fake_models.rename(fake_models.with_name("away"))
    server.wait_for("reload_failed")
    assert metric(server, "bundle_missing", model="fake") == metric(server, "ready") == 1
    with Client(server.address) as client:
        assert marks(client.identify("fake", **request(4))) == [4]
