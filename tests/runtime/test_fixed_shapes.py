"""Cutting, padding and binding, which are the same on the CPU as on a GPU."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nearest_model import onnx_graph

from ringserve.batch import InternalError
from ringserve.runtime.engines.device_thread import on_device
from ringserve.runtime.engines.fixed_shapes import FixedShapeEngine
from ringserve.runtime.engines.ort_device import OrtBackend
from ringserve.runtime.engines.torch_device import TorchBackend

GRAPH = """g (float[N, W] x, int64[N] k) => (float[N, W] doubled, float[N] total)
    <int64[1] axes = {1}> {
    doubled = Add(x, x)
    sum = ReduceSum<keepdims = 0>(x, axes)
    offset = Cast<to = 1>(k)
    total = Add(sum, offset)
}"""
SHAPES = [(8, 4), (1, 4), (2, 16)]


class SameInTorch(torch.nn.Module):
    def forward(self, x, k):
        return x + x, x.sum(dim=1) + k


class Recorder:
    """A backend that gives its input back, and notes which thread asked what of it."""

    def __init__(self, log):
        self.log = log
        self.note("open")

    def note(self, *what):
        self.log.append((threading.current_thread().name, *what))

    def bind(self, blank):
        self.note("bind", blank["x"].shape)
        return lambda feeds: self.note("run", feeds["x"].shape) or [feeds["x"]]

    def __del__(self):
        self.note("free")


def feeds_of(rows, width, seed=0):
    rng = np.random.default_rng(seed)
    return {"x": rng.normal(size=(rows, width)).astype(np.float32), "k": rng.integers(9, size=rows)}


def engine_of(open_backend):
    buckets = [{"x": np.zeros(s, np.float32), "k": np.zeros(s[0], np.int64)} for s in SHAPES]
    return FixedShapeEngine(open_backend, buckets)


def assert_right(feeds, outputs):
    (doubled, total), width = outputs, feeds["x"].shape[1]
    np.testing.assert_array_equal(doubled[:, :width], 2 * feeds["x"])
    assert not doubled[:, width:].any()
    np.testing.assert_allclose(total, feeds["x"].sum(axis=1) + feeds["k"], atol=1e-5)


@pytest.fixture(scope="module", params=["onnxruntime", "torch"])
def engine(request):
    if request.param == "torch":
        return engine_of(lambda: TorchBackend(SameInTorch(), "cpu", 1))
    return engine_of(lambda: OrtBackend(onnx_graph(GRAPH).SerializeToString(), "cpu", 1))


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(1, 16)), min_size=1, max_size=6))
def test_any_sizes_in_any_order_get_their_own_rows_to_keep(engine, sizes):
    sent = [feeds_of(rows, width, seed) for seed, (rows, width) in enumerate(sizes)]
    for feeds, outputs in zip(sent, [engine.run(feeds) for feeds in sent], strict=True):
        assert_right(feeds, outputs)


def test_read_only_and_strided_feeds(engine):
    feeds = feeds_of(8, 8)
    for x in (feeds["x"][:, ::2], feeds["x"][:, :4].copy()):
        x.flags.writeable = False
        assert_right(feeds | {"x": x}, engine.run(feeds | {"x": x}))


def test_many_threads_share_an_engine(engine):
    sent = [feeds_of(seed % 11, 4, seed) for seed in range(100)]
    with ThreadPoolExecutor(8) as pool:
        for feeds, outputs in zip(sent, pool.map(engine.run, sent), strict=True):
            assert_right(feeds, outputs)


def test_rows_wider_than_every_shape_are_an_error(engine):
    with pytest.raises(InternalError, match=r"fixed shapes holds x \[1, 17\]"):
        engine.run(feeds_of(1, 17))


def test_the_device_sees_only_the_smallest_fixed_shapes_that_fit():
    log = []
    engine = engine_of(lambda: Recorder(log))
    for rows, width in [(1, 3), (2, 4), (17, 1), (3, 5)]:
        engine.run(feeds_of(rows, width))
    runs = [entry[2] for entry in log if entry[1] == "run"]
    assert runs == [(1, 4), (8, 4), (8, 4), (8, 4), (1, 4), (2, 16), (2, 16)]
    assert sorted(entry[2] for entry in log if entry[1] == "bind") == sorted(SHAPES)


def test_one_thread_loads_warms_runs_and_frees():
    log = []
    engine = engine_of(lambda: Recorder(log))
    engine.warm_up()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(engine.run, feeds_of(1, 1)).result()
    del engine
    gc.collect()
    for _ in range(2):
        on_device(lambda: None)
    assert [entry[1] for entry in log] == ["open", *3 * ["bind"], *4 * ["run"], "free"]
    assert {entry[0] for entry in log} == {"device"}


def test_the_device_thread_outlives_a_failed_job():
    with pytest.raises(ZeroDivisionError):
        on_device(lambda: 1 / 0)
    assert on_device(lambda: 7) == 7
