"""Compiled kernels, kept between runs.

numba's own cache runs a damaged file, keeps a callee's old code after an upgrade, and has an index
in which two writers can swap their processors' code. Here a file's name is the digest of all that
went into it, and its contents begin with their checksum.
"""

import hashlib
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, config, serialize

from ringserve.jit.folders import readable_folders, writable_folder
from ringserve.jit.linking import pack, unpack

SUFFIX = ".kernel"

before_compiling: list[Callable[[Path], object]] = []
"""Each is called once, with the folder that lacks a kernel, for a chance to put it there."""
after_compiling: list[Callable[[str], object]] = []
"""Each is given the name of every kernel that this process compiles."""

_BUILDING_BLOCKS = sorted(Path(__file__).parent.glob("*.py"))
_TOOLS = (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cache_for(function: Callable[..., Any]) -> Any:
    """The cache of one kernel. One typed at a prompt has no file to tell a change by."""
    source = Path(function.__code__.co_filename)
    return _Cache(function, source) if source.is_file() else caching.NullCache()


class _Cache(caching.NullCache):  # type: ignore[misc]
    """Keeps a file for each set of argument types."""

    def __init__(self, function: Callable[..., Any], source: Path) -> None:
        self._function = function
        self._readable = readable_folders(source.parent)
        self._writable = writable_folder(source.parent)
        # Now, while the files are still those that were imported.
        self._sources = _digest_of_sources(source)

    @property
    def cache_path(self) -> str | None:
        return str(self._readable[0]) if self._readable else None

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        name = self._file_name(sig)
        found = self._read(name, target_context)
        if found is None and before_compiling and self._writable:
            before_compiling.pop()(self._writable)
            found = self._read(name, target_context)
        return found

    def save_overload(self, sig: Any, cres: Any) -> None:
        # Dynamic globals are addresses in this process.
        if self._writable and not cres.library.has_dynamic_globals:
            payload = pack(cres)
            checksum = hashlib.sha256(payload).digest()
            _write(self._writable / self._file_name(sig), checksum + payload)
        for notify in after_compiling:
            notify(self._function.__name__)

    def _file_name(self, sig: Any) -> str:
        function = self._function
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        place = (function.__module__, function.__qualname__, function.__code__.co_firstlineno)
        switches = (bool(config.BOUNDSCHECK), int(config.OPT), config.DEBUGINFO_DEFAULT)
        made_from = repr((self._sources, place, sig, switches, _TOOLS)).encode()
        digest = hashlib.sha256(made_from + serialize.dumps(closure)).hexdigest()[:32]
        return f"{function.__module__}.{function.__name__}-{digest}{SUFFIX}"

    def _read(self, name: str, target_context: Any) -> Any:
        for folder in self._readable:
            # Missing, or naming a type of the caller's that has since moved.
            with suppress(OSError, ImportError, AttributeError):
                contents = (folder / name).read_bytes()
                checksum, payload = contents[:_CHECKSUM_BYTES], contents[_CHECKSUM_BYTES:]
                if hashlib.sha256(payload).digest() == checksum:
                    return unpack(payload, target_context)
        return None


def _write(file: Path, contents: bytes) -> None:
    """A full or read-only disk only costs the next process time."""
    partial = file.with_name(f".{uuid.uuid4().hex}")
    with suppress(OSError):
        try:
            partial.touch(0o664)
            partial.write_bytes(contents)
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)


@cache
def _digest_of_sources(kernel_file: Path) -> str:
    """Covers what a kernel may call: ringserve.jit, its own folder and the packages around it."""
    packages = takewhile(lambda folder: (folder / "__init__.py").exists(), kernel_file.parents)
    files = [kernel_file, *_BUILDING_BLOCKS]
    files += [file for folder in packages for file in sorted(folder.glob("*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
