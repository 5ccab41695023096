import json

import pytest

from ringserve.cli.main import main
from ringserve.client import Client, InvalidArgumentError
from ringserve.server.scrape import scrape

from fake_model import request


def test_metrics_and_status_report_what_was_served(serve_fake, capsys):
    server = serve_fake()
    with Client(server.address) as client:
        for _ in range(3):
            counts = {"hit_counts": [5, 0], "track_counts": [1, 1]}
            client.identify("fake", **request(1, 2, hits=5, seconds=0.01), **counts)
        with pytest.raises(InvalidArgumentError):
            client.identify("fake", hits=[[1, 2, 3]], tracks=[])
    found = scrape(server.metrics_address)
    model = {"model": "fake", "version": "1"}
    assert found.total("requests_total", **model) == 3
    assert found.total("events_total", **model) == 6
    assert found.total("rows_total", array="hits", **model) == 15
    assert found.total("errors_total", code="INVALID_ARGUMENT", **model) == 1
    assert found.total("batch_size_bucket", le="1.0") == 0
    assert found.total("batch_size_bucket", le="2.0") == 3
    assert found.total("latency_seconds_bucket", stage="features", le="2e-05") == 3
    assert found.total("latency_seconds_bucket", stage="inference", le="0.015") == 0
    for stage in ("queue", "features", "inference", "request"):
        assert found.total("latency_seconds_count", stage=stage) == 3

    assert main(["status", server.metrics_address, "--seconds", "0.01", "--json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)["models"]
    assert (row["answered"], row["requests_per_s"], row["batch_size"]) == (3, 0, 2)
    assert row["p99_ms"] >= row["p50_ms"] >= 20
    assert main(["status", server.metrics_address, "--seconds", "0.01"]) == 0
    assert "fake" in capsys.readouterr().out


def test_status_of_the_wrong_port_says_which_port_it_wants(fake_server, capsys):
    for address in (fake_server.address, fake_server.http_address):
        assert main(["status", address]) == 1
        assert "--metrics-port" in capsys.readouterr().err
