"""List the lanes of a `Vec16` that pass a cut, with no branch to mispredict."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ringserve.jit.vectors import WIDTH, intrinsic

_INT = ir.IntType(32)
_INTS = ir.VectorType(_INT, WIDTH)


@intrinsic
def append_positive(_: Any, places: Any, count: Any, values: Any, row: Any) -> Any:
    """Put ``row * WIDTH + lane`` of each positive lane behind the first ``count`` of ``places``.

    Return the new count. It overwrites a whole `WIDTH` of the uint32 ``places``, so they need room.
    """

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(places)(context, builder, arguments[0])
        start, lanes = arguments[1], arguments[2]
        if context.enable_boundscheck:
            last = builder.add(start, start.type(WIDTH - 1))
            cgutils.do_boundscheck(context, builder, last, array.nitems)
        first = builder.mul(builder.trunc(arguments[3], _INT), _INT(WIDTH))
        firsts = builder.insert_element(_INTS(ir.Undefined), first, _INT(0))
        firsts = builder.shuffle_vector(firsts, firsts, _INTS(0))
        numbers = builder.add(firsts, _INTS(list(range(WIDTH))))
        passed = builder.fcmp_ordered(">", lanes, lanes.type(None))
        kind = ir.FunctionType(_INTS, [_INTS, passed.type, _INTS])
        name = f"llvm.experimental.vector.compress.v{WIDTH}i32"
        compress = cgutils.get_or_insert_function(builder.module, kind, name)
        listed = builder.call(compress, [numbers, passed, _INTS(ir.Undefined)])
        address = builder.bitcast(builder.gep(array.data, [start]), _INTS.as_pointer())
        builder.store(listed, address, align=4)
        added = builder.ctpop(builder.bitcast(passed, ir.IntType(WIDTH)))
        return builder.add(start, builder.zext(added, start.type))

    if places != types.uint32[::1]:
        return None
    return types.intp(places, types.intp, values, types.intp), lower
