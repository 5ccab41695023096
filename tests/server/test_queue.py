"""Admission, turns and the cost model, on a clock that only the test moves."""

import asyncio
import math
import threading

import pytest

from ringserve.batch import UNLIMITED, DeadlineExceededError
from ringserve.runtime import load
from ringserve.server.costs import CostModel
from ringserve.server.job import Job
from ringserve.server.queue import Queue
from ringserve.server.scheduler import Batcher
from ringserve.server.stats import ModelStats

from fake_model import request, write_fake

TURN = 1e6  # The fake's batch_cost: one second.


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Makes a job of one event for each mark, of ``seconds`` each."""
    pipeline = load(write_fake(tmp_path_factory.mktemp("models")))

    def make(*marks, seconds=0.1, deadline=math.inf, priority=0, caller="a", done=None, group=None):
        counts = {"hit_counts": [0] * len(marks), "track_counts": [1] * len(marks)}
        batch = pipeline.admit(request(*marks, seconds=seconds) | counts, UNLIMITED)
        batch.group = group
        return Job(pipeline, batch, deadline, priority, caller, done)

    make.pipeline = pipeline
    return make


def queue_of(*jobs):
    queue = Queue(CostModel(1e6, 1.0), TURN, threads=1)
    for each in jobs:
        assert not queue.admit(each, now=0.0)
    return queue


def next_batch(queue, now=0.0):
    parts, _ = queue.take(TURN, now, at_least_one=True)
    return [mark for part in parts for mark in part.batch.arrays["tracks"][:, 0].tolist()]


def batches(queue):
    found = list(iter(lambda: next_batch(queue), []))
    assert (queue.depth, queue.jobs(), queue.cost) == (0, [], 0)
    return found


def test_priority_1_goes_first_and_none_goes_last(job):
    priorities = {1: 0, 2: 1 << 63, 3: 2, 4: 1, 5: 1}
    queue = queue_of(*(job(mark, priority=p) for mark, p in priorities.items()))
    assert batches(queue) == [[4, 5], [3], [2], [1]]


def test_callers_take_turns_of_one_batch(job):
    flood = [job(mark, seconds=0.4) for mark in range(6)]
    queue = queue_of(*flood, job(9, seconds=0.4, caller="b"))
    assert batches(queue) == [[0, 1], [9, 2], [3, 4], [5]]


def test_a_newcomer_waits_for_the_turn_under_way_and_no_other(job):
    queue = queue_of(job(1, 2, 3, seconds=0.9))
    for large, small in (1, 7), (2, 8):
        assert next_batch(queue) == [large]
        queue.running = [0.9e6]
        newcomer = job(small, seconds=0.9, caller="b")
        assert queue.wait_s(newcomer.rank, newcomer.turn) == pytest.approx(0.45)
        queue.admit(newcomer, now=0.0)
        assert next_batch(queue) == [small]
    # Nor does a caller who comes back at once shut the large request out.
    queue.admit(job(9, seconds=0.9, caller="b"), now=0.0)
    assert batches(queue) == [[3], [9]]


def test_a_small_request_overtakes_its_own_callers_large_ones(job):
    queue = queue_of(job(1, 2, 3, seconds=0.9), job(4, 5, seconds=0.9), job(9, seconds=0.9))
    assert batches(queue) == [[1], [9], [2], [3], [4], [5]]


def test_only_equal_groups_share_a_batch(job):
    queue = queue_of(job(1, group=8), job(2, group=8), job(3, group=9))
    assert batches(queue) == [[1, 2], [3]]


def test_the_wait_counts_only_what_would_go_first(job):
    queue = queue_of(job(*range(100), seconds=0.9), job(1, priority=2, caller="b"))
    queue.running.append(0.5e6)
    waits = [queue.wait_s(job(1, priority=p).rank, ("c", False)) for p in (1, 2, 0)]
    assert waits == pytest.approx([0.25, 0.35, 1.35], abs=1e-3)
    assert queue.wait_s(job(1).rank, ("a", True)) == pytest.approx(90.35, abs=0.01)


@pytest.mark.parametrize(("deadline", "too_large"), [(0.9, False), (1.2, True)])
def test_a_request_needs_twice_its_wait_and_its_own_time(job, deadline, too_large):
    queue = queue_of(job(1, seconds=0.5))
    error = queue.admit(job(2, seconds=0.3, deadline=deadline), now=0.0)
    assert str(error).startswith("refused: this would wait 500.0 ms")
    assert (type(error), error.too_large) == (DeadlineExceededError, too_large)
    queue.admit(job(3, seconds=0.3, deadline=1.31), now=0.0)
    assert batches(queue) == [[1, 3]]


def test_an_urgent_call_that_has_time_for_the_whole_batch_under_way_is_not_refused(job):
    queue = queue_of(job(*range(100), seconds=0.9))
    next_batch(queue)
    queue.running.append(0.9e6)
    assert queue.admit(job(1, priority=1, caller="b", deadline=0.95), now=0.0)
    assert not queue.admit(job(2, priority=1, caller="b", deadline=1.05), now=0.0)


def test_an_idle_model_runs_what_it_expects_to_be_late_but_not_what_has_expired(job):
    assert next_batch(queue_of(job(1, seconds=100, deadline=1)), now=0.9) == [1]
    expired = job(1, deadline=1)
    assert queue_of(expired).take(TURN, 1.1, at_least_one=True) == ([], [expired])


def test_a_batch_makes_none_of_its_requests_late_and_drops_those_that_are(job):
    queue = queue_of(job(1, deadline=0.25), job(2, deadline=5), job(3, deadline=5), job(4))
    assert next_batch(queue) == [1, 2]
    assert next_batch(queue, now=4.95) == [4]


def test_what_is_left_of_a_withdrawn_job_never_runs(job):
    queue = queue_of(large := job(1, 2, 3, seconds=0.9), job(9, seconds=0.9))
    assert next_batch(queue) == [1]
    queue.withdraw(large)
    assert batches(queue) == [[9]]


def test_the_cost_model_follows_a_lasting_change_and_not_one_stall():
    rate = CostModel(100, 1.0).running
    for _ in range(30):
        rate.observe(100, 1.0)
    rate.observe(100, 1000.0)
    assert rate.seconds < 0.0125
    for _ in range(60):
        rate.observe(100, 5.0)
    assert rate.seconds == pytest.approx(0.05, rel=0.01)


def test_the_forecast_includes_the_time_that_the_loop_spends_between_batches(job, monkeypatch):
    now, compute = [0.0], job.pipeline.compute

    def one_ms(batch, trace):
        now[0] += 1e-3
        return compute(batch, trace)

    monkeypatch.setattr(job.pipeline, "compute", one_ms)
    costs = CostModel(35, 0.5e-3)
    batcher = Batcher(job.pipeline, costs, ModelStats(), threads=1, clock=lambda: now[0])

    async def run():
        for mark in range(80):
            answered = asyncio.Future()
            batcher.submit(job(mark, seconds=0, done=answered.set_result))
            now[0] += 2e-3
            (answer,) = await answered
        return answer

    assert asyncio.run(run()).queue_s == pytest.approx(2e-3)
    assert 35 * costs.running.seconds == pytest.approx(1e-3, rel=0.01)
    assert 35 * costs.draining.seconds == pytest.approx(3e-3, rel=0.01)


@pytest.mark.parametrize(
    ("calls", "each_s", "threads", "on_loop"),
    [(1, 3e-4, 2, True), (20, 3e-4, 2, False), (20, 3e-4, 1, True), (100, 1e-4, 2, True)],
)
def test_a_backlog_leaves_the_loop_only_where_a_second_core_gains(
    job, monkeypatch, calls, each_s, threads, on_loop
):
    ran_on, compute = set(), job.pipeline.compute

    def noted(batch, trace):
        ran_on.add(threading.current_thread())
        return compute(batch, trace)

    monkeypatch.setattr(job.pipeline, "compute", noted)
    costs = CostModel(job(0, seconds=0).cost, each_s)
    batcher = Batcher(job.pipeline, costs, ModelStats(), threads, clock=lambda: 0.0)

    async def run():
        answers = [asyncio.Future() for _ in range(calls)]
        for answered in answers:
            batcher.submit(job(0, seconds=0, done=answered.set_result))
        await asyncio.gather(*answers)

    asyncio.run(run())
    assert (ran_on == {threading.current_thread()}) == on_loop
