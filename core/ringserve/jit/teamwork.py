"""Let several processes that compile the same kernel divide its callees among them.

numba compiles a callee when type inference reaches its call. If that fails, it goes on to the other
calls, and comes back later. So a process fails a callee that another has taken, and does the rest
first. If the callee is still taken then, the process helps with that one's own callees, waits, and
reads it from the cache.
"""

import fcntl
import zlib
from typing import Any

from numba.core import codegen, config, errors, event, registry

_compile_alone = registry.CPUDispatcher.compile


def share_compiling(locks: int) -> None:
    """For the rest of this process's life. The team's members all have the file ``locks`` open."""
    config.DISABLE_TYPEINFER_FAIL_CACHE = True
    member = _Member(locks)
    event.register("numba:run_pass", member)
    registry.CPUDispatcher.compile = lambda kernel, signature: member.compile(kernel, signature)
    codegen.CPUCodeLibrary._optimize_functions = _optimize_definitions


def _optimize_definitions(library: Any, module: Any) -> None:
    """As numba does it, without the set of passes that it builds for every mere declaration."""
    module.data_layout = library.codegen._data_layout
    for function in module.functions:
        if not function.is_declaration:
            passes, builder = library.codegen._function_pass_manager()
            passes.run(function, builder)


class _DoneHelping(BaseException):
    """Not an Exception, which numba would catch."""


class _Member(event.Listener):  # type: ignore[misc]
    """Takes a kernel by locking a byte of the file, which the system unlocks if it dies."""

    def __init__(self, locks: int) -> None:
        self._locks = locks
        self._passed_over: set[int] = set()
        self._helping: list[bool] = []
        """For each function being compiled, outermost first, whether another member has it."""

    def compile(self, kernel: Any, signature: Any) -> Any:
        if not kernel._cache.cache_path or tuple(signature) in kernel.overloads:
            return self._compile(kernel, signature)
        function = kernel.py_func
        byte = zlib.crc32(repr((function.__module__, function.__qualname__, signature)).encode())
        try:
            fcntl.lockf(self._locks, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
        except (BlockingIOError, PermissionError):
            if self._helping and byte not in self._passed_over:
                self._passed_over.add(byte)
                raise errors.TypingError("another process is compiling this kernel") from None
            try:
                return self._compile(kernel, signature, helping=True)
            except _DoneHelping:
                fcntl.lockf(self._locks, fcntl.LOCK_EX, 1, byte)
        try:
            return self._compile(kernel, signature)
        finally:
            fcntl.lockf(self._locks, fcntl.LOCK_UN, 1, byte)

    def _compile(self, kernel: Any, signature: Any, helping: bool = False) -> Any:
        self._helping.append(helping)
        try:
            while True:
                passed_before = len(self._passed_over)
                try:
                    return _compile_alone(kernel, signature)
                except errors.TypingError:
                    # Inference gives up on a callee once it has nothing else to do.
                    if len(self._passed_over) == passed_before:
                        raise
                    kernel._compiler._failed_cache.clear()
        finally:
            self._helping.pop()

    def on_start(self, compiler_pass: Any) -> None:
        if self._helping[-1:] == [True] and "native_lowering" in compiler_pass.data["name"]:
            raise _DoneHelping

    def on_end(self, compiler_pass: Any) -> None:
        pass
