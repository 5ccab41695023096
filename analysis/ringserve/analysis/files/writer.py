"""Write columns to a file whole, or not at all."""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ringserve.analysis.files import stamp
from ringserve.analysis.files.chunk import WEIGHT, judged_rows
from ringserve.analysis.files.columns import Block, Column, regroup
from ringserve.analysis.files.formats import blaming, open_table
from ringserve.analysis.files.locations import FORMAT_BY_SUFFIX, Location, is_address
from ringserve.batch import Arrays, Input, Ints, Output, Signature, UsageError


def check_output(path: Path, inputs: Iterable[Location] = ()) -> None:
    """Refuse a path that cannot be written without harm, before any work is done."""
    check_local(path)
    # Resolved as `whole` does, which gets through a folder that is not there yet.
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise UsageError(f"{path} is not a regular file; name a file to write")
    if target.exists() and identity(target) in map(identity, inputs):
        raise UsageError(f"{path} is the input; write to another file")


def check_local(path: Path) -> None:
    """As a path, an address would make folders here with its name."""
    if is_address(str(path).replace(":/", "://", 1)):
        raise UsageError("an output cannot be an address; write it here, and copy it afterwards")


def identity(location: Location) -> tuple[int, int] | None:
    """The same for all the names of one file. None for an address or a missing file."""
    try:
        status = Path(location).stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def output_format(path: Path, rntuple: bool) -> str:
    """The format that the suffix of ``path`` names."""
    module = FORMAT_BY_SUFFIX.get(path.suffix.lower())
    if module is None:
        raise UsageError(f"{path} must end in .root, .parquet or .npz")
    if rntuple and module != "root":
        raise UsageError(f"--rntuple needs a .root file, not {path}")
    return module


def stamp_of(path: Path) -> dict[str, Any] | None:
    """How ringserve made the file, or None unless it is still exactly as ringserve wrote it."""
    try:
        with blaming(str(path)), path.open("rb") as file:
            note = open_table(file, None).note
            return stamp.facts_in(note) if stamp.state(file, note) == "intact" else None
    except UsageError:
        return None


def check_replaceable(path: Path) -> None:
    """Refuse to replace what may be the only copy of somebody's data."""
    target = path.resolve()
    if target.is_file() and target.stat().st_size and stamp_of(target) is None:
        raise UsageError(
            f"{path} exists and has no intact ringserve stamp, so it may hold your own data; "
            "write to another file, or pass --overwrite"
        )


@contextmanager
def whole(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of ``path`` only if all goes well."""
    check_output(path)
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def columns_of(signature: Signature, arrays: Arrays) -> Block:
    """Those of ``arrays`` that the signature names, each with the counts of its rows."""
    counters = {spec.name: spec.counts for spec in signature.inputs}
    block = {}
    specs: list[Input | Output] = [*signature.inputs, signature.truth]
    specs += [Output(WEIGHT, judged_rows(signature)), *signature.answers(details=True)]
    for spec in specs:
        if spec.name in arrays:
            counter = counters[spec.per if isinstance(spec, Output) else spec.name]
            block[spec.name] = Column(arrays[spec.name], arrays[counter], counter, spec.columns)
    return block


def write_columns(
    path: Path,
    blocks: Iterable[Block],
    *,
    rntuple: bool = False,
    facts: Callable[[], Mapping[str, Any]] = dict,
) -> None:
    """Stream ``blocks``, of which there is at least one, to the format that the suffix names.

    ``facts`` is asked after the last block how they were made, for the file's stamp.
    """
    write = import_module(f"{__package__}.{output_format(path, rntuple)}").write
    note = cache(lambda: stamp.unsealed(facts()))
    with whole(path) as partial:
        write(partial, regroup(blocks, _sizes), note, **({"rntuple": True} if rntuple else {}))
        stamp.seal(partial, note())


def write_events(
    path: str | os.PathLike[str], signature: Signature, arrays: Arrays, *, rntuple: bool = False
) -> None:
    """Write a model's inputs, truth or outputs, with their counts, as ROOT, Parquet or ``.npz``.

    A ROOT file gets a TTree called ``events``, or with ``rntuple`` an RNTuple.
    """
    write_columns(Path(path), [columns_of(signature, arrays)], rntuple=rntuple)


def _sizes(block: Block) -> Ints:
    return np.asarray(1 + np.sum([column.sizes for column in block.values()], axis=0))
