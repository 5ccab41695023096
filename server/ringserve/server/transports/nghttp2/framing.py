"""gRPC's messages, timeouts and statuses on HTTP/2, as its PROTOCOL-HTTP2.md lays them down."""

import struct
import zlib
from functools import lru_cache
from urllib.parse import quote

import grpc

from ringserve.batch import ResourceExhaustedError, RingserveError, UnimplementedError
from ringserve.server.transports.interface import Message
from ringserve.server.transports.status import MalformedError, marker_trailer

Fields = tuple[tuple[bytes, bytes], ...]

CONTENT_TYPE = b"application/grpc"
RESPONSE_HEADERS: Fields = (
    (b":status", b"200"),
    (b"content-type", CONTENT_TYPE),
    (b"grpc-accept-encoding", b"identity,deflate,gzip"),
)
OK_TRAILERS = ((b"grpc-status", b"0"),)
STATUS_NUMBERS = {code.name: b"%d" % code.value[0] for code in grpc.StatusCode}

_PREFIX = struct.Struct(">BI")
PREFIX_BYTES = _PREFIX.size
_UNIT_SECONDS = {b"H": 3600.0, b"M": 60.0, b"S": 1.0, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}
_WINDOW_BITS = {b"gzip": 16 + zlib.MAX_WBITS, b"deflate": zlib.MAX_WBITS}
_PLAIN = bytes(range(0x20, 0x7F)).replace(b"%", b"")
# Clients refuse trailers of over 8 kB.
_LONGEST_DETAILS = 4000


def prefix(message: bytes) -> bytes:
    """What goes before an uncompressed ``message``."""
    return _PREFIX.pack(0, len(message))


def only_message(data: bytes) -> memoryview | None:
    """The message, if ``data`` is exactly one and it is not compressed."""
    if len(data) >= PREFIX_BYTES and _PREFIX.unpack_from(data) == (0, len(data) - PREFIX_BYTES):
        return memoryview(data)[PREFIX_BYTES:]
    return None


class MessageReader:
    """Cuts a stream's bytes into messages, wherever its frames happen to end."""

    __slots__ = ("_end", "buffer", "compressed")

    def __init__(self) -> None:
        self.buffer = bytearray()
        self.compressed = self._end = 0

    def next_size(self) -> int | None:
        """The length of the next message, once its prefix has come."""
        if len(self.buffer) < PREFIX_BYTES:
            return None
        self.compressed, size = _PREFIX.unpack_from(self.buffer)
        self._end = PREFIX_BYTES + size
        return int(size)

    def take(self) -> bytearray | None:
        """The message that `next_size` announced, once it is whole."""
        buffer, end = self.buffer, self._end
        if len(buffer) < end:
            return None
        # Whichever is the shorter is copied: the message, or what follows it.
        if len(buffer) > 2 * end:
            message = buffer[PREFIX_BYTES:end]
            del buffer[:end]
            return message
        self.buffer = buffer[end:]
        del buffer[end:], buffer[:PREFIX_BYTES]
        return buffer


def timeout_seconds(header: bytes) -> float:
    """The value of a ``grpc-timeout``."""
    digits, unit = header[:-1], _UNIT_SECONDS.get(header[-1:])
    if not (unit and digits.isdigit() and len(digits) < 20):
        raise MalformedError("grpc-timeout must be a number and a unit, such as 20m")
    return int(digits) * unit


def inflate(message: Message, encoding: bytes | None, limit: int) -> bytes | None:
    """A compressed message's contents, or None if they are longer than ``limit``."""
    if encoding in (None, b"identity"):
        raise MalformedError("a message is marked as compressed, but the call has no grpc-encoding")
    if encoding not in _WINDOW_BITS:
        raise UnimplementedError("this grpc-encoding is not supported; use gzip, deflate or none")
    inflater = zlib.decompressobj(_WINDOW_BITS[encoding])
    try:
        contents = inflater.decompress(message, limit + 1)
    except zlib.error:
        contents = b""
    if len(contents) > limit:
        return None
    if not inflater.eof or inflater.unused_data:
        raise MalformedError(f"a compressed message is not valid {encoding.decode()}")
    return contents


def too_large(limit: int) -> RingserveError:
    return ResourceExhaustedError(
        f"the message is larger than the limit of {limit:,} bytes; send fewer events at a time"
    )


def trailers(error: RingserveError) -> Fields:
    return _trailers(error.code, str(error)[:_LONGEST_DETAILS], marker_trailer(error))


@lru_cache(maxsize=256)
def _trailers(code: str, details: str, marker: str | None) -> Fields:
    escaped = quote(details, safe=_PLAIN, errors="replace")[:_LONGEST_DETAILS].strip()
    fields = (b"grpc-status", STATUS_NUMBERS[code]), (b"grpc-message", escaped.encode())
    return (*fields, (marker.encode(), b"1")) if marker else fields
