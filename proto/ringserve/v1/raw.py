"""The messages of ``ringserve.v1`` with each packed numeric array as ``bytes``.

A packed array of fixed-width numbers and its little-endian bytes are the same on the wire, but
Python fills and reads the first one element at a time. These classes are derived from the real
descriptor, so they cannot drift from it.
"""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from ringserve.v1 import service_pb2

SERVICE = "ringserve.v1.Inference"
RETRY_TRAILER = "ringserve-retry"
"""Marks the RESOURCE_EXHAUSTED of a full queue, as against that of an oversized message."""
TOO_LARGE_TRAILER = "ringserve-too-large"
"""Marks a DEADLINE_EXCEEDED that comes from the request's size, so that its halves may pass."""
REVISION = 1
"""See ``Provenance.revision``."""

_Field = descriptor_pb2.FieldDescriptorProto


@cache
def _classes(label: Any) -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto.FromString(service_pb2.DESCRIPTOR.serialized_pb)
    for field in (field for message in file.message_type for field in message.field):
        fixed_width = field.type in (_Field.TYPE_FLOAT, _Field.TYPE_SFIXED64)
        if fixed_width and field.label == _Field.LABEL_REPEATED:
            field.type, field.label = _Field.TYPE_BYTES, label
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


def raw_message(message: str) -> Any:
    """The class of that name with one ``bytes`` an array, for what ringserve itself writes."""
    return _classes(_Field.LABEL_OPTIONAL)[f"ringserve.v1.{message}"]


def chunked_message(message: str) -> Any:
    """The class of that name with a list of ``bytes`` an array, as other writers may split one."""
    return _classes(_Field.LABEL_REPEATED)[f"ringserve.v1.{message}"]


def columns_field(counts_field: str) -> str:
    """The field that holds the width of the array that ``counts_field`` counts."""
    return counts_field.replace("_counts", "_columns")
