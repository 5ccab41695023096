"""Where the answers for many files go: into one output in order, or into a folder."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ringserve.analysis.files import check_output, locations, write_columns
from ringserve.analysis.files.writer import (
    check_local,
    check_replaceable,
    identity,
    output_format,
    stamp_of,
)
from ringserve.analysis.inference import parts
from ringserve.analysis.inference.output import provenance
from ringserve.analysis.inference.task import Outcome, Recipe, Task
from ringserve.analysis.inference.totals import added
from ringserve.analysis.models import ModelHandle
from ringserve.batch import UsageError


def into_one_file(files: Sequence[str], output: Path, recipe: Recipe) -> list[Task]:
    """Several inputs each leave a part, which `join_parts` then puts together."""
    check_output(output, files)
    output_format(output, recipe.rntuple)
    if not recipe.overwrite:
        check_replaceable(output)
    if len(files) == 1:
        return [Task(files[0], output, "only", recipe)]
    return [Task(file, parts_folder(output), "part", recipe) for file in files]


def parts_folder(output: Path) -> Path:
    return output.with_name(f".{output.name}.parts")


def join_parts(
    output: Path, outcomes: Sequence[Outcome], model: ModelHandle, recipe: Recipe
) -> None:
    """Write the one output, and remove the parts."""
    if not recipe.overwrite:
        check_replaceable(output)
    blocks = parts.joined([each.written for each in outcomes])
    facts = provenance(model, recipe.job) | {"totals": added(each.totals for each in outcomes)}
    write_columns(output, blocks, rntuple=recipe.rntuple, facts=lambda: facts)
    for part in parts_folder(output).glob("*.part"):
        part.unlink()
    with suppress(OSError):
        parts_folder(output).rmdir()


def into_a_folder(
    files: Sequence[str], folder: Path, suffix: str | None, recipe: Recipe
) -> list[Task]:
    """Each output has its input's name, and its input's format unless ``suffix`` gives one."""
    check_local(folder)
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is not a folder")
    # A folder of inputs may hold the folder of outputs.
    files = [file for file in dict.fromkeys(files) if not _is_output_in(folder, file)] or files
    paths = [locations.as_path(file) for file in files]
    names = [_renamed(PurePosixPath(path.name), suffix) for path in paths]
    # Grid jobs give every file the same name, in a folder of its own.
    if len(set(names)) < len(names):
        root = os.path.commonpath([path.parent for path in paths])
        names = [_renamed(path.relative_to(root), suffix) for path in paths]
    if clashes := [name for name, times in Counter(names).items() if times > 1]:
        one, other, *_ = (
            locations.shown(f) for f, n in zip(files, names, strict=True) if n == clashes[0]
        )
        raise UsageError(f"{one} and {other} would both be answered in {folder / clashes[0]}")
    inputs = set(map(identity, files)) - {None}
    for name in names:
        output_format(folder / name, recipe.rntuple)
        if identity((folder / name).resolve()) in inputs:
            raise UsageError(f"{folder / name} is an input; write to another folder")
    return [
        Task(file, folder / name, "among many", recipe)
        for file, name in zip(files, names, strict=True)
    ]


def _is_output_in(folder: Path, file: str) -> bool:
    inside = Path(file).resolve().is_relative_to(folder.resolve())
    return inside and "work" in (stamp_of(Path(file)) or {})


def _renamed(path: PurePosixPath, suffix: str | None) -> PurePosixPath:
    known = [each for each in path.suffixes if each.lower() in locations.FORMAT_BY_SUFFIX]
    if path.suffix in known:
        return path.with_suffix(suffix or path.suffix)
    return path.parent / (path.name + (suffix or (known or [".root"])[-1]))
