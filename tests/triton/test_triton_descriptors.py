"""Our subset of the messages is Triton's, and what it says of a model is that model's signature."""

import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2, service_pb2

from ringserve.triton import inference_pb2
from ringserve.triton.config import SERVICE, config_text

OURS = inference_pb2.DESCRIPTOR
THEIRS = {
    **service_pb2.DESCRIPTOR.message_types_by_name,
    **model_config_pb2.DESCRIPTOR.message_types_by_name,
}
SHARED_REQUEST = ["ModelReady", "ModelMetadata", "ModelConfig", "ModelStatistics"]
PAIRS = [(name, name) for name in OURS.message_types_by_name if name != "ModelRequest"]
PAIRS += [("ModelRequest", f"{method}Request") for method in SHARED_REQUEST]


def describe(field):
    oneof = field.containing_oneof
    return field.number, field.type, field.is_repeated, field.is_packed, oneof and oneof.name


def assert_subset(ours, theirs):
    for field in ours.fields:
        other = theirs.fields_by_name[field.name]
        assert describe(field) == describe(other), field.full_name
        if field.message_type:
            assert_subset(field.message_type, other.message_type)
        for value in field.enum_type.values if field.enum_type else ():
            assert other.enum_type.values_by_name[value.name].number == value.number


@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
def test_every_field_is_as_tritonclient_has_it(ours, theirs):
    assert_subset(OURS.message_types_by_name[ours], THEIRS[theirs])


def test_no_field_of_an_inference_request_goes_unread():
    ours = inference_pb2.ModelInferRequest.DESCRIPTOR
    theirs = service_pb2.ModelInferRequest.DESCRIPTOR
    assert set(ours.fields_by_name) == set(theirs.fields_by_name)
    for nested in theirs.nested_types:
        assert set(ours.nested_types_by_name[nested.name].fields_by_name) == set(
            nested.fields_by_name
        )


def test_the_service_has_tritons_name():
    assert service_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"].full_name == SERVICE


def test_a_bundles_config_file_is_what_the_server_gives(triton, model):
    text = (model.bundle.path / "config.pbtxt").read_text()
    assert text == config_text(model.name, model.signature)
    local = text_format.Parse(text, model_config_pb2.ModelConfig())
    assert local == triton.get_model_config(model.name).config


def test_the_description_of_rich1(triton):
    def listed(tensors):
        return [(tensor.name, tensor.datatype, list(tensor.shape)) for tensor in tensors]

    metadata = triton.get_model_metadata("rich1")
    assert listed(metadata.inputs) == [
        ("hits", "FP32", [-1, 2]),
        ("tracks", "FP32", [-1, 3]),
        ("hit_counts", "INT64", [-1]),
        ("track_counts", "INT64", [-1]),
    ]
    assert listed(metadata.outputs) == [
        ("probabilities", "FP32", [-1, 5]),
        ("status", "INT64", [-1]),
        ("status_fp32", "FP32", [-1]),
    ]
    config = triton.get_model_config("rich1").config
    assert [tensor.optional for tensor in config.input] == [False, False, True, True]
    assert config.parameters["classes"].string_value == "e,mu,pi,K,p"
