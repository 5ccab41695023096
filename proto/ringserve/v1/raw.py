"""The messages of ``ringserve.v1`` with each numeric array as ``bytes``.

A packed array of fixed-width numbers and its little-endian bytes are the same on the wire, but
Python fills the first one element at a time. These classes are derived from the real descriptor, so
they cannot drift from it. They suit what ringserve itself wrote; other writers may split or unpack
an array, so the server reads requests with the real messages.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from ringserve.v1 import service_pb2

SERVICE = "ringserve.v1.Inference"
RETRY_TRAILER = "ringserve-retry"
"""Marks the RESOURCE_EXHAUSTED of a full queue, as against that of an oversized message."""
TOO_LARGE_TRAILER = "ringserve-too-large"
"""Marks a DEADLINE_EXCEEDED that comes from the request's size, so that its halves may pass."""
MODEL_HEADER = "ringserve-model"
"""Repeats a request's ``NAME`` or ``NAME/VERSION``, so that a busy server can refuse it unread."""

_Field = descriptor_pb2.FieldDescriptorProto


def _raw_messages() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto.FromString(service_pb2.DESCRIPTOR.serialized_pb)
    for field in (field for message in file.message_type for field in message.field):
        fixed_width = field.type in (_Field.TYPE_FLOAT, _Field.TYPE_SFIXED64)
        if fixed_width and field.label == _Field.LABEL_REPEATED:
            field.type, field.label = _Field.TYPE_BYTES, _Field.LABEL_OPTIONAL
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


_RAW_MESSAGES = _raw_messages()


def raw_message(message: str) -> Any:
    """The class for the message of that name, such as ``"IdentifyRequest"``."""
    return _RAW_MESSAGES[f"ringserve.v1.{message}"]


def columns_field(counts_field: str) -> str:
    """The field that holds the width of the array that ``counts_field`` counts."""
    return counts_field.replace("_counts", "_columns")
