"""The numbers in a TTree's branches, including those that uproot alone would miss or misread."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
import uproot
from uproot import const
from uproot.interpretation import identify
from uproot.interpretation.numerical import Numerical

from ringserve.analysis.files.columns import TEXT, Field
from ringserve.batch import offsets

_PACKED_LEAVES = {"TLeafD32": "Double32_t", "TLeafF16": "Float16_t"}
# A class's member has a code for its type, with an offset if it is an array or a pointer.
_PACKED_MEMBERS = {
    code + offset: name
    for code, name in ((const.kDouble32, "Double32_t"), (const.kFloat16, "Float16_t"))
    for offset in (0, const.kOffsetL, const.kOffsetP)
}
_RANGE = re.compile(r"\[([^\[\],]*),([^\[\],]*)(?:,([^\[\],]*))?\]")
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")
# In the order in which ROOT looks for them.
_TURNS = {"2pi": 2.0, "2*pi": 2.0, "twopi": 2.0, "pi/2": 0.5, "pi/4": 0.25, "pi": 1.0}


class Leaf(NamedTuple):
    """One column of numbers. ``read`` gives an awkward array of the entries between two."""

    field: Field
    branch: Any
    read: Callable[[int, int], Any]


def leaves_of(name: str, branch: Any) -> dict[str, Leaf | str]:
    """The columns in ``branch``, or the type of each that cannot be read.

    A leaf list ``tracks`` has ``tracks.x`` and so on.
    """
    leaves = list(branch.member("fLeaves"))
    if branch.classname == "TBranch" and len(leaves) > 1:
        return _leaf_list(name, branch, leaves)
    kind = branch.interpretation
    if isinstance(kind, uproot.AsStrings):
        return {name: Leaf(TEXT, branch, partial(_read, branch, kind))}
    if isinstance(kind, uproot.AsObjects) and _is_packed_pointer(leaves):
        # One byte says whether the pointer is null.
        kind = uproot.AsJagged(_packed(branch, leaves[0], ()), header_bytes=1)
    jagged = isinstance(kind, uproot.AsJagged)
    numbers = kind.content if jagged else kind
    if not isinstance(numbers, Numerical) or numbers.to_dtype.base.kind not in "biuf":
        return {}
    shape = numbers.to_dtype.shape
    if (depth := jagged + len(shape)) > 2:
        return {}
    read = partial(_read, branch, kind)
    if len(leaves) == 1 and (packed := _packed(branch, leaves[0], () if jagged else shape)):
        numbers, kind = packed, uproot.AsJagged(packed, kind.header_bytes) if jagged else packed
        # uproot miscounts the rows of packed numbers, so they are read flat.
        read = partial(_read, branch, kind, width=shape[0] if jagged and shape else None)
    return {
        name: Leaf(Field(numbers.to_dtype.base, depth, bool(shape) and not jagged), branch, read)
    }


def type_name(branch: Any) -> str:
    """The C++ type of a branch, for a message."""
    try:
        return str(branch.typename)
    except Exception:
        return str(branch.title)


def _is_packed_pointer(leaves: list[Any]) -> bool:
    pointers = [code for code in _PACKED_MEMBERS if code > const.kOffsetP]
    return len(leaves) == 1 and leaves[0].member("fType", none_if_missing=True) in pointers


def _read(branch: Any, kind: Any, first: int, last: int, width: int | None = None) -> Any:
    array = branch.array(kind, entry_start=first, entry_stop=last)
    if width is None:
        return array
    return ak.unflatten(ak.flatten(array).to_numpy().reshape(-1, width), ak.num(array) // width)


def _packed(branch: Any, leaf: Any, shape: tuple[int, ...]) -> Any:
    """How a Double32_t or Float16_t is stored, as TStreamerElement has it; None for other types.

    uproot takes the first brackets of a title for the range, though an array's hold its length.
    """
    if leaf.classname == "TLeafElement":
        packing = _PACKED_MEMBERS.get(leaf.member("fType"))
        title = branch.streamer.title if packing and branch.streamer is not None else ""
    else:
        packing, title = _PACKED_LEAVES.get(leaf.classname), leaf.member("fTitle")
    if packing is None:
        return None
    low, high, bits = 0.0, 0.0, 32
    if match := _RANGE.search(title):
        low, high, bits = _limit(match[1]), _limit(match[2]), int(_limit(match[3] or "32"))
        bits = bits if 2 <= bits <= 32 else 32
    if low < high:
        return uproot.AsDouble32(low, high, bits, shape)
    # Without a range the mantissa is cut short, and ROOT keeps its length in place of the minimum.
    bits = bits if bits < 15 else int(low)
    if bits or packing == "Float16_t":
        return uproot.AsFloat16(0, 0, bits or 12, shape)
    return uproot.AsDtype(np.dtype((">f4", shape)), np.dtype((np.float32, shape)))


def _limit(text: str) -> float:
    text = text.lower().replace(" ", "")
    for word, turns in _TURNS.items():
        if word in text:
            return turns * (-math.pi if "-" in text else math.pi)
    return float(match[0]) if (match := _NUMBER.match(text)) else 0.0


def _numbers(branch: Any, leaf: Any) -> Any:
    """How one number of ``leaf`` is stored."""
    if packed := _packed(branch, leaf, ()):
        return packed
    return uproot.AsDtype(identify._leaf_to_dtype(leaf, getdims=False).newbyteorder(">"))


def _leaf_list(name: str, branch: Any, leaves: list[Any]) -> dict[str, Leaf | str]:
    found: dict[str, Leaf | str] = {}
    # Behind a string nothing has a known place.
    strings = [index for index, leaf in enumerate(leaves) if leaf.classname == "TLeafC"]
    for index, leaf in enumerate(leaves):
        full, counted = f"{name}.{leaf.member('fName')}", leaf.member("fLeafCount") is not None
        shape = _shape(leaf)
        if (strings and index >= strings[0]) or (depth := counted + len(shape)) > 2:
            found[full] = f"leaf list {branch.title}"
            continue
        field = Field(_numbers(branch, leaf).to_dtype, depth, fixed=bool(shape) and not counted)
        found[full] = Leaf(field, branch, partial(_read_leaf, branch, index))
    return found


def _shape(leaf: Any) -> tuple[int, ...]:
    """The fixed lengths of a leaf, without any that a counter gives."""
    lengths = tuple(map(int, re.findall(r"\[(\d+)\]", leaf.member("fTitle"))))
    return lengths or ((leaf.member("fLen"),) if leaf.member("fLen") > 1 else ())


def _read_leaf(branch: Any, wanted: int, first: int, last: int) -> Any:
    """An entry holds its leaves back to back, so each is found from the sizes of those before."""
    leaves = list(branch.member("fLeaves"))
    if len(leaves) == 1:
        return branch.array(entry_start=first, entry_stop=last)
    if any(each.member("fLeafCount") is not None or each.classname == "TLeafC" for each in leaves):
        entries = _read(branch, uproot.AsJagged(uproot.AsDtype("u1")), first, last)
    else:
        size = sum(_numbers(branch, each).itemsize * each.member("fLen") for each in leaves)
        entries = _read(branch, uproot.AsDtype(np.dtype(("u1", (size,)))), first, last)
    data, starts = ak.flatten(entries).to_numpy(), offsets(ak.num(entries).to_numpy())[:-1]
    for leaf in leaves[: wanted + 1]:
        numbers, counts = _numbers(branch, leaf), _counts(branch, leaf, first, last)
        sizes = counts * leaf.member("fLen") * numbers.itemsize
        starts = starts + sizes
    places = np.repeat(starts - np.cumsum(sizes), sizes) + np.arange(sizes.sum())
    values = numbers.basket_array(data[places], None, None, branch, {}, 0, None, {})
    array = ak.Array(values.astype(numbers.to_dtype).reshape(-1, *_shape(leaf)))
    return array if leaf.member("fLeafCount") is None else ak.unflatten(array, counts)


def _counts(branch: Any, leaf: Any, first: int, last: int) -> Any:
    """How many rows ``leaf`` has in each entry. Its counter may be a leaf of any branch."""
    if (counter := leaf.member("fLeafCount")) is None:
        return np.ones(last - first, np.int64)
    owner, index = next(
        (each, index)
        for each in (branch, *branch.tree.itervalues(recursive=True))
        for index, other in enumerate(each.member("fLeaves"))
        if other is counter
    )
    return _read_leaf(owner, index, first, last).to_numpy().astype(np.int64)
