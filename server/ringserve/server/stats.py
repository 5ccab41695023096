"""The counts behind every metric and statistic. Written on the event loop, read from any thread."""

import threading
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from time import time

from ringserve.batch import Arrays, Batch, Signature, Status
from ringserve.runtime import Trace
from ringserve.runtime.summary import AnswerSummary
from ringserve.server.answer import Answer

SECONDS = tuple(
    round(step * 10.0**power, 6) for power in range(-5, 1) for step in (2, 3, 5, 7, 10, 15)
)
SIZES = tuple(float(1 << power) for power in range(15))
STAGES = ("queue", "features", "inference", "request")

Count = tuple[str, str, float]
"""What is counted, the value of its label, and the count."""


class Histogram:
    __slots__ = ("bounds", "counts", "total")

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value


class ModelStats:
    """What one version of one model has done. With no signature, calls that reached no model."""

    def __init__(self, signature: Signature | None = None) -> None:
        self.answers = AnswerSummary(signature) if signature else None
        self._unsummed: deque[tuple[Arrays, Trace]] = deque()
        self._summing = threading.Lock()
        self.events = 0
        self.rows: defaultdict[str, int] = defaultdict(int)
        self.errors: defaultdict[str, int] = defaultdict(int)
        self.dropped: defaultdict[str, int] = defaultdict(int)
        self.bins: defaultdict[str, int] = defaultdict(int)
        self.failed_s = 0.0
        self.busy_s = 0.0
        self.last_answer = 0.0
        self.batch = Histogram(SIZES)
        self.queue, self.features, self.inference, self.request = (
            Histogram(SECONDS) for _ in STAGES
        )

    def count_batch(self, events: int, seconds: float, outputs: Arrays, trace: Trace) -> None:
        """Count one pass through the pipeline, given the outputs before they were split."""
        self.busy_s += seconds
        self.batch.observe(events)
        for momentum_bin, rows in trace.counts.items():
            self.bins[momentum_bin] += rows
        if self.answers:
            self._unsummed.append((outputs, trace))

    def sum_answers(self) -> None:
        """The slow part of `count_batch`, which can wait until the replies have left."""
        with self._summing:
            while self.answers and self._unsummed:
                outputs, trace = self._unsummed.popleft()
                self.answers.add(outputs, (trace,))

    def count_answer(self, batch: Batch, answer: Answer, seconds: float) -> None:
        """Count one request that was answered ``seconds`` after it arrived."""
        self.events += batch.events
        for name, rows in batch.arrays.items():
            self.rows[name] += len(rows)
        self.queue.observe(answer.queue_s)
        self.features.observe(answer.features_s)
        self.inference.observe(answer.inference_s)
        self.request.observe(seconds)
        self.last_answer = time()

    def count_error(self, code: str, seconds: float = 0.0, dropped: str = "") -> None:
        """Count one call that ended with the gRPC status ``code``.

        ``dropped`` is the cause, if the call was given up and not found faulty. It becomes a
        label, so it is one of a few fixed words and never a caller's text.
        """
        self.errors[code] += 1
        self.failed_s += seconds
        if dropped:
            self.dropped[dropped] += 1

    def counters(self) -> Iterator[Count]:
        yield "requests", "", sum(self.request.counts)
        yield "batches", "", sum(self.batch.counts)
        for name in ("events", "busy_s"):
            yield name, "", getattr(self, name)
        for name in ("rows", "errors", "dropped", "bins"):
            for label, count in getattr(self, name).copy().items():
                yield name, label, count
        for name in ("batch", *STAGES):
            histogram = getattr(self, name)
            yield name, "sum", histogram.total
            for bucket, count in enumerate(histogram.counts):
                yield name, str(bucket), count
        if self.answers:
            self.sum_answers()
            yield from _answer_counters(self.answers)


def _answer_counters(answers: AnswerSummary) -> Iterator[Count]:
    """Only what the model has given: one with no tracks has no series of statuses."""
    if answers.statuses.any():
        for status, tracks in zip(Status, answers.statuses.tolist(), strict=True):
            yield "tracks", status.name.lower(), tracks
        for species, total in zip(answers.classes, answers.species.tolist(), strict=True):
            yield "species", species, total
    if answers.masked_hits:
        yield "masked_hits", "", answers.masked_hits
        yield "kept_hits", "", answers.kept_hits
    yield "ignored_hits", "", answers.ignored_hits
    for constant, total in answers.fitted_sums.copy().items():
        yield "fitted_sum", constant, total
        yield "fitted_events", constant, answers.fitted_events[constant]
