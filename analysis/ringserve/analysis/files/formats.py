"""Tell a file's format from its contents, and turn whatever goes wrong with it into one line."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import BinaryIO

from ringserve.analysis.files import stamp
from ringserve.analysis.files.columns import Table
from ringserve.analysis.files.locations import shown
from ringserve.batch import RingserveError, UsageError

_READER_BY_MAGIC = {
    b"root": "root:RootTable",
    b"PAR1": "parquet:ParquetTable",
    b"PK\x03\x04": "npz:NpzTable",
    b"PK\x05\x06": "npz:NpzTable",
}
_ANY_ADDRESS = re.compile(r"\w+://\S+")


def open_table(file: BinaryIO, tree: str | None, verify: bool = False) -> Table:
    """Each format's library is imported only for a file that needs it."""
    magic = file.read(4)
    file.seek(0)
    if magic not in _READER_BY_MAGIC:
        raise UsageError("it is not a ROOT, Parquet or .npz file" if magic else "it is empty")
    table: Table = resolve_name(f"{__package__}.{_READER_BY_MAGIC[magic]}")(file, tree)
    if verify and stamp.state(file, table.note) == "damaged":
        raise ValueError("it does not match the checksum that it was written with")
    return table


@contextmanager
def blaming(name: str, fault: str = "it is truncated or damaged") -> Iterator[None]:
    """Raise UsageError, with the file's ``name``, for any error in reading it."""
    try:
        yield
    except RingserveError as error:
        raise UsageError(f"{name}: {error}") from error
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        # fsspec calls every failed request a missing file, with what happened as the cause.
        cause = error.__cause__ if isinstance(error, FileNotFoundError) else error
        if cause is None:
            raise UsageError(f"{name}: no such file") from error
        # Each library has its own errors. Some have many lines, or the token of an address.
        text = " ".join(_ANY_ADDRESS.sub(lambda found: shown(found[0]), str(cause)).split())
        reason = ascii(text[:200])[1:-1] or type(cause).__name__
        raise UsageError(f"{name}: {fault} ({reason})") from error
