"""NumPy's ``.npz``: the flat arrays of a request, under the same names."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ringserve.analysis.files.columns import TEXT, Block, Column, Field, flag_nulls, unknown_type


class NpzTable:
    """Arrays are read whole, and only those that are asked for."""

    events: int | None = None

    def __init__(self, file: BinaryIO, tree: str | None) -> None:
        self._archive = np.load(file, allow_pickle=False)
        self.note: str = self._archive.zip.comment.decode(errors="replace")
        self.fields: dict[str, Field] = {}
        self.unreadable: dict[str, str] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        for member in self._archive.zip.namelist():
            if (name := member.removesuffix(".npy")) == member:
                continue
            try:
                shape, dtype = self._header(member)
            except (ValueError, zipfile.BadZipFile, zlib.error):
                self.unreadable[name] = "is damaged"
                continue
            self.shapes[name] = shape
            if dtype.kind in "biuf" and len(shape) <= 3:
                self.fields[name] = Field(dtype, 0 if len(shape) <= 1 else 2)
            elif dtype.kind == "U" and len(shape) <= 1:
                self.fields[name] = TEXT
            else:
                self.unreadable[name] = unknown_type(f"{dtype}{list(shape)}")

    def _header(self, member: str) -> tuple[tuple[int, ...], np.dtype[Any]]:
        with self._archive.zip.open(member) as stream:
            old = npy.read_magic(stream) == (1, 0)
            header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            shape, _, dtype = header(stream)
        return shape, dtype

    def blocks(self, names: Collection[str]) -> Iterator[Block]:
        yield {name: Column(self._archive[name]) for name in names}


@dataclass
class _Spool:
    """An array that grows on disk, since its header must state its length."""

    file: IO[bytes]
    dtype: np.dtype[Any]
    row_shape: tuple[int, ...]
    rows: int = 0

    def append(self, values: NDArray[Any]) -> None:
        if values.dtype.kind == "U" and values.dtype.itemsize > self.dtype.itemsize:
            self.file.seek(0)
            earlier = np.frombuffer(self.file.read(), self.dtype)
            self.file.seek(0)
            self.file.write(earlier.astype(values.dtype).tobytes())
            self.dtype = values.dtype
        self.file.write(values.astype(self.dtype, copy=False).tobytes())
        self.rows += len(values)

    def copy_to(self, member: IO[bytes]) -> None:
        shape = (self.rows, *self.row_shape)
        header = {"descr": npy.dtype_to_descr(self.dtype), "fortran_order": False, "shape": shape}
        npy.write_array_header_1_0(member, header)
        self.file.seek(0)
        shutil.copyfileobj(self.file, member)


def write(path: Path, blocks: Iterable[Block], note: Callable[[], str]) -> None:
    with ExitStack() as stack:
        spools: dict[str, _Spool] = {}
        for block in map(flag_nulls, blocks):
            arrays = {name: column.values for name, column in block.items()}
            arrays |= {c.counter: c.counts for c in block.values() if c.counts is not None}
            for name, values in arrays.items():
                if name not in spools:
                    file = stack.enter_context(tempfile.TemporaryFile(dir=path.parent))
                    spools[name] = _Spool(file, values.dtype, values.shape[1:])
                spools[name].append(values)
        with zipfile.ZipFile(path, "w") as archive:
            archive.comment = note().encode()
            for name, spool in spools.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    spool.copy_to(member)
