"""Tell a file's format from its contents, and turn whatever goes wrong with it into one line."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import BinaryIO

from ringserve.analysis.files import stamp
from ringserve.analysis.files.columns import Table
from ringserve.batch import RingserveError, UsageError

_MODULE_BY_MAGIC = {b"root": "root", b"PAR1": "parquet", b"PK\x03\x04": "npz", b"PK\x05\x06": "npz"}


def open_table(file: BinaryIO, tree: str | None, verify: bool = False) -> Table:
    """Each format's library is imported only for a file that needs it."""
    magic = file.read(4)
    file.seek(0)
    if magic not in _MODULE_BY_MAGIC:
        raise UsageError("it is not a ROOT, Parquet or .npz file" if magic else "it is empty")
    table: Table = import_module(f"{__package__}.{_MODULE_BY_MAGIC[magic]}").Table(file, tree)
    # The other formats have checksums of their own on all their data.
    if verify and magic == b"root" and stamp.state(file, table.note) == "damaged":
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
    except FileNotFoundError as error:
        problem = f"it cannot be reached ({type(error.__cause__).__name__})"
        raise UsageError(f"{name}: {problem if error.__cause__ else 'no such file'}") from error
    except Exception as error:
        # Each library has its own errors for bad bytes, and some have many lines.
        reason = ascii(" ".join(str(error).split())[:200])[1:-1] or type(error).__name__
        raise UsageError(f"{name}: {fault} ({reason})") from error
