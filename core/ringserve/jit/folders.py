"""Where compiled kernels may be kept. They are code, so never where a stranger could write."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from numba.core import config
from numba.misc.appdirs import AppDirs

from ringserve.jit.targets import TARGET


@cache
def readable_folders(package: Path) -> list[Path]:
    """Where to look for the kernels of the modules in ``package``, in order."""
    ahead = [TARGET.ahead] if TARGET.ahead and not _open_to_all(TARGET.ahead) else []
    return list(dict.fromkeys([*ahead, *filter(None, [writable_folder(package)])]))


@cache
def writable_folder(package: Path) -> Path | None:
    """The first that will do. Without one, each process compiles for itself."""
    for folder in _candidates(package):
        with suppress(OSError):
            _make(folder)
            if os.access(folder, os.W_OK) and not _open_to_all(folder):
                return folder
    return None


def _candidates(package: Path) -> Iterator[Path]:
    if TARGET.is_family and TARGET.ahead:
        yield TARGET.ahead
    at_home = AppDirs(appname="numba", appauthor=False).user_cache_dir
    for root in filter(None, (config.CACHE_DIR, package / "__pycache__", at_home)):
        yield Path(root, "ringserve", TARGET.name)


def _make(folder: Path) -> None:
    """With its parents, and closed to strangers whatever the umask."""
    if not folder.is_dir():
        _make(folder.parent)
        folder.mkdir(0o775, exist_ok=True)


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
