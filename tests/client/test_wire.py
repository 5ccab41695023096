"""``ringserve.v1`` as other writers may encode it."""

import struct

import grpc
import numpy as np
import pytest

from ringserve.v1 import service_pb2 as pb

HEAD = pb.IdentifyRequest(model="fake").SerializeToString()
TRACKS = [4.0, 0, 0, 5, 0, 0]


@pytest.fixture(scope="module")
def call(fake_server):
    with grpc.insecure_channel(fake_server.address) as channel:
        yield lambda method, data: channel.unary_unary(f"/ringserve.v1.Inference/{method}")(data)


@pytest.mark.parametrize(
    "tracks",
    [
        b"".join(
            pb.IdentifyRequest(tracks=p).SerializeToString() for p in (TRACKS[:2], TRACKS[2:])
        ),
        b"".join(bytes([9 << 3 | 5]) + struct.pack("<f", value) for value in TRACKS),
    ],
    ids=["split", "unpacked"],
)
def test_an_array_may_come_in_pieces(call, tracks):
    assert pb.IdentifyReply.FromString(call("Identify", HEAD + tracks)).probabilities[::2] == [4, 5]


def tensor(name="tracks", dtype="float32", shape=(2, 3), **more):
    data = np.array(TRACKS, "f").tobytes()
    return pb.Tensor(name=name, dtype=dtype, shape=shape, data=data, **more)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"arrays": [tensor(), tensor()]}, "tracks is sent twice"),
        ({"arrays": [tensor(column="a"), tensor()]}, "tracks is sent twice"),
        ({"arrays": [tensor("jets")]}, "takes no 'jets'"),
        ({"arrays": [tensor(dtype="object")]}, "has the dtype 'object'"),
        ({"arrays": [tensor(shape=[3, 3])]}, "but 24 bytes; send 36"),
        ({"arrays": [tensor(shape=[-2, -3])]}, "impossible shape"),
        ({"arrays": [tensor(shape=[0, 1 << 30, 1 << 30, 1 << 30])]}, "impossible shape"),
        ({"arrays": [tensor("hits", shape=[3, 2]), tensor(column="mark")]}, "no field seconds"),
        ({"options": {"speed": 1}}, "takes no option 'speed'"),
    ],
)
def test_a_malformed_generic_request_is_told_why(call, fields, cause):
    with pytest.raises(grpc.RpcError) as refusal:
        call("Run", pb.RunRequest(model="fake", **fields).SerializeToString())
    assert refusal.value.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert cause in refusal.value.details()
