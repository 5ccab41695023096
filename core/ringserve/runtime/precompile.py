"""Compile kernels in a child process, since the compiler keeps 300 MB for a process's life."""

import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ringserve.jit.cache import before_compiling
from ringserve.runtime.loading import load


@contextmanager
def compiling_elsewhere(bundles: Callable[[], Sequence[Path]]) -> Iterator[None]:
    """If the block misses a kernel in the cache, a child first loads ``bundles`` to fill it."""
    command = [sys.executable, "-P", "-m", __name__]
    before_compiling.append(lambda: subprocess.run([*command, *bundles()], capture_output=True))
    try:
        yield
    finally:
        before_compiling.clear()


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        # The parent meets the same fault, and reports it.
        with suppress(Exception):
            load(folder)
