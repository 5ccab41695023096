"""A snapshot as Prometheus metrics: ours, and the same counts under Triton's names."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
    SummaryMetricFamily,
    UnknownMetricFamily,
)
from prometheus_client.registry import Collector

from ringserve.server.snapshot import Series, Snapshot, Totals
from ringserve.server.stats import SECONDS, SIZES, STAGES


class _Meaning(NamedTuple):
    """How one counted thing is shown."""

    name: str
    help: str
    label: str = ""


_MODEL = ["model", "version"]
_COUNTERS = {
    "requests": _Meaning("requests", "Requests answered."),
    "events": _Meaning("events", "Events answered."),
    "rows": _Meaning("rows", "Input rows answered.", "array"),
    "errors": _Meaning("errors", "Requests that failed or were refused.", "code"),
    "dropped": _Meaning("dropped", "Calls that the server or their caller gave up.", "cause"),
    "bins": _Meaning("bin_rings", "Rings sent to each momentum bin's network.", "bin"),
    "busy_s": _Meaning("busy_seconds", "Time spent running batches, over all threads."),
    "tracks": _Meaning("tracks", "Tracks answered.", "status"),
    "species": _Meaning("species_tracks", "Probability summed over the good tracks.", "species"),
    "ignored_hits": _Meaning("ignored_hits", "Hits that missed the sensors or the time gate."),
    "masked_hits": _Meaning("mask_hits", "Hits that a filter judged."),
    "kept_hits": _Meaning("mask_kept_hits", "Hits that a filter kept."),
}
_GAUGES = {
    "depth": _Meaning("queue_depth", "Requests waiting."),
    "rows": _Meaning("queue_rows", "Input rows waiting."),
    "nbytes": _Meaning("queue_bytes", "Bytes waiting."),
    "refused": _Meaning("bundle_refused", "Above 0 while a bundle in the folder cannot be served."),
    "missing": _Meaning("bundle_missing", "Above 0 while a model is served from memory alone."),
}
_SERVER_COUNTERS = {
    "restarts": _Meaning("worker_restarts", "Dead or frozen workers replaced."),
    "connections_dropped": _Meaning("connections_dropped", "Connections cut off.", "cause"),
}
_SERVER_GAUGES = {
    "workers": _Meaning("workers", "Worker processes that are ready."),
    "connections": _Meaning("connections", "Open gRPC connections."),
    "memory_bytes": _Meaning("memory_bytes", "Bytes of requests and replies that are held."),
    "memory_limit_bytes": _Meaning("memory_limit_bytes", "The budget for those bytes."),
    "memory_waiting": _Meaning("memory_waiting", "Messages that wait for room in that budget."),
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
        yield from _plain(CounterMetricFamily, _SERVER_COUNTERS, state.counters, [])
        yield from _plain(GaugeMetricFamily, _SERVER_GAUGES, state.gauges, [])
        yield from _plain(CounterMetricFamily, _COUNTERS, state.counters, _MODEL)
        yield from _plain(GaugeMetricFamily, _GAUGES, state.gauges, _MODEL)
        yield _fitted(state.counters)
        yield from _histograms(state)
        yield from _triton(state)


def _server(state: Snapshot) -> Iterator[Metric]:
    yield GaugeMetricFamily("ringserve_ready", "1 while the server takes requests.", state.ready)
    info = GaugeMetricFamily("ringserve_model_info", "Each model version being served.")
    for (model, version), provenance in state.models.items():
        info.add_sample(info.name, {"model": model, "version": version, **provenance}, 1)
    yield info


def _plain(
    kind: type[CounterMetricFamily] | type[GaugeMetricFamily],
    table: dict[str, _Meaning],
    values: Totals,
    about: list[str],
) -> Iterator[Metric]:
    for counted, (name, text, label) in table.items():
        labels = [*about, label] if label else about
        family = kind(f"ringserve_{name}", text, labels=labels)
        for series, value in values.items():
            if series.counted == counted:
                model = (series.model, series.version) if about else ()
                family.add_metric((*model, series.label), value)
        yield family


def _fitted(counters: Totals) -> Metric:
    """A shift may be negative, so take the sum's change with delta() and not with rate()."""
    text = "The constants that events fitted for themselves."
    family = SummaryMetricFamily("ringserve_fitted", text, labels=[*_MODEL, "constant"])
    for series, events in counters.items():
        if series.counted == "fitted_events":
            total = counters[series._replace(counted="fitted_sum")]
            family.add_metric((series.model, series.version, series.label), int(events), total)
    return family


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
