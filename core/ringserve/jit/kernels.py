"""How every numba kernel of ringserve is compiled."""

from collections.abc import Callable
from typing import Any, cast

import numba

from ringserve.jit.cache import cache_for

# All of fast math but "nnan" and "ninf": with those LLVM deletes the range checks that keep a
# huge coordinate from becoming an index. Even so, math.isfinite may be folded to true, as numba
# tests x - x: write abs(x) < math.inf.
_FAST_MATH = {"afn", "arcp", "contract", "nsz", "reassoc"}


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile ``function``: cached on disk, without the GIL, free to reorder sums."""
    return _compiled(function, _FAST_MATH)


def exact_kernel[F: Callable[..., Any]](function: F) -> F:
    """As `kernel`, with IEEE arithmetic in the order written.

    For results that feed a hard cut, where a row must not depend on its place in a SIMD lane.
    """
    return _compiled(function, False)


def _compiled[F: Callable[..., Any]](function: F, fast_math: set[str] | bool) -> F:
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    compiled = numba.njit(fastmath=fast_math, **options)(function)
    compiled._cache = cache_for(function)  # What ``cache=True`` does, with our own files.
    return cast(F, compiled)
