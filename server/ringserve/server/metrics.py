"""A snapshot as Prometheus metrics: ours, and the same counts under Triton's names."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
    UnknownMetricFamily,
)
from prometheus_client.registry import Collector

from ringserve.server.snapshot import Series, Snapshot, Totals
from ringserve.server.stats import SECONDS, SIZES, STAGES

_MODEL = ["model", "version"]
# What is counted: the metric's name, its help, and its third label.
_COUNTERS = {
    "requests": ("requests", "Requests answered.", None),
    "events": ("events", "Events answered.", None),
    "rows": ("rows", "Input rows answered.", "array"),
    "errors": ("errors", "Requests that failed or were refused.", "code"),
    "dropped": ("dropped", "Calls that the server or their caller gave up.", "cause"),
    "bins": ("bin_rings", "Rings sent to each momentum bin's network.", "bin"),
    "busy_s": ("busy_seconds", "Time spent running batches, over all threads.", None),
}
_GAUGES = {
    "depth": ("queue_depth", "Requests waiting; a large one counts once a part.", None),
    "rows": ("queue_rows", "Input rows waiting.", None),
    "nbytes": ("queue_bytes", "Bytes waiting.", None),
    "refused": ("bundle_refused", "Above 0 while a bundle in the folder cannot be served.", None),
}
# Triton's name: what is counted, its label, and a scale.
_TRITON = {
    "request_success": ("requests", "", 1),
    "count": ("requests", "", 1),
    "exec_count": ("batches", "", 1),
    "request_duration_us": ("request", "sum", 1e6),
    "queue_duration_us": ("queue", "sum", 1e6),
    "compute_input_duration_us": ("features", "sum", 1e6),
    "compute_infer_duration_us": ("inference", "sum", 1e6),
    "compute_output_duration_us": ("inference", "sum", 0),
}
_TRITON_REASONS = {
    "REJECTED": ("RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED"),
    "CANCELED": ("CANCELLED",),
    "BACKEND": ("INTERNAL",),
    "OTHER": ("INVALID_ARGUMENT",),
}


class Metrics(Collector):
    def __init__(self, snapshot: Callable[[], Snapshot]) -> None:
        self._snapshot = snapshot

    def collect(self) -> Iterator[Metric]:
        state = self._snapshot()
        # A series that is born at 1 hides that first error from rate().
        for model in state.models:
            for code in (code for codes in _TRITON_REASONS.values() for code in codes):
                state.counters[Series("errors", *model, code)] += 0
        yield from _server(state)
        yield from _plain(CounterMetricFamily, _COUNTERS, state.counters)
        yield from _plain(GaugeMetricFamily, _GAUGES, state.gauges)
        yield from _histograms(state)
        yield from _triton(state)


def _server(state: Snapshot) -> Iterator[Metric]:
    workers, restarts = state.gauges[Series("workers")], state.counters[Series("restarts")]
    yield GaugeMetricFamily("ringserve_ready", "1 while the server takes requests.", state.ready)
    yield GaugeMetricFamily("ringserve_workers", "Worker processes that are ready.", workers)
    yield CounterMetricFamily("ringserve_worker_restarts", "Dead workers replaced.", restarts)
    info = GaugeMetricFamily("ringserve_model_info", "Each model version being served.")
    for (model, version), provenance in state.models.items():
        info.add_sample(info.name, {"model": model, "version": version, **provenance}, 1)
    yield info


def _plain(
    kind: type[CounterMetricFamily] | type[GaugeMetricFamily],
    table: dict[str, tuple[str, str, str | None]] | dict[str, tuple[str, str, None]],
    values: Totals,
) -> Iterator[Metric]:
    for counted, (name, text, label) in table.items():
        family = kind(f"ringserve_{name}", text, labels=[*_MODEL, label] if label else _MODEL)
        for series, value in values.items():
            if series.counted == counted:
                family.add_metric((series.model, series.version, series.label), value)
        yield family


def _histograms(state: Snapshot) -> Iterator[Metric]:
    def add(
        family: HistogramMetricFamily, counted: str, labels: Sequence[str], bounds: Sequence[float]
    ) -> None:
        model, version = labels[:2]
        edges = [*map(str, bounds), "+Inf"]
        counts = (
            state.counters[Series(counted, model, version, str(i))] for i in range(len(edges))
        )
        buckets = list(zip(edges, accumulate(counts), strict=True))
        family.add_metric(labels, buckets, state.counters[Series(counted, model, version, "sum")])

    sizes = HistogramMetricFamily("ringserve_batch_size", "Events in a batch.", labels=_MODEL)
    times = HistogramMetricFamily(
        "ringserve_latency_seconds", "A request's time in each stage.", labels=[*_MODEL, "stage"]
    )
    for model in state.models:
        add(sizes, "batch", model, SIZES)
        for stage in STAGES:
            add(times, stage, (*model, stage), SECONDS)
    yield from (sizes, times)


def _triton(state: Snapshot) -> Iterator[Metric]:
    """Untyped, because a counter's name would gain ``_total``."""
    text = "As Triton's metric of this name."
    for name, (counted, label, scale) in _TRITON.items():
        family = UnknownMetricFamily(f"nv_inference_{name}", text, labels=_MODEL)
        for model in state.models:
            family.add_metric(model, round(scale * state.counters[Series(counted, *model, label)]))
        yield family
    failures = UnknownMetricFamily("nv_inference_request_failure", text, labels=[*_MODEL, "reason"])
    pending = GaugeMetricFamily("nv_inference_pending_request_count", text, labels=_MODEL)
    for model in state.models:
        pending.add_metric(model, state.gauges[Series("depth", *model)])
        for reason, codes in _TRITON_REASONS.items():
            failed = sum(state.counters[Series("errors", *model, code)] for code in codes)
            failures.add_metric((*model, reason), failed)
    yield from (failures, pending)
