"""The calls that each experiment's client makes, in its order, with what it reads from them."""

import grpc
import numpy as np
import pytest
from google.protobuf import text_format
from tritonclient.grpc import InferRequestedOutput, model_config_pb2
from tritonclient.grpc import service_pb2 as pb
from tritonclient.utils import triton_to_np_dtype

from ringserve.runtime.registry import shipped_models

ROUNDING = 1e-4
DEADLINE_S = 60


def every_input(metadata, arrays):
    """Each listed input, in the type and the shape that the server declared for it."""
    filled = {}
    for tensor in metadata.inputs:
        values = arrays[tensor.name].astype(triton_to_np_dtype(tensor.datatype))
        filled[tensor.name] = values.ravel().reshape(tensor.shape)
    return filled


def every_output(outputs):
    """With the FP32 copy of each integer output, as the metadata lists them."""
    whole = {name: rows for name, rows in outputs.items() if rows.dtype.kind == "i"}
    return outputs | {f"{name}_fp32": rows.astype("f") for name, rows in whole.items()}


def statistics(stub, model):
    return stub.ModelStatistics(pb.ModelStatisticsRequest(name=model.name)).model_stats[0]


def test_cmssw(stub, triton, client, tensors, model):
    index = stub.RepositoryIndex(pb.RepositoryIndexRequest(), timeout=DEADLINE_S).models
    assert {entry.name for entry in index} == set(shipped_models())
    assert all(triton.is_model_ready(entry.name, entry.version) for entry in index)

    text = (model.bundle.path / "config.pbtxt").read_text()
    local = text_format.Parse(text, model_config_pb2.ModelConfig())
    remote = triton.get_model_config(model.name).config
    assert local.max_batch_size == 0
    assert local.model_repository_agents == remote.model_repository_agents
    metadata = triton.get_model_metadata(model.name)

    # A ragged batch is a burst of compressed calls, of which none may fail.
    before, outputs = statistics(stub, model), [{"name": out.name} for out in metadata.outputs]
    burst = [model.batch([event]) for event in 3 * model.events]
    calls = [
        stub.ModelInfer.future(
            tensors.request(model.name, every_input(metadata, arrays), outputs=outputs),
            timeout=DEADLINE_S,
            compression=(grpc.Compression.Gzip, grpc.Compression.Deflate)[number % 2],
        )
        for number, arrays in enumerate(burst)
    ]
    responses = [call.result() for call in calls]
    after = statistics(stub, model)
    assert after.inference_count - before.inference_count == len(burst)
    assert 1 <= after.execution_count - before.execution_count <= len(burst)
    for response, arrays in zip(responses, burst, strict=True):
        tensors.assert_same(response, every_output(client.run(model.name, **arrays)), ROUNDING)


@pytest.mark.parametrize("hits", [None, 0])
def test_athena(triton, client, tensors, model, hits):
    assert triton.is_server_live(client_timeout=DEADLINE_S)
    assert triton.is_server_ready(client_timeout=DEADLINE_S)
    assert triton.is_model_ready(model.name, "", client_timeout=DEADLINE_S)
    event = model.events[0] | {"hits": model.events[0]["hits"][:hits]}
    result = triton.infer(model.name, tensors.inputs(event), client_timeout=DEADLINE_S)
    assert {output.datatype for output in result.get_response().outputs} <= {"FP32", "INT64"}
    tensors.assert_same(result, client.run(model.name, **event))


def test_larsoft(stub, triton, client, tensors, model):
    assert triton.get_model_config(model.name).config.max_batch_size == 0
    metadata = triton.get_model_metadata(model.name)
    arrays = every_input(metadata, model.batch(model.events[:1]))
    outputs = [InferRequestedOutput(output.name) for output in metadata.outputs]
    before = statistics(stub, model).inference_stats
    result = triton.infer(model.name, tensors.inputs(arrays), outputs=outputs)
    after = statistics(stub, model).inference_stats

    assert after.success.count - before.success.count == 1
    stages = ("queue", "compute_input", "compute_infer", "compute_output")
    spent = sum(getattr(after, stage).ns - getattr(before, stage).ns for stage in stages)
    assert 0 < spent < after.success.ns - before.success.ns
    for output in metadata.outputs:
        assert result.as_numpy(output.name).shape[1:] == tuple(output.shape[1:])
    tensors.assert_same(result, every_output(client.run(model.name, **arrays)))


def test_coffea(triton, client, tensors, model):
    # It reads these as JSON, from which protobuf leaves out whatever has its default value.
    metadata = triton.get_model_metadata(model.name, "1", as_json=True)
    assert (
        "dynamic_batching" not in triton.get_model_config(model.name, "1", as_json=True)["config"]
    )
    arrays = model.batch()
    assert {tensor["name"] for tensor in metadata["inputs"]} == set(arrays)
    for tensor in metadata["inputs"]:
        given = arrays[tensor["name"]]
        assert list(map(int, tensor["shape"])) == [-1, *given.shape[1:]]
        assert triton_to_np_dtype(tensor["datatype"]) == given.dtype
    outputs = [InferRequestedOutput(tensor["name"]) for tensor in metadata["outputs"]]
    result = triton.infer(model.name, tensors.inputs(arrays), "1", outputs)
    tensors.assert_same(result, every_output(client.run(model.name, **arrays)))


@pytest.mark.parametrize("rows", [1, 10])
def test_coffeas_own_slicing_is_refused_and_not_answered_wrongly(stub, tensors, rich1, rows):
    """Unless overridden, it cuts or repeats every input to one length."""
    cut = {name: np.resize(a[:rows], (rows, *a.shape[1:])) for name, a in rich1.batch().items()}
    failure = stub.ModelInfer.future(tensors.request("rich1", cut)).exception()
    assert f"but hits has {rows} rows" in failure.details()


def test_perf_analyzer(stub, triton, tensors, model):
    assert "statistics" in triton.get_server_metadata().extensions
    assert triton.get_model_metadata(model.name).name == model.name
    assert not triton.get_model_config(model.name).config.model_transaction_policy.decoupled

    def queued():
        everything = triton.get_inference_statistics().model_stats
        counts = {(s.name, int(s.version)): s.inference_stats.queue.count for s in everything}
        return counts[model.name, model.bundle.version]

    before = queued()
    sent = [tensors.request(model.name, e, id=str(n)) for n, e in enumerate(model.events)]
    replies = list(stub.ModelStreamInfer(iter(sent)))
    assert [reply.infer_response.id for reply in replies] == [request.id for request in sent]
    assert not any(reply.error_message for reply in replies)
    assert queued() - before == len(sent)


def test_larsoft_gets_the_flags_in_the_only_type_that_it_reads(triton, client, tensors, model):
    listed = triton.get_model_metadata(model.name).outputs
    outputs = [InferRequestedOutput(out.name) for out in listed if out.datatype == "FP32"]
    result = triton.infer(model.name, tensors.inputs(model.batch()), outputs=outputs)
    flag = "mask" if model.name == "meg2" else "status"
    expected = client.run(model.name, **model.batch())[flag].astype("f")
    np.testing.assert_array_equal(result.as_numpy(f"{flag}_fp32"), expected, strict=True)
