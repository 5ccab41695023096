"""Selections and formulas over a file's branches, in Python's or ROOT's spelling.

The text is parsed, and only the operations listed here are carried out. None of it is executed.
"""

import ast
import re
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.analysis.files.columns import Column
from ringserve.batch import UsageError, quoted

# A constant stays a Python number, so that NumPy compares it in the branch's own precision.
Value = Column | float

_LONGEST = 10_000
_ROOT_SPELLING = {"&&": " and ", "||": " or ", "!": "~", "TMath::": "", "std::": ""}
_RESPELT = re.compile(r"`[^`]*`|&&|\|\||!(?!=)|TMath::|std::")
_CONSTANTS = {"true": True, "false": False}
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
_FUNCTIONS: dict[tuple[str, int], Callable[..., Any]] = {
    **{(name, 1): getattr(np, name) for name in ("abs", "sqrt", "exp", "log", "log10")},
    **{(name, 1): getattr(np, name) for name in ("sin", "cos", "tan", "isfinite", "isnan")},
    ("atan2", 2): np.arctan2,
    ("hypot", 2): np.hypot,
    ("pow", 2): np.power,
    ("min", 2): np.minimum,
    ("max", 2): np.maximum,
}
_OVER_ROWS = ("any", "all", "sum", "len", "min", "max")


class Expression:
    """A formula whose value is one number an event, or one for each row of a list.

    Raises
    ------
    UsageError
        Here or on evaluation, with ``option`` in front, if it is not understood.
    """

    def __init__(self, text: str, option: str) -> None:
        self.text, self._option = text, option
        self._quoted: dict[str, str] = {}
        self.names: list[str] = []
        """The branches that it reads."""
        if len(text) > _LONGEST:
            raise self.error(f"it is longer than {_LONGEST:,} characters")
        self._source = " ".join(_RESPELT.sub(self._respell, text).split())
        # Python would take the rest for a comment, and podio has branches such as Hits#0.index.
        if "#" in self._source:
            raise self.error("it may have no comment; put a name with a # in `...`")
        try:
            self._tree = ast.parse(self._source, mode="eval").body
            self._collect(self._tree)
        except (SyntaxError, ValueError) as error:
            raise self.error(
                "it is not an expression; write == for equality, and put an unusual name in `...`"
            ) from error
        except (RecursionError, MemoryError) as error:
            raise self.error("it is nested too deeply") from error
        if not self.names:
            raise self.error("it names no branch")

    def error(self, problem: str) -> UsageError:
        return UsageError(f"{self._option} {quoted(self.text)}: {problem}")

    def evaluate(self, columns: Mapping[str, Column]) -> Column:
        """Its value, given a column for each of ``names``."""
        try:
            with np.errstate(all="ignore"):
                value = self._value(self._tree, columns)
        except (RecursionError, OverflowError) as error:
            raise self.error(
                "it is nested too deeply, or has a number that is too large"
            ) from error
        assert isinstance(value, Column)
        return value

    def _respell(self, match: re.Match[str]) -> str:
        if match[0] in _ROOT_SPELLING:
            return _ROOT_SPELLING[match[0]]
        self._quoted[stand_in := f"_quoted_{len(self._quoted)}"] = match[0][1:-1]
        return stand_in

    def _name(self, node: ast.AST) -> str | None:
        if isinstance(node, ast.Attribute) and (owner := self._name(node.value)):
            return f"{owner}.{node.attr}"
        return self._quoted.get(node.id, node.id) if isinstance(node, ast.Name) else None

    def _collect(self, node: ast.AST) -> None:
        if (name := self._name(node)) is None:
            for child in node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node):
                self._collect(child)
        elif name not in (*_CONSTANTS, *self.names):
            self.names.append(name)

    def _value(self, node: ast.expr, columns: Mapping[str, Column]) -> Value:
        def apply(function: Callable[..., Any], *operands: ast.expr) -> Value:
            return self._apply(function, *(self._value(each, columns) for each in operands))

        if (name := self._name(node)) is not None:
            return _CONSTANTS[name] if name in _CONSTANTS else columns[name]
        match node:
            case ast.Constant(int() | float() as number):
                return number
            case ast.BoolOp(op, values):
                join = np.logical_and if isinstance(op, ast.And) else np.logical_or
                return apply(lambda *each: reduce(join, map(is_true, each)), *values)
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return apply(lambda each: ~is_true(each), operand)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return -number
            case ast.UnaryOp(sign, operand):
                return apply(_in_float64(_ARITHMETIC[type(sign)]), operand)
            case ast.BinOp(left, ast.BitAnd() | ast.BitOr() as bits, right):
                return apply(lambda a, b: _bitwise(isinstance(bits, ast.BitAnd), a, b), left, right)
            case ast.BinOp(left, ast.Mod(), right):
                return apply(_remainder, left, right)
            case ast.BinOp(left, operation, right) if type(operation) in _ARITHMETIC:
                return apply(_in_float64(_ARITHMETIC[type(operation)]), left, right)
            case ast.Compare(left, [ast.In() | ast.NotIn() as test], [ast.Tuple(a) | ast.List(a)]):
                return apply(lambda *each: _among(*each) ^ isinstance(test, ast.NotIn), left, *a)
            case ast.Compare(left, tests, rest) if all(type(t) in _COMPARISONS for t in tests):
                self._check_brackets([left, *rest])
                return apply(lambda *each: _chained(tests, each), left, *rest)
            case ast.Subscript(owner, ast.Constant(int() as index)):
                return _element(self._list(owner, columns), index)
            case ast.Call(ast.Name(called), [only], []) if called.lower() in _OVER_ROWS:
                return _over_rows(called.lower(), self._list(only, columns))
            case ast.Call(ast.Name(called), given, []) if (
                called.lower(),
                len(given),
            ) in _FUNCTIONS:
                return apply(_in_float64(_FUNCTIONS[called.lower(), len(given)]), *given)
        functions = ", ".join(sorted({*_OVER_ROWS, *(name for name, _ in _FUNCTIONS)}))
        raise self.error(
            f"{quoted(ast.unparse(node))} is not understood; use numbers, branches, comparisons, "
            f"+ - * / % **, and, or, not, and the functions {functions}"
        )

    def _list(self, node: ast.expr, columns: Mapping[str, Column]) -> Column:
        if not isinstance(value := self._value(node, columns), Column):
            raise self.error(f"{quoted(ast.unparse(node))} is a number, where a list is needed")
        return value

    def _check_brackets(self, operands: list[ast.expr]) -> None:
        """Python reads ``a > 1 & b < 2`` as ``a > (1 & b) < 2``, and C as two comparisons."""
        source = self._source.encode()
        for node in operands:
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr):
                before, after = source[: node.col_offset], source[node.end_col_offset :]
                if not (before.rstrip().endswith(b"(") and after.lstrip().startswith(b")")):
                    raise self.error("& and | are ambiguous here; add brackets, or use && and ||")

    def _apply(self, function: Callable[..., Any], *operands: Value) -> Value:
        """``function`` row by row, with an event's own number repeated for each of its rows."""
        columns = [each for each in operands if isinstance(each, Column)]
        if not columns:
            constant: float = np.asarray(function(*operands)).item()
            return constant
        # A list of one, as podio has for an event's header, stands for the event.
        lists = [each.lengths for each in columns if (each.lengths != 1).any()]
        if any(not np.array_equal(lengths, lists[0]) for lengths in lists):
            raise self.error("it combines lists of different lengths, such as hits and tracks")
        counts = lists[0] if lists else None

        def spread(each: Value) -> Any:
            if not isinstance(each, Column):
                return each
            if counts is not None and (each.lengths == 1).all():
                return np.repeat(each.values, counts)
            return each.values

        return Column(function(*map(spread, operands)), counts)


def is_true(values: Any) -> Any:
    """Whether each is neither 0 nor missing."""
    return np.not_equal(values, 0) & np.equal(values, values)


def _in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    """Short and unsigned integers would wrap around."""
    return lambda *operands: function(*(np.asarray(each, np.float64) for each in operands))


def _whole(*operands: Any) -> list[NDArray[Any]] | None:
    """The operands as 64-bit integers of one type, if they are all integers."""
    arrays = [np.asarray(each) for each in operands]
    if any(each.dtype.kind not in "iu" for each in arrays):
        return None
    unsigned = any(each.dtype == np.uint64 for each in arrays)
    return [each.astype(np.uint64 if unsigned else np.int64) for each in arrays]


def _remainder(left: Any, right: Any) -> Any:
    return np.mod(*(_whole(left, right) or np.broadcast_arrays(1.0 * left, 1.0 * right)))


def _bitwise(both: bool, left: Any, right: Any) -> Any:
    """Between integers, such as trigger bits, it works on bits. Otherwise it joins conditions."""
    left, right = _whole(left, right) or (is_true(left), is_true(right))
    return left & right if both else left | right


def _among(value: Any, *choices: Any) -> Any:
    found = np.zeros(np.shape(value), np.bool_)
    return reduce(np.logical_or, [np.equal(value, choice) for choice in choices], found)


def _chained(tests: list[ast.cmpop], operands: tuple[Any, ...]) -> Any:
    results = [_COMPARISONS[type(test)](*operands[i : i + 2]) for i, test in enumerate(tests)]
    return reduce(np.logical_and, results)


def _element(column: Column, index: int) -> Column:
    """Row ``index`` of each event, or NaN where it has none."""
    present = column.lengths > index
    values = column.values[column.starts[:-1][present] + index]
    if present.all():
        return Column(values)
    padded = np.full(column.events, np.nan)
    padded[present] = values
    return Column(padded)


def _over_rows(name: str, column: Column) -> Column:
    if name == "len":
        return Column(column.lengths)
    event = np.repeat(np.arange(column.events), column.lengths)
    if name in ("min", "max"):
        extreme = np.full(column.events, np.nan)
        (np.fmin if name == "min" else np.fmax).at(extreme, event, column.values)
        return Column(extreme)
    total = np.bincount(
        event, column.values if name == "sum" else is_true(column.values), column.events
    )
    return Column({"sum": total, "any": total > 0, "all": total == column.lengths}[name])
