import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ringserve.bench.channel import Channel
from ringserve.bench.generator import measure
from ringserve.bench.load import Load
from ringserve.bench.protocols import Target
from ringserve.bench.report import results_table
from ringserve.bench.senders import unary_sender
from ringserve.cli.main import main
from ringserve.server.scrape import scrape

from fake_model import busy, eventually, metric, request


@pytest.mark.parametrize("protocol", ["ringserve", "triton"])
@pytest.mark.parametrize("stream", [[], ["--stream"]])
def test_a_sweep_of_a_mix_is_reported_three_ways(server, tmp_path, capsys, protocol, stream):
    options = ["--server", server.address, "--protocol", protocol, *stream, "--events", "2"]
    options += ["--seconds", "0.3", "--rate", "60", "120"]
    options += ["--json", str(tmp_path / "r.json"), "--plot", str(tmp_path / "r.png")]
    before = scrape(server.metrics_address).total("events_total", model="pfrich")
    assert main(["bench", "rich1", "pfrich=2", *options]) == 0
    results = json.loads((tmp_path / "r.json").read_text())
    assert [(r["model"], r["load"]["rate"]) for r in results] == [
        (model, rate) for rate in (60, 120) for model in ("rich1", "pfrich")
    ]
    assert all(r["sent"] and not r["failed"] and r["stages"]["batch_size"] >= 2 for r in results)
    served = scrape(server.metrics_address).total("events_total", model="pfrich") - before
    assert served >= 2 * (results[1]["sent"] + results[3]["sent"])
    assert "p99.9 ms" in capsys.readouterr().out
    assert (tmp_path / "r.png").read_bytes().startswith(b"\x89PNG")


def test_requests_come_from_several_files_and_none_of_them_is_replaced(tmp_path, capsys):
    files = [str(tmp_path / f"{number}.npz") for number in (1, 2)]
    for momentum, file in enumerate(files, 20):
        counts = {"hit_counts": [1], "track_counts": [1]}
        np.savez(file, hits=[[1.0, 2.0]], tracks=[[0.0, 0.0, momentum]], **counts)
    command = ["bench", "rich1_likelihood", "--file", *files, "--perf-analyzer-input"]
    assert main([*command, str(tmp_path / "sent.json")]) == 0
    sent = json.loads((tmp_path / "sent.json").read_text())["data"]
    assert [each["tracks"]["content"] for each in sent] == [[0, 0, 20], [0, 0, 21]]
    assert main([*command, files[1]]) == 1
    assert "is the input" in capsys.readouterr().err


def test_an_open_loop_keeps_sending_while_nothing_is_answered(fake_server):
    target, load = Target.of("fake", [request()]), Load(rate=500, seconds=0.1, warm_up=0)
    with busy(fake_server) as gate, ThreadPoolExecutor() as pool:
        measured = pool.submit(measure, fake_server.address, [target], load)
        eventually(lambda: metric(fake_server, "queue_depth") >= 30)
        gate.open()
    (result,) = measured.result()
    assert result.sent >= 30
    assert (result.failed, result.p999_ms) == ({}, None)


@pytest.mark.parametrize("stream", [False, True])
def test_refusals_are_counted_apart_and_never_blamed_on_the_generator(serve_fake, stream):
    server, target = serve_fake(), Target.of("fake", [request()], stream_timeout=600)
    load = Load(rate=2e6, seconds=2e-4, warm_up=0, deadline=600, stream=stream)
    with busy(server, seconds=1e6):
        (result,) = measure(server.address, [target], load)
    assert result.refused == result.sent > 0
    assert (result.in_time_per_s, result.late, result.failed) == (0, 0, {})
    assert not result.generator_limited


def test_it_says_when_the_generator_is_the_limit(fake_server):
    load = Load(rate=2e7, seconds=2e-4, warm_up=0)
    results = measure(fake_server.address, [Target.of("other", [request()])], load)
    assert "the generator is itself the limit" in results_table(results)


def test_it_follows_a_server_that_renews_its_connections(serve_fake):
    server, target = serve_fake("--max-connection-age", 0.05), Target.of("fake", [request()])

    async def run():
        channel, statuses = Channel(server.address, None), asyncio.Queue()
        send = unary_sender(channel, target, channel.headers(target.wire.unary, None, None))
        await channel.connect()
        for _ in range(2):
            status = "UNAVAILABLE"
            # A connection may be retired before a stalled test has used it.
            while status == "UNAVAILABLE":
                send(lambda status, _: statuses.put_nowait(status))
                status = await statuses.get()
            assert status == "OK"
            await asyncio.to_thread(eventually, lambda: metric(server, "connections") == 0)
        channel.close()

    asyncio.run(run())
    assert metric(server, "requests_total") == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["pfrich", "--per-ring"], "no per-ring requests"),
        (["--plot", "figure.doc"], "end it in .png"),
        (["--json", "absent/r.json"], "absent does not exist"),
        (["rich3"], "nor a shipped model"),
    ],
)
def test_a_wrong_option_is_refused_before_any_load(capsys, options, message):
    assert main(["bench", *options]) == 1
    assert message in capsys.readouterr().err
