"""A file's numbers, in the types and units that a model or an output needs."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.analysis.files.columns import Column
from ringserve.analysis.files.layout import Source
from ringserve.batch import Input, Ints, Output, Signature, UsageError, quoted


def first_of_each(column: Column) -> Ints:
    """One whole number an event, or -1 where it has none."""
    numbers, present = np.full(column.events, -1), column.lengths > 0
    numbers[present] = np.ma.filled(column.values[column.starts[:-1][present]], -1)
    return numbers


def carried(name: str, column: Column, has_nulls: bool) -> Column:
    """A branch with every digit, in a type and byte order that all formats can store."""
    dtype = column.values.dtype.newbyteorder("=")
    values = column.values.astype(np.float32 if dtype == np.float16 else dtype, copy=False)
    values = np.ma.asarray(values) if has_nulls else np.asarray(values)
    return replace(column, values=values, counter=f"n_{name}")


def precision(signature: Signature, spec: Input, columns: list[NDArray[Any]]) -> type[Any]:
    """Times keep their digits until validation has subtracted their origin.

    Times that are float32 stay so, for validation to refuse those that have already lost too many.
    """
    times = [each.dtype for each, unit in zip(columns, spec.units, strict=True) if unit == "ns"]
    coarse = any(dtype.kind == "f" and dtype.itemsize < 8 for dtype in times)
    return np.float64 if signature.time_origin and times and not coarse else np.float32


def rows(
    spec: Input, found: list[Source], columns: list[NDArray[Any]], dtype: type[Any]
) -> NDArray[Any]:
    """The ``columns`` side by side, in our units."""
    table = np.empty((len(columns[0]), len(found)), dtype)
    for index, (source, values) in enumerate(zip(found, columns, strict=True)):
        if not len(values):
            break
        if source.part is not None:
            if values.shape[1] != len(found):
                raise UsageError(
                    f"{quoted(source.branch)} has {values.shape[1]} columns and this model takes "
                    f"{', '.join(spec.columns)}; use a model for this file's detector"
                )
            values = values[:, source.part]
        # What float32 cannot hold becomes infinite, and is then refused or flagged as such.
        with np.errstate(over="ignore", invalid="ignore"):
            table[:, index] = values.astype(np.float64) * source.scale if source.scale else values
    return table


def labels(truth: Output, classes: int, branch: str, values: NDArray[Any]) -> NDArray[Any]:
    """The truth, in the model's type. A missing PDG code is 0."""
    if truth.dtype == "float32":
        return values.astype(np.float32)
    is_pdg = truth.name == "pdg"
    if is_pdg:
        values = np.where(np.isnan(values), 0, values)
    with np.errstate(invalid="ignore"):
        whole = values.astype(np.int64)
    wrong, needed = whole != values, "a PDG code, or 0" if is_pdg else "a whole number"
    if classes and not is_pdg:
        wrong |= (whole < 0) | (whole >= classes)
        needed = f"a class from 0 to {classes - 1}"
    if wrong.any():
        raise UsageError(f"{quoted(branch)} holds {values[wrong][0]}; each row needs {needed}")
    return whole
