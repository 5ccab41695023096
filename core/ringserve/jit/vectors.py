"""Sixteen float32 as one number, for kernels.

On short runs of numbers the compiler's own vectoriser spends more on loop heads and tails than on
arithmetic. `Vec16` is an LLVM vector instead, which becomes whatever the processor has: one
AVX-512 register, two of AVX2, or four of SSE or NEON. It takes ``+ - * /``, also with plain
numbers, and the functions here. All but `blocks_of` work only inside kernels.
"""

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

from ringserve.batch import Floats
from ringserve.jit.kernels import kernel

if TYPE_CHECKING:

    def intrinsic(function: Any) -> Any: ...
else:
    from numba.extending import intrinsic

type Vec16 = Any
WIDTH = 16

_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTS = ir.VectorType(ir.IntType(32), WIDTH)


class _Vec16Type(types.Type):  # type: ignore[misc]
    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Number) else None


_VEC16 = _Vec16Type("Vec16")
register_model(_Vec16Type)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def step_kernel[F: Callable[..., Any]](function: F) -> F:
    """As `kernel`, for a short step that other kernels call often: unable to allocate.

    Otherwise numba counts references to every array that is passed, which takes longer than the
    step itself. Python cannot call it, which halves the time to compile it.
    """
    compiled: Any = kernel(function)
    compiled.targetoptions.update(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
    return cast(F, compiled)


def inner_kernel[F: Callable[..., Any]](function: F) -> F:
    """As `step_kernel`, and inlined."""
    compiled: Any = step_kernel(function)
    compiled.targetoptions.update(forceinline=True)
    return cast(F, compiled)


def _broadcast(context: Any, builder: Any, source: Any, _: Any, value: Any) -> Any:
    number = context.cast(builder, value, source, types.float32)
    first = builder.insert_element(_FLOATS(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTS(0))


def _define(operations: tuple[Any, ...], instruction: str) -> None:
    def typer(left: Any, right: Any) -> Any:
        return _VEC16(_VEC16, _VEC16) if _VEC16 in (left, right) else None

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=("contract",))

    for operation in operations:
        type_callable(operation)(lambda context: typer)
        lower_builtin(operation, _Vec16Type, _Vec16Type)(lower)


lower_cast(types.Number, _Vec16Type)(_broadcast)
_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")
_define((operator.truediv,), "fdiv")


def _holds_rows(array: Any) -> bool:
    return array in (types.float32[:, ::1], types.float32[::1])


def _address(context: Any, builder: Any, kind: Any, array: Any, row: Any) -> Any:
    """Where a row begins. It is checked if numba's bounds checks are on."""
    array = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        rows = builder.udiv(array.nitems, row.type(WIDTH))
        cgutils.do_boundscheck(context, builder, row, rows)
    start = builder.gep(array.data, [builder.mul(row, row.type(WIDTH))])
    return builder.bitcast(start, _FLOATS.as_pointer())


@intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """``array[row]``, of a float32 array [N, WIDTH], or of a flat one taken as such."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments), align=4)

    return (_VEC16(array, types.intp), lower) if _holds_rows(array) else None


@intrinsic
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    """``array[row] = value``."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, array, *arguments[:2]), align=4)

    return (types.void(array, types.intp, _VEC16), lower) if _holds_rows(array) else None


@intrinsic
def full(_: Any, number: Any) -> Any:
    """The same number in every lane."""
    return _VEC16(_VEC16), lambda context, builder, signature, arguments: arguments[0]


@intrinsic
def at_least(_: Any, values: Any, floor: Any) -> Any:
    """The larger of the two in each lane, and ``floor`` in place of a NaN."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments), *arguments)

    return _VEC16(_VEC16, _VEC16), lower


@intrinsic
def if_below(_: Any, left: Any, right: Any, values: Any) -> Any:
    """``values`` in the lanes where ``left < right``, and 0 in the others."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(
            builder.fcmp_ordered("<", *arguments[:2]), arguments[2], _FLOATS(None)
        )

    return _VEC16(_VEC16, _VEC16, _VEC16), lower


@intrinsic
def absolute(_: Any, values: Any) -> Any:
    """Each lane without its sign."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.and_(builder.bitcast(arguments[0], _INTS), _INTS(0x7FFFFFFF))
        return builder.bitcast(bits, _FLOATS)

    return _VEC16(_VEC16), lower


@intrinsic
def sqrt(_: Any, values: Any) -> Any:
    """The square root of each lane."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{WIDTH}f32")
        return builder.call(function, arguments)

    return _VEC16(_VEC16), lower


@intrinsic
def lane_numbers(_: Any) -> Any:
    """0, 1, 2 and so on."""
    return _VEC16(), lambda context, builder, signature, arguments: _FLOATS(list(range(WIDTH)))


@intrinsic
def total(_: Any, values: Any) -> Any:
    """The sum of the lanes."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        partial = arguments[0]
        for distance in (8, 4, 2, 1):
            partners = _INTS([lane ^ distance for lane in range(WIDTH)])
            partial = builder.fadd(partial, builder.shuffle_vector(partial, partial, partners))
        return builder.extract_element(partial, ir.IntType(32)(0))

    return types.float32(_VEC16), lower


@intrinsic
def decompose(_: Any, values: Any) -> Any:
    """Write each positive lane as m 2^e with m from 1/√2 to √2, and return m and e."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], _INTS)
        root_half, mantissa_bits = _INTS(0x3F3504F3), _INTS(23)
        exponent = builder.ashr(builder.sub(bits, root_half), mantissa_bits)
        mantissa = builder.sub(bits, builder.shl(exponent, mantissa_bits))
        parts = builder.bitcast(mantissa, _FLOATS), builder.sitofp(exponent, _FLOATS)
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(_VEC16, 2)(_VEC16), lower


@inner_kernel
def log(values: Vec16) -> Vec16:
    """The logarithm of positive lanes, to 1e-7: ln m = 2 (z + z³/3 + ...), z = (m - 1)/(m + 1)."""
    mantissa, exponent = decompose(values)
    z = (mantissa - 1.0) / (mantissa + 1.0)
    z2 = z * z
    return exponent * math.log(2.0) + z * (2.0 + z2 * (2 / 3 + z2 * (2 / 5 + z2 * (2 / 7))))


@intrinsic
def nearest_power(_: Any, values: Any) -> Any:
    """The integer n nearest to each lane, which must be from -126 to 127, and 2^n."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # The sum's last place is 1, so its low bits hold n + 127, which is the exponent of 2^n.
        offset = _FLOATS([1.5 * 2**23 + 127] * WIDTH)
        bits = builder.bitcast(builder.fadd(arguments[0], offset), _INTS)
        whole = builder.sitofp(builder.sub(bits, builder.bitcast(offset, _INTS)), _FLOATS)
        power = builder.bitcast(builder.shl(bits, _INTS(23)), _FLOATS)
        return context.make_tuple(builder, signature.return_type, (whole, power))

    return types.UniTuple(_VEC16, 2)(_VEC16), lower


@inner_kernel
def exp2(values: Vec16) -> Vec16:
    """2^x for x from -126 to 127, to 3e-7: 2^n times a polynomial fitted to 2^(x - n)."""
    whole, power = nearest_power(values)
    x = values - whole
    high = 0.05550733 + x * (0.009675541 + x * 0.001327647)
    return power * (1.0 + x * (0.69314697 + x * (0.2402212 + x * high)))


@kernel
def aligned(blocks: int) -> Floats:
    """Return a flat, uninitialised array of ``blocks``, each on a cache line of its own."""
    memory = np.empty((blocks + 1) * WIDTH, np.float32)
    skip = np.int64(-memory.ctypes.data) // memory.itemsize % WIDTH
    return memory[skip : skip + blocks * WIDTH]


@kernel
def blocks_of(count: int) -> Floats:
    """As `aligned`, with the shape [count, WIDTH]."""
    return aligned(count).reshape(count, WIDTH)
