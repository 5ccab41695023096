"""From the time of each request to the figures of a run."""

from collections import Counter
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

import numpy as np

from ringserve.bench.load import Load
from ringserve.bench.protocols import Target

_REFUSALS = ("REFUSED", "RESOURCE_EXHAUSTED")
_BUSY_CORES = 0.9
_LATE_SEND_S = 1e-3


class Sample(NamedTuple):
    due: float
    sent: float
    ended: float
    status: str
    reply: bytes


@dataclass(frozen=True)
class Result:
    """One model under one load. Latency counts from the scheduled send, over answered requests."""

    model: str
    load: Load
    sent: int
    offered_per_s: float
    in_time_per_s: float
    """Requests answered within the deadline."""
    events_per_s: float
    p50_ms: float | None
    p99_ms: float | None
    p999_ms: float | None
    late: int
    refused: int
    failed: dict[str, int]
    stages: dict[str, float]
    """Medians of what the server reported."""
    generator_cores: float
    send_lag_ms: float
    generator_limited: bool


def summarise(
    target: Target, everything: list[Sample], load: Load, window: tuple[float, float], busy: float
) -> Result:
    begin, end = window
    limit = load.deadline or np.inf
    # A rate counts what ended in the window, and a latency what began in it. Neither then gains
    # from a queue that is drained afterwards.
    in_time = sum(
        s.status == "OK" and begin <= s.ended < end and s.ended - s.due <= limit for s in everything
    )
    samples = [sample for sample in everything if sample.due >= begin]
    answered = [sample for sample in samples if sample.status == "OK"]
    latencies = np.array([sample.ended - sample.due for sample in answered])
    statuses = Counter(sample.status for sample in samples)
    statuses.pop("OK", None)
    lag = median([sample.sent - sample.due for sample in samples] or [0.0])
    reported = [
        target.wire.stages(sample.reply, load.stream) for sample in answered if sample.reply
    ]

    refused = sum(statuses.pop(status, 0) for status in _REFUSALS)

    def percentile(share: float) -> float | None:
        """None unless at least one request lies beyond it."""
        enough = len(latencies) * (1 - share) > 0.999
        return 1e3 * float(np.quantile(latencies, share)) if enough else None

    return Result(
        model=target.model,
        load=load,
        sent=len(samples),
        offered_per_s=len(samples) / load.seconds,
        in_time_per_s=in_time / load.seconds,
        events_per_s=in_time * target.events_each / load.seconds,
        p50_ms=percentile(0.5),
        p99_ms=percentile(0.99),
        p999_ms=percentile(0.999),
        late=int(np.count_nonzero(latencies > limit)) + statuses.pop("DEADLINE_EXCEEDED", 0),
        refused=refused,
        failed=dict(statuses),
        stages={s: median(each[s] for each in reported) for s in (reported[0] if reported else ())},
        generator_cores=busy,
        send_lag_ms=1e3 * lag,
        # A server that refuses has been given more than it can do, however busy the generator.
        generator_limited=not refused and (busy > _BUSY_CORES or lag > _LATE_SEND_S),
    )
