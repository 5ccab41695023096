"""A signature as Triton's model configuration."""

from typing import Any

from google.protobuf import text_format

from ringserve.batch import Signature
from ringserve.batch.shapes import DTYPES
from ringserve.triton import inference_pb2 as pb

PLATFORM = "ringserve"
SERVICE = "inference.GRPCInferenceService"
DATATYPES = {name: name.replace("float", "fp").upper() for name in DTYPES}
"""Triton's name for each of NumPy's types."""


def float_copies(signature: Signature) -> dict[str, str]:
    """The output behind each FP32 copy of an integer one. LArSoft's client reads no other type."""
    whole = [out.name for out in signature.outputs if out.dtype == "int64"]
    return {f"{name}_fp32": name for name in whole}


def model_config(name: str, signature: Signature) -> pb.ModelConfig:
    """Shapes are literal, with -1 for the number of rows, unless a plain ONNX model has batches."""
    config = pb.ModelConfig(name=name, platform=PLATFORM)

    def add(listed: Any, name: str, dtype: str, dims: tuple[int, ...]) -> Any:
        return listed.add(name=name, data_type=f"TYPE_{DATATYPES[dtype]}", dims=dims)

    if tensors := signature.tensors:
        config.max_batch_size, batched = tensors.max_batch_size, bool(tensors.max_batch_size)
        for listed, specs in ((config.input, tensors.inputs), (config.output, tensors.outputs)):
            for tensor in specs:
                add(listed, tensor.name, tensor.dtype, tensor.shape[batched:])
        if tensors.checksums:
            agents = config.model_repository_agents.agents
            agents.add(name="checksum", parameters=dict(tensors.checksums))
        return config
    for spec in signature.inputs:
        add(config.input, spec.name, "float32", (-1, len(spec.columns)))
    for spec in signature.inputs:
        add(config.input, spec.counts, "int64", (-1,)).optional = True
    for out in signature.outputs:
        add(config.output, out.name, out.dtype, out.shape(-1))
    for copy, source in float_copies(signature).items():
        add(config.output, copy, "float32", signature.every_output[source].shape(-1))
    config.parameters["classes"].string_value = ",".join(signature.classes)
    return config


def model_metadata(config: pb.ModelConfig, versions: list[str]) -> pb.ModelMetadataResponse:
    """Unlike the configuration, its shapes include the batch's axis."""
    reply = pb.ModelMetadataResponse(name=config.name, versions=versions, platform=PLATFORM)
    batch = [-1] if config.max_batch_size else []
    for tensors, described in ((config.input, reply.inputs), (config.output, reply.outputs)):
        for tensor in tensors:
            datatype = pb.DataType.Name(tensor.data_type).removeprefix("TYPE_")
            described.add(name=tensor.name, datatype=datatype, shape=[*batch, *tensor.dims])
    return reply


def config_text(name: str, signature: Signature) -> str:
    """The contents of ``config.pbtxt``."""
    return text_format.MessageToString(
        model_config(name, signature), use_short_repeated_primitives=True
    )
