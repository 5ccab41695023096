"""Universal Binary JSON, as far as XGBoost writes it (https://ubjson.org)."""

import io
from typing import Any

import numpy as np

_NUMBERS = {
    b"i": ">i1",
    b"U": ">u1",
    b"I": ">i2",
    b"l": ">i4",
    b"L": ">i8",
    b"d": ">f4",
    b"D": ">f8",
}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def loads(contents: bytes) -> Any:
    """The value in ``contents``. Raises ValueError if they are cut short or malformed."""
    stream = io.BytesIO(contents)

    def numbers(marker: bytes, count: int) -> list[Any]:
        if marker not in _NUMBERS or not 0 <= count <= len(contents):
            raise ValueError(f"no UBJSON number at byte {stream.tell()}")
        kind = np.dtype(_NUMBERS[marker])
        values: list[Any] = np.frombuffer(stream.read(count * kind.itemsize), kind, count).tolist()
        return values

    def text(length_marker: bytes) -> str:
        return stream.read(int(numbers(length_marker, 1)[0])).decode()

    def array() -> list[Any]:
        marker, element = stream.read(1), b""
        if marker == b"$":
            element, marker = stream.read(1), stream.read(1)
        if marker != b"#":
            stream.seek(-1, io.SEEK_CUR)
            return [value(each) for each in iter(lambda: stream.read(1), b"]")]
        count = int(numbers(stream.read(1), 1)[0])
        return numbers(element, count) if element else [value(stream.read(1)) for _ in range(count)]

    def value(marker: bytes) -> Any:
        if marker == b"{":
            return {
                text(each): value(stream.read(1)) for each in iter(lambda: stream.read(1), b"}")
            }
        if marker == b"[":
            return array()
        if marker == b"S":
            return text(stream.read(1))
        return _CONSTANTS[marker] if marker in _CONSTANTS else numbers(marker, 1)[0]

    return value(stream.read(1))
