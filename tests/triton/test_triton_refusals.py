"""Triton's C++ client drops the status code, so each refusal must say its cause and remedy."""

import grpc
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tritonclient.grpc import service_pb2 as pb

INVALID, NOT_FOUND = grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.NOT_FOUND
EVENT = {"hits": np.ones((6, 2), np.float32), "tracks": np.array([[0, 150, 20]], np.float32)}
SERVED = {
    *("ServerLive", "ServerReady", "ServerMetadata", "RepositoryIndex", "ModelReady"),
    *("ModelMetadata", "ModelConfig", "ModelStatistics", "ModelInfer", "ModelStreamInfer"),
}
METHODS = pb.DESCRIPTOR.services_by_name["GRPCInferenceService"].methods_by_name
REGION = {"shared_memory_region": pb.InferParameter(string_param="input0")}
HITS = {"name": "hits", "datatype": "FP32", "shape": [6, 2]}
TRACKS = {"name": "tracks", "datatype": "FP32", "shape": [1, 3]}
RAW = [rows.tobytes() for rows in EVENT.values()]


def request(hits=(), **fields):
    """A good request for rich1, but for these fields of it and of its hits."""
    good = {"model_name": "rich1", "inputs": [HITS | dict(hits), TRACKS], "raw_input_contents": RAW}
    return pb.ModelInferRequest(**good | fields)


def typed(hits):
    tracks = TRACKS | {"contents": {"fp32_contents": [0, 150, 20]}}
    return request(inputs=[HITS | {"contents": hits}, tracks], raw_input_contents=[])


MALFORMED = {
    "hits has shape [7, 2] of FP32 but 48 bytes; send 56": request({"shape": [7, 2]}),
    "hits has shape [6, 2] of FP64 but 48 bytes; send 96": request({"datatype": "FP64"}),
    "but 47 bytes; send 48": request(raw_input_contents=[RAW[0][1:], RAW[1]]),
    "but 48 bytes; send 16,000,000,000": request({"shape": [2_000_000_000, 2]}),
    "hits has shape [4, 3]; send an array [N, 2] of x, y": request({"shape": [4, 3]}),
    "hits has shape [12]; send an array [N, 2]": request({"shape": [12]}),
    "[1, 6, 2]; send [rows, columns], or [events] for counts, with no batch": request(
        {"shape": [1, 6, 2]}
    ),
    "hits has shape [-1, 2]; send": request({"shape": [-1, 2]}),
    "hits has shape [-6, -2]; send": request({"shape": [-6, -2]}),
    "hits has shape []; send": request({"shape": []}),
    f"hits has shape [0, {1 << 62}]; send": request(
        {"shape": [0, 1 << 62]}, raw_input_contents=[b"", RAW[1]]
    ),
    "hits has datatype 'BYTES'; send FP32": request({"datatype": "BYTES"}),
    "hits has datatype ''; send FP32": request({"datatype": ""}),
    "input 'image' is unknown; this model takes hits, tracks": request({"name": "image"}),
    "input 'tracks' is sent twice": request({"name": "tracks"}),
    "tracks is missing; send": request(inputs=[HITS], raw_input_contents=RAW[:1]),
    "hits is missing; send": request(inputs=[], raw_input_contents=[]),
    "2 inputs come with 1 raw_input_contents; send one": request(raw_input_contents=RAW[:1]),
    "2 inputs come with 4 raw_input_contents; send one": request(raw_input_contents=2 * RAW),
    "hits has both raw and typed contents; send": request({"contents": {"fp32_contents": [1]}}),
    "but 11 values in fp32_contents; send 12": typed({"fp32_contents": 11 * [1]}),
    "but 0 values in fp32_contents; send 12": typed({"fp64_contents": 12 * [1]}),
    "hits row 2 has y = nan; drop": typed({"fp32_contents": [*5 * [1], np.nan, *6 * [1]]}),
    "'hits' is in shared memory, which is not supported; send": request(
        {"parameters": REGION}, raw_input_contents=RAW[1:]
    ),
    "'hits' is in shared memory": request({"parameters": REGION}, raw_input_contents=[]),
    "status is asked for in shared memory": request(
        outputs=[{"name": "status", "parameters": REGION}]
    ),
    "classification of probabilities is not supported; ask": request(
        outputs=[{"name": "probabilities", "parameters": {"classification": {"int64_param": 2}}}]
    ),
    "output 'mask' is unknown; this model gives probabilities, status": request(
        outputs=[{"name": "mask"}]
    ),
    "output 'status' is asked for twice": request(outputs=2 * [{"name": "status"}]),
}
ABSENT = {
    "model 'rich2' is not served; there are": request(model_name="rich2"),
    "model rich1 has no version 99; it has 1": request(model_version="99"),
    **{
        f"there is no version {version!a}; send a number": request(model_version=version)
        for version in ("latest", "0", "-1", "1.0", "²", 30 * "9")
    },
}


def refusal(method, message):
    with pytest.raises(grpc.RpcError) as caught:
        method(message)
    return caught.value.code(), caught.value.details()


@pytest.mark.parametrize("cause", MALFORMED | ABSENT)
def test_a_bad_request_is_told_why(stub, cause):
    stub.ModelInfer(request())  # The server remembers its form, which some bad ones share.
    code, text = refusal(stub.ModelInfer, (MALFORMED | ABSENT)[cause])
    assert cause in text
    assert code == (INVALID if cause in MALFORMED else NOT_FOUND)


def test_requests_of_one_form_keep_their_own_numbers_ids_and_conditions(stub, client, tensors):
    for number, (momentum, light) in enumerate([(20, 1.0), (40, 1.0), (40, 0.2), (20, 0.2)]):
        tracks = np.array([[0, 150, momentum]], np.float32)
        parameters = {"conditions.light": {"double_param": light}}
        message = request(raw_input_contents=[RAW[0], tracks.tobytes()], parameters=parameters)
        message.id = str(number)
        reply = stub.ModelInfer(message)
        assert reply.id == str(number)
        expected = client.run("rich1", **EVENT | {"tracks": tracks}, conditions={"light": light})
        tensors.assert_same(reply, expected)


def test_a_stream_reports_each_error_and_stays_open(stub, client, tensors):
    bad = MALFORMED | ABSENT
    sent = [pb.ModelInferRequest(id=str(number)) for number in range(len(bad) + 1)]
    for message, contents in zip(sent, [*bad.values(), request()], strict=True):
        message.MergeFrom(contents)
    *errors, last = stub.ModelStreamInfer(iter(sent))
    for number, (reply, cause) in enumerate(zip(errors, bad, strict=True)):
        assert cause in reply.error_message
        assert reply.error_message.startswith(f"[request id: '{number}'] ")
        assert reply.infer_response.id == str(number)
    assert not last.error_message
    tensors.assert_same(last.infer_response, client.run("rich1", **EVENT))


@given(
    shape=st.lists(st.integers(-2, 6) | st.integers(-(1 << 63), (1 << 63) - 1), max_size=3),
    nbytes=st.sampled_from([0, 8, 16, 48, 50]),
)
def test_only_a_shape_that_fits_its_bytes_is_answered(stub, shape, nbytes):
    message = request({"shape": shape}, raw_input_contents=[bytes(nbytes), RAW[1]])
    if shape == [nbytes / 8, 2] or (not nbytes and shape in ([0], [0, 0])):
        assert stub.ModelInfer(message).outputs[0].shape == [1, 5]
    else:
        code, text = refusal(stub.ModelInfer, message)
        assert (code, text[:14]) == (INVALID, "hits has shape")


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"efficiency": {"double_param": 1.5}}, "efficiency is 1.5; send a value from"),
        ({"efficiency": {"string_param": "high"}}, "efficiency is 'high'; send a finite number"),
        ({"efficiency": {"string_param": "nan"}}, "efficiency is 'nan'; send a finite number"),
        ({"share_hits": {"string_param": "false"}}, "share_hits is 'false'; send a boolean"),
    ],
)
def test_a_bad_option(stub, tensors, meg2, parameters, cause):
    message = tensors.request("meg2", meg2.events[0], parameters=parameters)
    code, text = refusal(stub.ModelInfer, message)
    assert cause in text
    assert code == INVALID


@pytest.mark.parametrize("kind", ["int64_param", "uint64_param"])
def test_the_timeout_parameter_is_a_deadline_in_microseconds(stub, kind):
    assert stub.ModelInfer(request(parameters={"timeout": {kind: 60_000_000}})).outputs
    code, text = refusal(stub.ModelInfer, request(parameters={"timeout": {kind: 1}}))
    assert "allow more time" in text
    assert code == grpc.StatusCode.DEADLINE_EXCEEDED


@pytest.mark.parametrize("method", ["ModelMetadata", "ModelConfig", "ModelStatistics"])
def test_a_question_about_no_such_model(stub, method):
    code, text = refusal(getattr(stub, method), getattr(pb, f"{method}Request")(name="rich2"))
    assert "'rich2' is not served; there are" in text
    assert code == NOT_FOUND


@pytest.mark.parametrize("method", sorted(set(METHODS) - SERVED))
def test_every_other_method_is_unimplemented_and_says_so(stub, method):
    code, text = refusal(getattr(stub, method), getattr(pb, METHODS[method].input_type.name)())
    assert "does not implement" in text
    assert "ModelInfer" in text
    assert code == grpc.StatusCode.UNIMPLEMENTED


def test_an_id_has_a_limit_since_it_waits_with_the_request(stub):
    assert stub.ModelInfer(request(id="x" * 8192)).id == "x" * 8192
    assert refusal(stub.ModelInfer, request(id="x" * 8193)) == (
        INVALID,
        "the id is too long; send at most 8192 characters",
    )
