"""Compile a large kernel once, and let its callers call that code.

numba copies each callee into its caller, to be optimised and compiled again at every level of the
calls. That makes the inner loops faster. For a kernel near the top, which holds copies of many
others, it only makes the first start slow. So such a one stays apart, and is stored with each
caller that needs it.
"""

import hashlib
import pickle
from collections.abc import Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from llvmlite import binding
from numba.core import compiler, serialize

# The functions left in a kernel after inlining. Keeping smaller ones apart slows the models down.
_LARGE = 8


class _Packed(NamedTuple):
    state: Any
    is_apart: bool
    needs: list[bytes]
    """The kernels that it calls and has no copy of."""


_needs_of_callers: WeakKeyDictionary[Any, list[bytes]] = WeakKeyDictionary()
"""For each kernel's library, what must be loaded before any code that is linked with it."""
_loaded: dict[bytes, Any] = {}


def pack(result: Any) -> bytes:
    """A kernel that was just compiled, in the form that `unpack` takes."""
    defined = (function.name for function in result.library.get_defined_functions())
    own = (name for name in defined if name.startswith("_ZN") and "cpython" not in name)
    is_large = sum("numba" not in name for name in own) >= _LARGE
    needs = list(dict.fromkeys(_needs(result.library)))
    packed = _Packed(result._reduce(), is_large, needs)
    payload: bytes = serialize.dumps(tuple(packed))
    _register(result, packed, payload)
    return payload


def unpack(payload: bytes, target_context: Any) -> Any:
    """Load a kernel and those that it needs, unless this process has them."""
    if result := _loaded.get(hashlib.sha256(payload).digest()):
        return result
    packed = _Packed(*pickle.loads(payload))
    for callee in packed.needs:
        unpack(callee, target_context)
    result = compiler.CompileResult._rebuild(target_context, *packed.state)
    _register(result, packed, payload)
    return result


def _needs(library: Any) -> Iterator[bytes]:
    for linked in dict.fromkeys(library._linking_libraries):
        yield from _needs_of_callers[linked] if linked in _needs_of_callers else _needs(linked)


def _register(result: Any, packed: _Packed, payload: bytes) -> None:
    _loaded[hashlib.sha256(payload).digest()] = result
    _needs_of_callers[result.library] = [payload] if packed.is_apart else packed.needs
    if packed.is_apart:
        # What callers copy. The call stays a declaration, which the JIT's linker resolves.
        nothing = result.library.codegen._create_empty_module("apart")
        result.library._shared_module = binding.parse_assembly(str(nothing))
