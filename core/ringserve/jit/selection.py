"""List the lanes of a `Vec16` that pass a cut, with no branch to mispredict."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ringserve.jit.vectors import WIDTH, intrinsic

_HALF = WIDTH // 2
_BYTE, _INT = ir.IntType(8), ir.IntType(32)
_BYTES, _INTS = ir.VectorType(_BYTE, _HALF), ir.VectorType(_INT, _HALF)
# For each byte, the places of its set bits. Only AVX-512 has an instruction that beats a table.
_SET_BITS = bytes(
    place
    for byte in range(256)
    for place in sorted(range(_HALF), key=lambda bit: not byte >> bit & 1)
)


@intrinsic
def append_positive(_: Any, places: Any, count: Any, values: Any, row: Any) -> Any:
    """Put ``row * WIDTH + lane`` of each positive lane behind the first ``count`` of ``places``.

    Return the new count. It overwrites a whole `WIDTH` of the uint32 ``places``, so they need room.
    """

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(places)(context, builder, arguments[0])
        end, lanes = arguments[1], arguments[2]
        if context.enable_boundscheck:
            last = builder.add(end, end.type(WIDTH - 1))
            cgutils.do_boundscheck(context, builder, last, array.nitems)
        table = context.insert_const_bytes(builder.module, _SET_BITS, "set_bits")
        table = builder.bitcast(table, _BYTES.as_pointer())
        passed = builder.fcmp_ordered(">", lanes, lanes.type(None))
        bits = builder.zext(builder.bitcast(passed, ir.IntType(WIDTH)), end.type)
        first = builder.mul(builder.trunc(arguments[3], _INT), _INT(WIDTH))
        firsts = builder.insert_element(_INTS(ir.Undefined), first, _INT(0))
        firsts = builder.shuffle_vector(firsts, firsts, _INTS(0))
        for lane in (0, _HALF):
            byte = builder.and_(builder.lshr(bits, end.type(lane)), end.type(255))
            listed = builder.zext(builder.load(builder.gep(table, [byte]), align=1), _INTS)
            address = builder.bitcast(builder.gep(array.data, [end]), _INTS.as_pointer())
            builder.store(builder.add(listed, builder.add(firsts, _INTS(lane))), address, align=4)
            end = builder.add(end, builder.ctpop(byte))
        return end

    if places != types.uint32[::1]:
        return None
    return types.intp(places, types.intp, values, types.intp), lower
