"""Where a file keeps each of a model's columns, and in which unit."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ringserve.analysis.files import units
from ringserve.analysis.files.columns import TEXT, Table, unknown_type
from ringserve.batch import Input, Signature, UsageError, quoted

_MOST_LISTED = 40


@dataclass(frozen=True)
class Layout:
    """How a file differs from the ones that ringserve writes.

    Attributes
    ----------
    tree
        The TTree or RNTuple of a ROOT file that has several.
    branches
        The file's name for each of ours, as ``{"tracks_momentum": "P", "pdg": "TRUEID"}``, or for
        all the columns of an input, as ``{"hits": "HitX,HitY"}``.
    units
        The file's units, as ``["MeV", "cm"]``; ``"cluster=cm"`` or ``"hits_z=cm"`` narrows one.
    entries
        Read no more events than this, from all the files together.
    select
        An expression over the branches. Events that fail it are left out, and tracks that fail it
        lose their label.
    weight
        The branch, or an expression, with a weight for each event or each labelled row.
    """

    tree: str | None = None
    branches: Mapping[str, str] = field(default_factory=dict)
    units: Sequence[str] = ()
    entries: int | None = None
    select: str | None = None
    weight: str | None = None


class Source(NamedTuple):
    """Where one column of an input comes from."""

    branch: str
    part: int | None
    """Its place in each row, if the branch holds whole rows."""
    scale: float | None
    """What turns it into our unit; None if the user named no unit."""


def check_names(signature: Signature, layout: Layout) -> None:
    """Refuse a ``--branch`` or ``--unit`` for a name that the model does not have."""
    if signature.tensors:
        raise UsageError(
            "a plain ONNX model takes tensors and not events, so it cannot be used with event "
            "files; serve it, and call it with a Triton client"
        )
    columns = [name for spec in signature.inputs for name in (spec.name, *own_names(spec))]
    answer = answer_input(signature)
    others = [spec.counts for spec in signature.inputs] + ["event", "run", answer.name]
    others += [signature.truth.name] if signature.truth.name else []
    scopes = [scope for scope, _, _ in _stated_units(layout) if scope]
    for option, given, known in (
        ("--branch", [b for b in layout.branches if b not in own_names(answer)], columns + others),
        ("--unit", scopes, columns),
    ):
        for name in given:
            if name not in known:
                raise UsageError(
                    f"{option}: this model has no {quoted(name)}; "
                    f"before the = put one of {', '.join(known)}"
                )


def answer_input(signature: Signature) -> Input:
    """The model's first output, described as an input so that a file's copy of it can be read."""
    first = signature.outputs[0]
    return Input(first.name, "", first.columns, ("",) * len(first.columns), 0)


def largest_input(signature: Signature) -> Input:
    """The hits, or whatever else an event can have most of."""
    return max(signature.inputs, key=lambda spec: spec.max_per_event)


def named_branches(layout: Layout, ours: str) -> list[str]:
    """The branches that the user listed for ``ours``, or else that name itself."""
    return [name.strip() for name in layout.branches.get(ours, ours).split(",")]


def sources(spec: Input, layout: Layout, table: Table) -> list[Source]:
    """Find each column of ``spec``: ``hits_x``, ``hits.x``, or a place in the rows of ``hits``."""
    whole = named_branches(layout, spec.name)
    if len(whole) not in (1, len(spec.columns)):
        raise UsageError(
            f"--branch {spec.name}= needs one branch for each of {', '.join(spec.columns)}"
        )
    found = []
    for index, (column, ours) in enumerate(zip(spec.columns, own_names(spec), strict=True)):
        scale = _scale(spec, index, layout)
        if ours in layout.branches:
            choices = [layout.branches[ours]]
        elif len(whole) > 1:
            choices = [whole[index]]
        elif whole[0] in table.fields and table.fields[whole[0]].depth == 2:
            found.append(Source(whole[0], index, scale))
            continue
        else:
            choices = [f"{whole[0]}_{column}", f"{whole[0]}.{column}"]
            if len(spec.columns) == 1 or whole[0] in table.unreadable:
                choices.append(whole[0])
        remedy = f"name one with --branch {ours}=NAME, or use a model for this file's detector"
        found.append(Source(find(choices, table, remedy), None, scale))
    return found


def find(choices: Sequence[str], table: Table, remedy: str) -> str:
    """The first of ``choices`` that the file has, which must be one number a row."""
    for name in choices:
        if name in table.fields:
            if table.fields[name] == TEXT:
                raise UsageError(f"its branch {quoted(name)} {unknown_type('string')}")
            # A flat file's two axes may as well be events and their padded rows.
            if table.fields[name].depth == 2 and table.events is not None:
                raise UsageError(f"{quoted(name)} has several numbers a row, where one is needed")
            return name
    check_readable(choices, table)
    raise UsageError(
        f"it has no branch {quoted(choices[0])}, so {remedy}; {listing(choices[0], table)}"
    )


def branch_for(ours: str, layout: Layout, table: Table) -> str:
    """The one branch that holds ``ours``, such as the truth or an input's counts."""
    return find([layout.branches.get(ours, ours)], table, f"name one with --branch {ours}=NAME")


def check_readable(names: Sequence[str], table: Table) -> None:
    """Say why, if one of ``names`` is in the file and cannot be used."""
    for name in names:
        if name in table.unreadable:
            raise UsageError(f"its branch {quoted(name)} {table.unreadable[name]}")


def listing(sought: str, table: Table) -> str:
    """The file's branches, or the most alike if there are many."""
    names = [*table.fields, *table.unreadable]
    if len(names) <= _MOST_LISTED:
        return f"it has {', '.join(map(quoted, names)) or 'none'}"
    nearest = difflib.get_close_matches(sought, names, _MOST_LISTED, cutoff=0)
    return f"the nearest of its {len(names)} are {', '.join(map(quoted, nearest))}"


def own_names(spec: Input) -> list[str]:
    """What ringserve calls each column in a file."""
    return [f"{spec.name}_{column}" for column in spec.columns]


def _stated_units(layout: Layout) -> list[tuple[str, str, float]]:
    """For each unit: the name that it is narrowed to, our unit for it, and its size."""
    pairs = [text.rpartition("=") for text in layout.units]
    return [(scope.strip(), *units.parse(unit)) for scope, _, unit in pairs]


def _scale(spec: Input, index: int, layout: Layout) -> float | None:
    ours, unit, stated = own_names(spec)[index], spec.units[index], _stated_units(layout)
    if any(scope == ours and measures != unit for scope, measures, _ in stated):
        raise UsageError(f"--unit: {ours} takes a unit like {unit}" if unit else f"{ours} has none")
    for narrowest in (ours, spec.name, ""):
        sizes = {size for scope, measures, size in stated if (scope, measures) == (narrowest, unit)}
        if len(sizes) > 1:
            raise UsageError(f"--unit gives {ours} two units; narrow one, as in {spec.name}={unit}")
        if sizes:
            return sizes.pop()
    return None
