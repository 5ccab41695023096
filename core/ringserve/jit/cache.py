"""Where compiled kernels are kept between runs.

numba's own cache fails where no folder can be written, will not read a folder that it cannot
write, and unpickles whatever it finds in a shared one. It also fits only the exact processor that
filled it, so a container image holds kernels for whole families of processors instead.
"""

import hashlib
import os
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

from llvmlite import binding
from numba.core import caching, config

AHEAD = Path(sys.prefix, "share", "ringserve", "kernels")
"""Kernels compiled ahead, in a folder for each target."""

before_compiling: list[Callable[[], object]] = []
"""Each is called once, when a kernel is missing from a cache, for a chance to put it there."""

_BUILDING_BLOCKS = [
    Path(__file__).with_name(f"{name}.py")
    for name in ("kernels", "matrices", "processor", "vectors")
]
_V3 = {"avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
# LLVM's names for families of processors, best first, and the features that each needs.
_TARGETS = {
    "x86-64-v4": _V3 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"},
    "x86-64-v3": _V3,
    "generic": {"neon"},
}


def runnable_targets() -> list[str]:
    """The targets whose code this processor can run, best first."""
    features = {name for name, present in binding.get_host_cpu_features().items() if present}
    return [target for target, needed in _TARGETS.items() if needed <= features]


def cache_for(function: Callable[..., Any]) -> Any:
    """A cache in the first folder that will do. Without one, each process compiles for itself."""
    try:
        return _Cache(function)
    except RuntimeError:
        return caching.NullCache()


def _adopt_target() -> Path | None:
    """Point numba at the best target that was compiled ahead, unless the user chose otherwise.

    The whole process takes it, since targets differ in how kernels hand each other vectors.
    """
    if config.CACHE_DIR or not AHEAD.is_dir():
        return None
    for target in runnable_targets():
        if config.CPU_NAME in (None, target) and (AHEAD / target).is_dir():
            config.CPU_NAME, config.CPU_FEATURES = target, ""
            return AHEAD / target
    return None


def _open_to_all(folder: Path) -> bool:
    """Whether any user of the machine could have put files in ``folder``, or swapped it."""
    if folder.stat().st_mode & stat.S_IWOTH:
        return True
    for path in {folder.absolute(), folder.resolve()}:
        for entry in (path, *path.parents):
            mode = entry.parent.stat().st_mode
            # In a sticky folder such as /tmp, only an entry's owner can replace it.
            held = mode & stat.S_ISVTX and entry.lstat().st_uid in (0, os.geteuid())
            # Whoever could replace a folder that holds this very file has no need of a cache.
            if mode & stat.S_IWOTH and not held and not Path(__file__).is_relative_to(entry):
                return True
    return False


_TARGET_FOLDER = _adopt_target()


@cache
def _digest_of_sources(kernel_file: str) -> str:
    """Covers what a kernel may call: ringserve.jit, its own folder and the packages around it."""
    packages = takewhile(
        lambda folder: (folder / "__init__.py").exists(), Path(kernel_file).parents
    )
    files = [Path(kernel_file), *_BUILDING_BLOCKS]
    files += [file for folder in packages for file in sorted(folder.glob("*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:32]


class _Stamped:
    """numba looks only at a kernel's own file, and would keep a callee's code after an upgrade."""

    def get_source_stamp(self: Any) -> str:
        return _digest_of_sources(self._py_file)


class _Guarded(_Stamped):
    """Makes a locator pass over a shared folder as it does over one that cannot be written."""

    def ensure_cache_path(self: Any) -> None:
        super().ensure_cache_path()  # type: ignore[misc]
        if _open_to_all(Path(self.get_cache_path())):
            raise PermissionError


class _Chosen(_Guarded, caching.UserProvidedCacheLocator):  # type: ignore[misc]
    @classmethod
    def get_suitable_cache_subpath(cls, py_file: str) -> str:
        """By contents, so that installations that share the folder also share their kernels."""
        return f"{Path(py_file).parent.name}-{_digest_of_sources(py_file)}"


class _InPackage(_Guarded, caching.InTreeCacheLocator): ...  # type: ignore[misc]


class _AtHome(_Guarded, caching.UserWideCacheLocator): ...  # type: ignore[misc]


class _Ahead(_Stamped, caching.InTreeCacheLocator):  # type: ignore[misc]
    """Need not be writable."""

    @classmethod
    def from_function(cls, py_func: Callable[..., Any], py_file: str) -> "_Ahead | None":
        if _TARGET_FOLDER is None or _open_to_all(_TARGET_FOLDER):
            return None
        locator = cls(py_func, py_file)
        # By module and not by path, which changes when an installation is moved.
        locator._cache_path = str(_TARGET_FOLDER / py_func.__module__)
        return locator


class _Storage(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Ahead, _Chosen, _InPackage, _AtHome)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _Storage

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        found = self._load(sig, target_context)
        if found is None and before_compiling and os.access(self.cache_path, os.W_OK):
            before_compiling.pop()()
            found = self._load(sig, target_context)
        return found

    def _load(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:
            # Damaged, or from an older ringserve whose types have since moved.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        # A full or read-only disk, or a damaged index on one, only costs the next process time.
        with suppress(Exception):
            super().save_overload(sig, data)
