"""Compile kernels in child processes, since the compiler keeps 300 MB for a process's life."""

import gc
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from ringserve.jit.cache import after_compiling, before_compiling
from ringserve.jit.teamwork import share_compiling
from ringserve.runtime.loading import load

_children: set["subprocess.Popen[str]"] = set()


@contextmanager
def compiling_elsewhere(jobs: Callable[[], Sequence[Sequence[Path]]]) -> Iterator[None]:
    """If the block misses a kernel in the cache, children first fill it.

    Each loads the bundles of one job, and they share the work on any kernel that they meet at once.
    `after_compiling` hears of their kernels too.
    """

    def fill_cache(folder: Path) -> None:
        # On a full disk, this process compiles for itself.
        with (
            suppress(OSError),
            tempfile.TemporaryFile(dir=folder) as locks,
            ThreadPoolExecutor() as threads,
        ):
            list(threads.map(lambda bundles: _run_child(bundles, locks.fileno()), jobs()))

    before_compiling.append(fill_cache)
    try:
        yield
    finally:
        with suppress(ValueError):
            before_compiling.remove(fill_cache)


def stop_compiling() -> None:
    """End every child that is at work."""
    for child in _children.copy():
        child.kill()
        child.wait()


def _run_child(bundles: Sequence[Path], locks: int) -> None:
    command = [sys.executable, "-P", "-m", __name__, str(locks), *map(str, bundles)]
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=nowhere, text=True, pass_fds=[locks]
    ) as child:
        _children.add(child)
        for kernel in child.stdout or ():
            for notify in after_compiling:
                notify(kernel.strip())
    _children.discard(child)


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    after_compiling.append(lambda kernel: print(kernel, flush=True))
    # The compiler makes millions of objects, and keeps most of them.
    gc.set_threshold(100_000)
    share_compiling(int(sys.argv[1]))
    for folder in sys.argv[2:]:
        # The parent meets the same fault, and reports it.
        with suppress(Exception):
            load(folder)
    os._exit(0)
