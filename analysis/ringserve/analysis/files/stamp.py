"""The stamp in every event file that ringserve writes: how it was made, and a checksum.

The checksum covers the whole file. So a stamp that was copied into another file, as ``hadd`` and
pandas do, or a file that somebody added to, no longer counts as ringserve's own.
"""

import json
import os
import re
import secrets
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, Literal

# In hexadecimal: where the seal itself stands, the size of the file, and the CRC-32 of the rest.
_SEAL = re.compile(r"([0-9a-f]{12})-([0-9a-f]{12})-([0-9a-f]{8})")
_SEAL_BYTES = 34
_READ_BYTES = 1 << 20


def unsealed(facts: Mapping[str, Any]) -> str:
    """A stamp, as JSON, to store uncompressed in a file that is then given to `seal`."""
    return json.dumps({**facts, "seal": secrets.token_hex(_SEAL_BYTES // 2)})


def seal(path: Path, note: str) -> None:
    """Put the finished file's size and checksum into its stamp ``note``."""
    with path.open("r+b") as file:
        size = file.seek(0, os.SEEK_END)
        place = _find(file, size, facts_in(note)["seal"].encode())
        checksum = _checksum(file, place)
        file.seek(place)
        file.write(f"{place:012x}-{size:012x}-{checksum:08x}".encode())


def facts_in(note: str) -> dict[str, Any]:
    """What a file's note says, which is nothing if it is not a stamp."""
    try:
        facts = json.loads(note)
    except ValueError:
        return {}
    return facts if isinstance(facts, dict) else {}


def state(file: BinaryIO, note: str) -> Literal["intact", "damaged", "foreign"]:
    """Whether the file is as ringserve wrote it, has decayed since, or is somebody else's."""
    if not (match := _SEAL.fullmatch(str(facts_in(note).get("seal")))):
        return "foreign"
    place, size, checksum = (int(digits, 16) for digits in match.groups())
    file.seek(0, os.SEEK_END)
    if file.tell() != size:
        return "foreign"
    file.seek(place)
    if file.read(_SEAL_BYTES) != match[0].encode():
        return "foreign"
    return "intact" if _checksum(file, place) == checksum else "damaged"


def _find(file: BinaryIO, size: int, text: bytes) -> int:
    for start in reversed(range(0, size, _READ_BYTES)):
        file.seek(start)
        if (place := file.read(_READ_BYTES + len(text)).find(text)) >= 0:
            return start + place
    raise AssertionError("the stamp was not stored as it was given")


def _checksum(file: BinaryIO, place: int) -> int:
    checksum = 0
    file.seek(0)
    for start in range(0, place, _READ_BYTES):
        checksum = zlib.crc32(file.read(min(_READ_BYTES, place - start)), checksum)
    file.seek(place + _SEAL_BYTES)
    while piece := file.read(_READ_BYTES):
        checksum = zlib.crc32(piece, checksum)
    return checksum
