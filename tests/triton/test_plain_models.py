"""A Triton repository of ordinary ONNX models, called by tritonclient, against ONNX Runtime."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import tritonclient.grpc as triton_grpc
from nearest_model import onnx_graph
from tritonclient.grpc import model_config_pb2
from tritonclient.utils import InferenceServerException

from ringserve.batch import (
    UNLIMITED,
    BundleError,
    InternalError,
    InvalidArgumentError,
    merge,
    split,
)
from ringserve.client import Client
from ringserve.runtime import Trace, load
from ringserve.runtime.engines.ort import CpuEngine
from ringserve.server.launch import ServerProcess
from ringserve.triton import repository_pb2
from ringserve.triton.config import model_config

TAGGER = """tagger (float[N, 3] x, int32[N, 1] shift, bool[N, 1] on)
                    => (float[N, 3] y, int64[N, 1] best) {
    moved = Cast<to=1>(shift)
    sum = Add(x, moved)
    y = Where(on, sum, x)
    best = ArgMax<axis=1>(y)
}"""
POOL = """pool (double[N, L] x) => (double[N, 1] y) <int64[1] axis = {1}> {
    y = ReduceMean(x, axis)
}"""
WHOLE = "whole (float[H, 2] x) => (float[H, 2] y) { y = Softmax<axis=0>(x) }"
FLAT = "flat (float[N] x) => (float[N] y) { y = Log(x) }"
LOOKUP = """lookup (int64[N, 1] x) => (float[N, 1] y) <float[3] table = {5, 6, 7}> {
    y = Gather(table, x)
}"""
TUNED = """name: "tagger"  # As a site would have it.
platform: "onnxruntime_onnx"
max_batch_size: 8
input [
  { name: "x" data_type: TYPE_FP32 format: FORMAT_NONE dims: [ 3 ] },
  { name: "shift" data_type: TYPE_INT32 dims: 1 },
  { name: "on" data_type: TYPE_BOOL dims: [ 1 ] }
]
output [ { name: "y" data_type: TYPE_FP32 dims: [ 3 ] label_filename: "labels.txt" } ]
output { name: "best" data_type: TYPE_INT64 dims: [ 1 ] }
instance_group [ { count: 2 kind: KIND_GPU gpus: [ 0, 1 ] }, { kind: KIND_CPU } ]
dynamic_batching { preferred_batch_size: [ 4, 8 ] }
optimization { graph: { level: -1 } }
parameters { key: "intra_op_thread_count" value: { string_value: "1" } }
"""
RESHAPED = """max_batch_size: 4
input { name: "x" data_type: TYPE_FP32 dims: 1 reshape { shape: [] } }
output { name: "y" data_type: TYPE_FP32 dims: 1 reshape { shape: [] } }
"""
MODELS = {
    "tagger": (TAGGER, TUNED),
    "pool": (POOL, "max_batch_size: 16"),
    "whole": (WHOLE, 'max_batch_size: 0 input { name: "x" data_type: TYPE_FP32 dims: [-1, 2] }'),
    "bare": (WHOLE, None),
    "flat": (FLAT, RESHAPED),
    "lookup": (LOOKUP, "max_batch_size: 8"),
}


def write(folder, graph, config=None, version=1):
    (folder / str(version)).mkdir(parents=True)
    onnx.save(onnx_graph(graph), folder / f"{version}/model.onnx")
    if config is not None:
        (folder / "config.pbtxt").write_text(config)
    return folder


def feeds_for(name, rng):
    rows = rng.integers(1, 5)
    if name == "tagger":
        shift, on = rng.integers(9, size=(rows, 1), dtype="i4"), rng.random((rows, 1)) < 0.5
        return {"x": rng.random((rows, 3), "f"), "shift": shift, "on": on}
    return {
        "x": rng.random((rows, rng.integers(1, 4)))
        if name == "pool"
        else rng.random((rows, 2), "f")
    }


def expected(name, feeds):
    engine = CpuEngine(onnx_graph(MODELS[name][0]).SerializeToString())
    return dict(zip(engine.outputs, engine.run(feeds), strict=True))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    for name, (graph, config) in MODELS.items():
        write(folder / name, graph, config)
    write(folder / "stateful", WHOLE, "sequence_batching { oldest {} }")
    (folder / "scripted/1").mkdir(parents=True)
    (folder / "scripted/config.pbtxt").write_text('backend: "python"')
    return folder


@pytest.fixture(scope="module")
def site(repository):
    with ServerProcess("--models", repository) as server:
        yield server


@pytest.fixture(scope="module")
def theirs(site):
    with triton_grpc.InferenceServerClient(site.address) as client:
        yield client


@pytest.mark.parametrize("name", ["tagger", "pool", "whole", "bare"])
def test_concurrent_callers_get_onnx_runtimes_answers(theirs, site, tensors, name):
    rng = np.random.default_rng(0)
    requests = [feeds_for(name, rng) for _ in range(100)]
    with ThreadPoolExecutor(16) as pool, Client(site.address) as ours:
        results = pool.map(lambda feeds: theirs.infer(name, tensors.inputs(feeds)), requests)
        for feeds, result in zip(requests, results, strict=True):
            tensors.assert_same(result, ours.run(name, **feeds), 1e-6)
            tensors.assert_same(result, expected(name, feeds), 1e-6)


def test_only_independent_rows_of_one_shape_share_a_batch(repository):
    def batches(name, *shapes):
        pipeline = load(repository / name)
        return pipeline, [pipeline.admit({"x": np.full(s, s[0])}, UNLIMITED) for s in shapes]

    pipeline, (first, second, wider) = batches("pool", (12, 2), (9, 2), (3, 5))
    assert first.group == second.group != wider.group
    outputs = pipeline.answer(merge([first, second]), Trace())
    parts = split(pipeline.signature, [first, second], outputs)
    assert [part["y"].tolist() for part in parts] == [[[12]] * 12, [[9]] * 9]
    for name in ("whole", "bare"):
        first, second = batches(name, (3, 2), (3, 2))[1]
        assert first.group != second.group


def test_the_description_is_tritons(theirs):
    config = theirs.get_model_config("tagger").config
    assert config.max_batch_size == 8
    assert [(t.name, list(t.dims)) for t in config.input] == [
        ("x", [3]),
        ("shift", [1]),
        ("on", [1]),
    ]
    listed = theirs.get_model_metadata("tagger").outputs
    assert [(t.name, t.datatype, list(t.shape)) for t in listed] == [
        ("y", "FP32", [-1, 3]),
        ("best", "INT64", [-1, 1]),
    ]


def test_a_reshape_is_followed_and_answers_need_not_be_finite(theirs, tensors):
    result = theirs.infer("flat", tensors.inputs({"x": np.array([[1], [0]], "f")}))
    assert result.as_numpy("y").tolist() == [[0], [-np.inf]]


def test_what_is_lacking_is_refused_by_name_and_what_tunes_is_logged(site, theirs):
    assert "sequence_batching" in site.wait_for("model_refused", model="stateful")["reason"]
    assert "'python'" in site.wait_for("model_refused", model="scripted")["reason"]
    assert sum("instance_group" in str(line) for line in site.log) == 1
    assert {entry.name for entry in theirs.get_model_repository_index().models} == set(MODELS)


@pytest.mark.parametrize(
    ("feeds", "cause"),
    [
        ({"x": np.array([[3]])}, "out of data bounds"),
        ({"x": np.array([[0.5]])}, "values that int64 cannot hold"),
        ({"x": np.array([1, 2])}, r"has shape \[2\]; send \[-1, 1\]"),
        ({"x": np.zeros((0, 1), int)}, "has 0 rows"),
        ({"z": np.array([[1]])}, "'z' is unknown"),
    ],
)
def test_a_bad_request_is_told_why(theirs, tensors, feeds, cause):
    with pytest.raises(InferenceServerException, match=cause) as refusal:
        theirs.infer("lookup", tensors.inputs(feeds))
    assert InvalidArgumentError.code in refusal.value.status()


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("max_batchsize: 4", "sets 'max_batchsize'"),
        ("max_batch_size: four", "cannot be read"),
        ('input { name: "x" data_type: TYPE_FP64 dims: [-1, 2] }', "TYPE_FP64 in its config"),
        ('input { name: "x" data_type: TYPE_FP32 dims: [-1, 3] }', r"shape \[-1, 3\] in its"),
        ('input { name: "x" allow_ragged_batch: true }', "allow_ragged_batch on 'x'"),
        ('output { name: "z" }', "lists 'z'"),
        ("model_transaction_policy { decoupled: true }", "decoupled"),
        ('default_model_filename: "../../x.onnx"', "it has no"),
    ],
)
def test_a_configuration_that_cannot_be_kept_is_refused(tmp_path, config, cause):
    with pytest.raises(BundleError, match=cause):
        load(write(tmp_path / "m", WHOLE, config))


def test_a_graph_that_mixes_its_rows_is_not_answered_wrongly(tmp_path):
    graph = "g (float[N, L] x) => (float[L, N] y) { y = Transpose(x) }"
    with pytest.raises(InternalError, match="max_batch_size must be 0"):
        load(write(tmp_path / "m", graph, "max_batch_size: 8")).run(x=np.ones((3, 2)))


@pytest.mark.parametrize(
    ("policy", "newest"), [("specific { versions: [1] }", 1), ("all {}", 2), ("latest {}", 2)]
)
def test_the_version_policy_says_who_answers(tmp_path, policy, newest):
    write(write(tmp_path / "m", WHOLE), WHOLE, f"\ufeffversion_policy: {{ {policy} }}\r\n", 2)
    assert load(tmp_path / "m").bundle.version == newest


@pytest.mark.parametrize("place", ["m/1/model.onnx", "m/1/model.onnx/model.onnx"])
def test_weights_beside_the_graph_and_linked_files_are_read(tmp_path, place):
    model = onnx_graph("g (float[N, 1] x) => (float[N, 512] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full((1, 512), 2, "f"), "w"))
    onnx.save(model, tmp_path / "real.onnx", save_as_external_data=True, location="weights.data")
    (tmp_path / place).parent.mkdir(parents=True)
    (tmp_path / place).symlink_to(tmp_path / "real.onnx")
    (tmp_path / "weights.data").rename((tmp_path / place).with_name("weights.data"))
    assert load(tmp_path / "m").run(x=[[3]])["y"].tolist() == [[6] * 512]


def test_the_fields_that_are_read_are_tritons():
    for name, ours in repository_pb2.DESCRIPTOR.message_types_by_name.items():
        theirs = model_config_pb2.DESCRIPTOR.message_types_by_name[name].fields_by_name
        for field in ours.fields:
            assert (field.number, field.type) == (
                theirs[field.name].number,
                theirs[field.name].type,
            )


def test_the_checksum_agent_is_obeyed_and_reported(tmp_path):
    folder = write(tmp_path / "m", WHOLE)
    md5 = hashlib.md5((folder / "1/model.onnx").read_bytes()).hexdigest()
    config = """model_repository_agents {
        agents [ { name: "checksum", parameters [ { key: "MD5:1/model.onnx", value: "SUM" } ] } ]
    }"""
    (folder / "config.pbtxt").write_text(config.replace("SUM", md5))
    (agent,) = model_config("m", load(folder).signature).model_repository_agents.agents
    assert (agent.name, dict(agent.parameters)) == ("checksum", {"MD5:1/model.onnx": md5})
    (folder / "config.pbtxt").write_text(config)
    with pytest.raises(BundleError, match="does not match the MD5"):
        load(folder)
