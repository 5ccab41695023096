"""The cost of a call, overload and priority, side by side, with default settings.

The server has one core and the load has the others. It needs h2load (Debian's nghttp2-client).
Each figure is the median of several rounds. It exits with 1 if one is outside its bound.
"""

import re
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from ringserve.bench import empty
from ringserve.bench.floods import flood, peak_rate
from ringserve.bench.generator import measure
from ringserve.bench.load import Load
from ringserve.bench.neighbour import saturated
from ringserve.bench.protocols import Target
from ringserve.bench.script import short_and_prefix, verdict
from ringserve.bench.table import table
from ringserve.bench.timing import in_turn, median_seconds
from ringserve.bench.workload import usual_requests
from ringserve.client import Client
from ringserve.client.methods import IDENTIFY
from ringserve.runtime import load
from ringserve.server.launch import ServerProcess
from ringserve.server.scrape import scrape
from ringserve.server.transports.nghttp2.framing import prefix as frame_prefix

DEADLINE_S = 0.020
Figure = tuple[float, dict[str, float]]
"""A ratio, and the measurements that it comes from."""


def h2load_rate(address: str, path: str, message: bytes, calls: int) -> float:
    with TemporaryDirectory() as folder:
        (body := Path(folder, "message")).write_bytes(frame_prefix(message) + message)
        command = ["h2load", "-n", str(calls), "-m", "32", "-d", str(body), "-H", "te: trailers"]
        command += ["-H", "content-type: application/grpc", f"http://{address}{path}"]
        said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    if not (rate := re.search(r"([\d.]+) req/s", said)) or f"{calls} succeeded" not in said:
        raise SystemExit(said)
    return float(rate[1])


class Rounds:
    """Each public method measures one figure once."""

    def __init__(self, server: ServerProcess, empty_address: str, seconds: float) -> None:
        self._server, self._address = server, server.address
        self._empty, self._seconds = empty_address, seconds
        self._rich1, self._events = load("rich1"), usual_requests("rich1", 64)
        self._single = Target.of("rich1", self._events, method=IDENTIFY)

    def track_rate(self, seed: int) -> Figure:
        track = usual_requests("pfrich_likelihood", 1, seed=seed)
        (message,) = Target.of("pfrich_likelihood", track, method=IDENTIFY).requests
        ours = self._served_rate(message, round(10_000 * self._seconds))
        floor = h2load_rate(self._empty, empty.METHOD, message, round(3000 * self._seconds))
        return ours / floor, {"served /s": ours, "empty /s": floor}

    def event_rate(self, seed: int) -> Figure:
        direct = partial(self._rich1.run, **self._events[seed])
        (each_s,) = median_seconds({"in process": direct}, self._seconds / 2).values()
        ours = self._served_rate(self._single.requests[seed], round(3000 * self._seconds))
        return ours * each_s, {"served /s": ours, "in process /s": 1 / each_s}

    def round_trip(self, seed: int) -> Figure:
        with Client(self._address) as client, empty.call_to(self._empty) as nothing:
            contenders: dict[str, list[Callable[[], object]]] = {
                "round trip": [partial(client.identify, "rich1", **each) for each in self._events],
                "model": [partial(self._rich1.run, **each) for each in self._events],
                "empty": [partial(nothing, message) for message in self._single.requests],
            }
            turns = {name: in_turn(calls) for name, calls in contenders.items()}
            found = median_seconds(turns, self._seconds)
        ratio = (found["round trip"] - found["model"]) / found["empty"]
        return ratio, {f"{name} us": 1e6 * seconds for name, seconds in found.items()}

    def overload(self, times_peak: float, seed: int) -> Figure:
        done = flood(self._address, self._single, times_peak, DEADLINE_S, 2 * self._seconds, seed)
        cores = done.result.generator_cores
        return done.in_time, {"offered, in peaks": done.offered, "generator's cores": cores}

    def tail(self, seed: int) -> Figure:
        rate = 0.6 * peak_rate(self._address, [self._single], self._seconds)
        loads = Load(seconds=self._seconds), Load(rate=rate, seconds=2 * self._seconds, seed=seed)
        idle, busy = (measure(self._address, [self._single], each)[0] for each in loads)
        if not (busy.p99_ms and idle.p50_ms):
            raise SystemExit("too few calls were answered")
        return busy.p99_ms / idle.p50_ms, {"p99 ms": busy.p99_ms, "idle p50 ms": idle.p50_ms}

    def priority(self, seed: int) -> Figure:
        urgent = Target.of("rich1", self._events, priority=1, method=IDENTIFY)
        offline = usual_requests("rich1", 2, 100)
        probe = Load(rate=300, seconds=3 * self._seconds, deadline=DEADLINE_S, seed=seed)
        with saturated(self._address, "rich1", offline, Load(8, seconds=probe.seconds + 30)):
            (result,) = measure(self._address, [urgent], probe)
        missed = result.late + result.refused + sum(result.failed.values())
        return 1 - missed / result.sent, {"calls": result.sent, "p99 ms": result.p99_ms or 0}

    def _served_rate(self, message: bytes, calls: int) -> float:
        """h2load takes a gRPC error for a success, so the server must have counted each answer."""
        before = scrape(self._server.metrics_address).total("requests_total")
        rate = h2load_rate(self._address, self._single.wire.unary, message, calls)
        if scrape(self._server.metrics_address).total("requests_total") - before != calls:
            raise SystemExit("the server did not answer every call of h2load's")
        return rate


def main() -> None:
    short, prefix = short_and_prefix(__doc__)
    seconds, repeats = (0.4, 1) if short else (1.0, 5)
    with (
        ServerProcess("--only", "rich1", "pfrich_likelihood", prefix=prefix) as server,
        empty.empty_server(prefix) as empty_address,
    ):
        rounds = Rounds(server, empty_address, seconds)
        figures: list[tuple[str, Callable[[int], Figure], str, float]] = [
            ("a pfRICH track a call, in rates of an empty handler", rounds.track_rate, ">=", 4),
            ("a RICH1 event a call, in rates in process", rounds.event_rate, ">=", 0.7),
            ("added by a round trip, in empty calls", rounds.round_trip, "<=", 0.9),
            ("in time at twice the peak, in peaks", partial(rounds.overload, 2), ">=", 0.8),
            ("in time at four times the peak, in peaks", partial(rounds.overload, 4), ">=", 0.5),
            ("p99 at 60% of the peak, in idle medians", rounds.tail, "<=", 8),
            ("priority 1 calls in time beside an offline job", rounds.priority, ">=", 0.99),
        ]
        # Rounds lie far apart, so that one bad minute of the machine spoils no row.
        found = [[each[1](seed) for each in figures] for seed in range(repeats)]
    rows, passed = [], []
    for (name, _, sign, bound), own in zip(figures, zip(*found, strict=True), strict=True):
        value = median(ratio for ratio, _ in own)
        passed.append(value >= bound if sign == ">=" else value <= bound)
        parts = (f"{part} {median(each[part] for _, each in own):.5g}" for part in own[0][1])
        rows.append([name, f"{value:.3f}", f"{sign} {bound}", str(passed[-1]), "; ".join(parts)])
    print(table([["figure", "value", "bound", "holds", "from"], *rows]))
    verdict(all(passed), "every figure is within its bound")


if __name__ == "__main__":
    main()
