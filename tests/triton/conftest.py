"""The real tritonclient against a real server."""

from dataclasses import dataclass

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton_grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import np_to_triton_dtype

from ringserve.batch import Signature
from ringserve.bench.workload import requests_of
from ringserve.runtime import Bundle
from ringserve.runtime.bundle import REFERENCE
from ringserve.runtime.loading import locate
from ringserve.runtime.registry import pipeline_class, shipped_models


class Tensors:
    """Arrays as tritonclient wants them, and its results checked against arrays."""

    @staticmethod
    def inputs(arrays):
        return [
            triton_grpc.InferInput(
                name, rows.shape, np_to_triton_dtype(rows.dtype)
            ).set_data_from_numpy(rows)
            for name, rows in arrays.items()
        ]

    @staticmethod
    def request(model, arrays, **fields):
        request = service_pb2.ModelInferRequest(model_name=model, **fields)
        for name, rows in arrays.items():
            request.inputs.add(name=name, datatype=np_to_triton_dtype(rows.dtype), shape=rows.shape)
            request.raw_input_contents.append(rows.tobytes())
        return request

    @staticmethod
    def assert_same(result, expected, tolerance=0.0):
        """A request that shared its batch with others may round differently."""
        if isinstance(result, service_pb2.ModelInferResponse):
            result = triton_grpc.InferResult(result)
        response = result.get_response()
        assert sorted(output.name for output in response.outputs) == sorted(expected)
        assert len(response.raw_output_contents) == len(expected)
        for name, values in expected.items():
            np.testing.assert_allclose(result.as_numpy(name), values, 0, tolerance, strict=True)


@dataclass
class Sample:
    """A shipped model with some of the reference events of its bundle."""

    name: str
    bundle: Bundle
    signature: Signature
    events: list[dict]
    """Each alone, without counts."""

    @classmethod
    def of(cls, name):
        bundle = Bundle.open(locate(name))
        family = bundle.manifest.pipeline
        signature = pipeline_class(family).signature
        with np.load(bundle.path / REFERENCE) as stored:
            events = requests_of(family, dict(stored))
        full = [event for event in events if all(map(len, event.values()))]
        return cls(name, bundle, signature, (4 * full)[:4])

    def batch(self, events=None):
        """Events joined, with their counts."""
        arrays = {}
        for spec in self.signature.inputs:
            parts = [event[spec.name] for event in events or self.events]
            arrays[spec.name] = np.concatenate(parts)
            arrays[spec.counts] = np.array(list(map(len, parts)))
        return arrays


@pytest.fixture(scope="session")
def tensors():
    return Tensors


@pytest.fixture(scope="session", params=shipped_models())
def model(request):
    return Sample.of(request.param)


@pytest.fixture(scope="session")
def rich1():
    return Sample.of("rich1")


@pytest.fixture(scope="session")
def meg2():
    return Sample.of("meg2")


@pytest.fixture(scope="session")
def triton(server):
    with triton_grpc.InferenceServerClient(server.address) as connected:
        yield connected


@pytest.fixture(scope="session")
def stub(server):
    """Triton's generated stub, which sends whatever it is given."""
    with grpc.insecure_channel(server.address) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)
