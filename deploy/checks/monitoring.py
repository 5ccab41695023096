"""A real Prometheus scrapes two loaded servers, and every query of ours must find data.

The load includes refusals, mistakes and a damaged bundle, and at the end the servers stop. The
queries are the rendered chart's, under the labels that the Prometheus Operator would give.
"""

import json
import math
import re
import shutil
import socket
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlencode

from support import CHART, background, begin, expect, fetch, free_ports, render, run, wait_until

from ringserve.bench.workload import usual_requests
from ringserve.client import Client, RingserveError
from ringserve.runtime.bundle import MANIFEST
from ringserve.runtime.registry import shipped_models
from ringserve.server.launch import ServerProcess

JOB, NAMESPACE = "ringserve-headless", "ringserve"
GRAFANA = {
    "$job": JOB,
    "$namespace": ".*",
    "$model": ".*",
    "$__rate_interval": "1m",
    "$__range": "30m",
}
# The trouble behind these is not staged, so their thresholds are left off.
NOT_PROVOKED = {
    f"Ringserve{name}"
    for name in ("QueueSlow", "InternalErrors", "WorkerDied", "MemoryFull", "ConnectionsDropped")
} | {"RingserveHitsIgnored"}
# These need a past, or a hung model. The rule tests fire them, and their recorded inputs are read.
ONLY_IN_RULE_TESTS = {
    f"Ringserve{name}"
    for name in ("ModelStuck", "SpeciesShifted", "MaskRateShifted", "DetectorDrifted")
}
ONCE_STOPPED = ("RingserveDown", "RingserveServerNotReady")


class Prometheus:
    def __init__(self, stack: ExitStack, folder: Path, servers: list[ServerProcess]) -> None:
        [self.port] = free_ports(1)
        targets = [server.metrics_address for server in servers]
        scraped = {"targets": targets, "labels": {"namespace": NAMESPACE}}
        configuration = {
            "global": {"scrape_interval": "2s"},
            "scrape_configs": [{"job_name": JOB, "static_configs": [scraped]}],
        }
        (folder / "prometheus.json").write_text(json.dumps(configuration))
        process = background(
            "prometheus",
            f"--config.file={folder / 'prometheus.json'}",
            f"--storage.tsdb.path={folder / 'history'}",
            f"--web.listen-address=127.0.0.1:{self.port}",
        )
        stack.enter_context(process)
        self.wait_for("count(count_over_time(ringserve_ready[1m]) > 1) == 2")

    def values(self, query: str) -> list[float]:
        """The finite numbers that ``query`` gives now."""
        reply = fetch(self.port, "/api/v1/query?" + urlencode({"query": query}))
        found = json.loads(reply)["data"]["result"] if reply else []
        return list(filter(math.isfinite, (float(series["value"][1]) for series in found)))

    def wait_for(self, query: str) -> None:
        wait_until(lambda: self.values(query), query, 1)


def start_servers(stack: ExitStack, folder: Path) -> list[ServerProcess]:
    """The first has more models. The second must refuse a bundle, and loses a model's files."""
    for name in ("rich1", "lost"):
        shutil.copytree(shipped_models()["rich1"], folder / name)
    (folder / "rich1" / "99").mkdir()
    (folder / "rich1" / "99" / MANIFEST).write_text("cut short")
    options = [("--only", "rich1", "rich1_yolo", "meg2"), ("--models", folder)]
    servers = [stack.enter_context(ServerProcess(*each)) for each in options]
    for version in (folder / "lost").iterdir():
        shutil.rmtree(version)
    return servers


def send_load(server: ServerProcess, seconds: float) -> None:
    requests = usual_requests("rich1", 4)
    malformed = requests[0] | {"hits": requests[0]["hits"] * math.nan}
    mismatched = requests[0] | {"hits": requests[1]["hits"]}
    usual = {"meg2": usual_requests("meg2", 1)[0]}
    end = time.monotonic() + seconds
    with Client(server.address) as client:
        while time.monotonic() < end:
            for model in client.models():
                client.run(model.name, **usual.get(model.name, requests[0]))
            client.run("rich1", **mismatched)
            with socket.create_connection(("127.0.0.1", server.port)) as stranger:
                stranger.sendall(b"these bytes are not the preface of HTTP/2")
            list(client.identify_stream("rich1", requests))
            list(client.identify_stream("rich1", requests, timeout=2e-6))
            with suppress(RingserveError):
                client.run("rich1", **malformed)
            time.sleep(0.1)


def check_dashboard(prometheus: Prometheus, text: str) -> None:
    for variable, value in GRAFANA.items():
        text = text.replace(variable, value)
    dashboard = json.loads(text)
    for variable in dashboard["templating"]["list"]:
        if listed := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
            having = f'{listed[1]} and {{{listed[2]}!=""}}'
            expect(prometheus.values(having), f"dashboard variable: {variable['name']}")
    for panel in dashboard["panels"]:
        found = [prometheus.values(target["expr"]) for target in panel["targets"]]
        expect(all(found), f"dashboard panel: {panel['title']}")


def main(stack: ExitStack) -> None:
    run("promtool", "test", "rules", Path(__file__).with_name("alerts-test.yaml"))
    expect(run("promtool", "check", "rules", CHART / "files/alerts.yaml"), "promtool's rule tests")
    objects = render("--values", Path(__file__).with_name("every-feature.yaml"))
    groups = objects["PrometheusRule"]["spec"]["groups"]
    rules = [rule for group in groups for rule in group["rules"]]
    alerts = {rule["alert"]: rule["expr"] for rule in rules if "alert" in rule}
    scaling = {
        trigger["name"]: trigger["metadata"]
        for trigger in objects["ScaledObject"]["spec"]["triggers"]
        if trigger["type"] == "prometheus"
    }

    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    servers = start_servers(stack, folder / "models")
    prometheus = Prometheus(stack, folder, servers)
    for name, trigger in scaling.items():
        expect(prometheus.values(trigger["query"]) == [0], f"scaling on {name}: 0 when idle")
    for name in (*ONCE_STOPPED, "RingserveRefusing", "RingserveBadRequests"):
        expect(not prometheus.values(alerts[name]), f"{name} is quiet when idle")

    for server in servers:
        send_load(server, 5)
    check_dashboard(prometheus, objects["ConfigMap"]["data"]["ringserve.json"])
    for name, trigger in scaling.items():
        [value] = prometheus.values(trigger["query"]) or [0.0]
        expect(value > 0, f"scaling on {name}: {value:.3g}, against {trigger['threshold']}")
    for rule in rules:
        if "record" in rule:
            # A few seconds of load do not reach the least traffic that it asks for.
            query = re.sub(r" > \d+\)", " > 0)", rule["expr"])
            expect(prometheus.values(query), f"{rule['record']} has data")
    for name, query in alerts.items():
        if name in NOT_PROVOKED:
            expect(prometheus.values(query.rpartition(" > ")[0]), f"{name} has data")
        elif name not in {*ONCE_STOPPED, *ONLY_IN_RULE_TESTS}:
            expect(prometheus.values(query), f"{name} sees its trouble")

    for server in servers:
        server.stop()
    prometheus.wait_for("sum(up) == 0")
    for name in ONCE_STOPPED:
        expect(prometheus.values(alerts[name]), f"{name} sees its trouble")


if __name__ == "__main__":
    begin("helm", "prometheus", "promtool")
    with ExitStack() as resources:
        main(resources)
