"""What keeps the fit quick to compile, which a first start waits for."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from ringserve.jit.kernels import kernel


def allocator[F: Callable[..., Any]](function: F) -> F:
    """As `kernel`, for one that only kernels call: handing its arrays to Python takes much code."""
    compiled: Any = kernel(function)
    compiled.targetoptions.update(no_cpython_wrapper=True)
    return cast(F, compiled)


plain_int = cast(type[int], np.int64)
"""Makes a constant an ordinary integer. A kernel is compiled again for each that it gets."""
