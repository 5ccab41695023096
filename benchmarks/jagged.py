"""The time of a jagged request over that of the same events in flat arrays."""

from functools import partial
from typing import Any

import awkward as ak
import numpy as np

from ringserve.bench.table import table
from ringserve.bench.timing import median_seconds
from ringserve.bench.workload import simulated
from ringserve.client import Client
from ringserve.runtime import load
from ringserve.server.launch import ServerProcess

MODEL = "rich1"


def forms(count: int) -> dict[str, dict[str, Any]]:
    events, signature = simulated(MODEL, count), load(MODEL).signature
    found: dict[str, dict[str, Any]] = {"flat": {name: events[name] for name in signature.arrays}}
    for spec in signature.inputs:
        rows, counts = events[spec.name], events[spec.counts]
        fields = ak.zip({name: rows[:, i].copy() for i, name in enumerate(spec.columns)})
        found.setdefault("lists", {})[spec.name] = np.split(rows, np.cumsum(counts)[:-1])
        found.setdefault("awkward", {})[spec.name] = ak.unflatten(rows, counts)
        found.setdefault("records", {})[spec.name] = ak.unflatten(fields, counts)
    return found


def main() -> None:
    lines: list[list[object]] = [["way", "events", "flat ms", "lists", "awkward", "records"]]
    with ServerProcess("--only", MODEL) as server, Client(server.address) as client:
        for way, run in ("in process", load(MODEL).run), ("Client", partial(client.run, MODEL)):
            for count in (1, 10, 100):
                calls = {form: partial(run, **arrays) for form, arrays in forms(count).items()}
                flat, *others = median_seconds(calls, 2.0).values()
                lines.append([way, count, 1e3 * flat, *(each / flat for each in others)])
    print(table(lines))


if __name__ == "__main__":
    main()
