"""Parse what a caller sends, without letting it grow out of proportion."""

from typing import Any

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from ringserve.batch import InvalidArgumentError, NotFoundError, quoted
from ringserve.v1 import service_pb2
from ringserve.v1.raw import chunked_message

LARGE_BYTES = 1 << 20
_MAX_FIELDS = 2000
_FIXED_WIDTHS = {1: 8, 5: 4}
_VARINT, _DELIMITED = 0, 2
_PACKING = {
    chunked_message(name): getattr(service_pb2, name)
    for name in ("IdentifyRequest", "FilterHitsRequest")
}


def parse[M: Message](kind: type[M], data: bytes | bytearray | memoryview) -> M:
    """``data`` as a message of ``kind``."""
    try:
        # Two bytes on the wire can be a hundred in memory, so count a large message's fields first.
        if len(data) > LARGE_BYTES:
            _count_fields(memoryview(data), kind.DESCRIPTOR, _MAX_FIELDS)  # type: ignore[arg-type]
        # protobuf's stubs admit only bytes, though it reads any of these.
        readable: Any = data
        message = kind.FromString(readable)
        # An array that was written a number at a time does not fit a field of bytes.
        if (real := _PACKING.get(kind)) and len(UnknownFieldSet(message)):
            return kind.FromString(real.FromString(readable).SerializeToString())
        return message
    except (DecodeError, IndexError):
        raise InvalidArgumentError(
            f"the message is not a valid {kind.DESCRIPTOR.name}; check the client's stubs"
        ) from None


def version_number(text: str) -> int:
    """A version in text as a number, with 0 for the newest."""
    if not text:
        return 0
    if not (text.isascii() and text.isdigit() and len(text) < 19 and int(text)):
        raise NotFoundError(
            f"there is no version {quoted(text)}; send a number, or none for the newest"
        )
    return int(text)


def _count_fields(data: memoryview, descriptor: Descriptor, allowed: int) -> int:
    at = 0
    while at < len(data):
        if (allowed := allowed - 1) < 0:
            raise InvalidArgumentError(
                f"the message has over {_MAX_FIELDS:,} fields; send each array as one packed field"
            )
        tag, at = _varint(data, at)
        if tag & 7 == _VARINT:
            at = _varint(data, at)[1]
        elif tag & 7 == _DELIMITED:
            length, at = _varint(data, at)
            field = descriptor.fields_by_number.get(tag >> 3) if tag < 1 << 32 else None
            if field and field.name == "shape":
                allowed -= length
            elif field and field.message_type:
                allowed = _count_fields(data[at : at + length], field.message_type, allowed)
            at += length
        else:
            at += _FIXED_WIDTHS.get(tag & 7, 0)
    return allowed


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value |= (data[at] & 127) << shift
        at += 1
        if data[at - 1] < 128:
            return value, at
    raise DecodeError
