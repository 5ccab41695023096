"""What the kernel asks of the processor, beyond arithmetic."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ringserve.jit.vectors import WIDTH

_INT = ir.IntType(32)
_READ, _LEVEL_2, _DATA = _INT(0), _INT(2), _INT(1)


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, array: Any, row: Any) -> Any:
    """Start fetching ``array[row]``. It reads nothing, so the row may lie past the end."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.gep(data, [builder.mul(arguments[1], arguments[1].type(WIDTH))])
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _READ, _LEVEL_2, _DATA])

    return types.void(array, types.intp), lower


@intrinsic  # type: ignore[untyped-decorator]
def blocks_in_registers(_: Any) -> Any:
    """How many `Vec16` of sums fit into the registers for each of four pixels: a constant.

    It is that of the processor being compiled for, which need not be the one that compiles.
    """

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, name, features = context.codegen().magic_tuple()
        wide = name == "x86-64-v4" or "+avx512f" in features
        return context.get_constant(types.intp, 2 if wide else 1)

    return types.intp(), lower
