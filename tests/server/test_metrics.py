import json
import operator

import pytest
from prometheus_client.samples import Sample

from ringserve.bench.workload import usual_requests
from ringserve.cli.main import main
from ringserve.client import Client, InvalidArgumentError
from ringserve.server.scrape import Scrape, activity, scrape

from fake_model import request


def test_metrics_and_status_report_what_was_served(serve_fake, capsys):
    server = serve_fake()
    with Client(server.address) as client:
        for _ in range(3):
            counts = {"hit_counts": [5, 0], "track_counts": [1, 1]}
            client.identify("fake", **request(1, 2, hits=5), **counts)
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
    spent = {}
    for stage in ("queue", "features", "inference", "request"):
        assert found.total("latency_seconds_count", stage=stage) == 3
        spent[stage] = found.total("latency_seconds_sum", stage=stage)
    assert spent["features"] == 0 < spent["inference"] < spent["request"] - spent["queue"]

    assert main(["status", server.metrics_address, "--seconds", "0.01", "--json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)["models"]
    assert (row["answered"], row["requests_per_s"], row["batch_size"]) == (3, 0, 2)
    assert main(["status", server.metrics_address, "--seconds", "0.01"]) == 0
    assert "fake" in capsys.readouterr().out


def test_status_gives_the_rates_and_latencies_between_two_scrapes():
    def at(time, quick, slow):
        model, stage = {"model": "m", "version": "1"}, {"stage": "request"}
        below = {"0.01": quick, "0.02": quick + slow, "+Inf": quick + slow}
        samples = [
            ("model_info", {}, 1),
            ("requests_total", {}, quick + slow),
            ("latency_seconds_count", stage, quick + slow),
            *(("latency_seconds_bucket", stage | {"le": le}, n) for le, n in below.items()),
        ]
        return Scrape([Sample(f"ringserve_{n}", model | more, v) for n, more, v in samples], time)

    (row,) = activity(at(10.0, 1000, 0), at(12.0, 1050, 50))
    assert row["requests_per_s"] == 50
    assert (row["p50_ms"], row["p99_ms"]) == pytest.approx((10, 19.8))


def test_the_answers_metrics_add_up_the_replies(serve):
    server = serve("--only", "pfrich_likelihood", "meg2")
    (events,) = usual_requests("pfrich_likelihood", 1, events_each=200)
    events = {name: rows.copy() for name, rows in events.items()}
    events["hits"][:, 2] += 1.5
    events["hits"][:7, 0] = 1e5
    events["tracks"][0] = 0
    with Client(server.address) as client:
        reply = client.identify("pfrich_likelihood", **events)
        mask = client.run("meg2", **usual_requests("meg2", 1)[0])["mask"]
    total = scrape(server.metrics_address).total

    good = reply.status == 0
    assert total("tracks_total", status="good") == good.sum()
    assert total("tracks_total", status="non_physical") == 1
    kaons = reply.probabilities[good, reply.species.index("K")].sum()
    assert total("species_tracks_total", species="K") == pytest.approx(kaons, rel=1e-4)
    assert 0 < total("ignored_hits_total", model="pfrich_likelihood") < 0.25 * len(events["hits"])
    fitted = (total(f"fitted_{part}", constant="start_time") for part in ("sum", "count"))
    assert operator.truediv(*fitted) == pytest.approx(1.5, abs=0.1)
    assert total("mask_hits_total", model="meg2") == len(mask)
    assert 0 < total("mask_kept_hits_total", model="meg2") == mask.sum()
    assert "kernel" in server.wait_for("model_loaded", model="meg2")["runs_on"].values()


def test_status_of_the_wrong_port_says_which_port_it_wants(fake_server, capsys):
    for address in (fake_server.address, fake_server.http_address):
        assert main(["status", address]) == 1
        assert "--metrics-port" in capsys.readouterr().err
