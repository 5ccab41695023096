"""Say that kernels are being compiled, which makes a first start slow."""

import math
from time import monotonic

from ringserve.server import logs

_LINE_EVERY_S = 2.0


class CompileProgress:
    """Called with the name of each kernel once it is compiled."""

    def __init__(self) -> None:
        self._kernels = 0
        self._last_line = -math.inf

    def __call__(self, kernel: str) -> None:
        self._kernels += 1
        if (now := monotonic()) - self._last_line >= _LINE_EVERY_S:
            self._last_line = now
            note = {"note": "later starts find these in the cache"} if self._kernels == 1 else {}
            logs.info("compiling", kernels=self._kernels, latest=kernel, **note)
