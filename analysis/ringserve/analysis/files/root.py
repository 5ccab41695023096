"""ROOT: a TTree or an RNTuple with one entry an event."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, BinaryIO

import awkward as ak
import numpy as np
import uproot

from ringserve.analysis.files import root_leaves
from ringserve.analysis.files.columns import (
    BLOCK_VALUES,
    NOTE,
    TEXT,
    Block,
    Column,
    Field,
    as_table,
    events_in,
    flag_nulls,
    split_parts,
    unknown_type,
)
from ringserve.batch import UsageError, edges_within, quoted

TREE = "events"
# Most TTrees are zlib-compressed, and Python's zlib takes longer over an event than `rich1` does.
# ISA-L takes half as long. The public `uproot.ZLIB.library` reaches only the writer.
uproot.compression._decompress_ZLIB.library = "isal"


class RootTable:
    """Reads whole baskets or clusters, each once, since they cannot be unpacked in part."""

    def __init__(self, file: BinaryIO, tree: str | None) -> None:
        file.seek(0, os.SEEK_END)
        size = file.tell()
        directory = uproot.open(file, array_cache=None, use_threads=False)
        if size < directory.file.fEND:
            raise ValueError(f"it has {size:,} of its {directory.file.fEND:,} bytes")
        self.note = _note(directory)
        self._tree = directory[_choose(directory, tree)]
        self._is_rntuple = isinstance(self._tree, uproot.behaviors.RNTuple.RNTuple)
        self.events: int | None = int(self._tree.num_entries)
        self.fields: dict[str, Field] = {}
        self.unreadable: dict[str, str] = {}
        if self._is_rntuple:
            self._paths: dict[str, tuple[str, ...]] = {}
            self._describe_fields()
        else:
            self._leaves: dict[str, root_leaves.Leaf] = {}
            self._describe_branches()

    def _describe_branches(self) -> None:
        branches = _by_name(self._tree)
        # Branches that were filled one by one leave the tree's own count at zero.
        self.events = self.events or max((b.num_entries for b in branches.values()), default=0)
        for name, branch in branches.items():
            try:
                leaves = root_leaves.leaves_of(name, branch)
            except Exception:
                leaves = {}
            if not leaves:
                self.unreadable[name] = unknown_type(root_leaves.type_name(branch))
            for full, leaf in leaves.items():
                if isinstance(leaf, str):
                    self.unreadable[full] = unknown_type(leaf)
                elif branch.num_entries != self.events:
                    self.unreadable[full] = (
                        f"was filled for {branch.num_entries:,} entries "
                        f"and its tree has {self.events:,}"
                    )
                else:
                    self.fields[full], self._leaves[full] = leaf.field, leaf

    def _describe_fields(self) -> None:
        try:
            forms = [self._tree.to_akform()[0]]
        except Exception:
            forms = []
            for field in self._tree.fields:
                try:
                    forms.append(field.to_akform()[0])
                except Exception:
                    self.unreadable[field.name] = unknown_type(field.typename)
        for form in forms:
            self._describe((), form, ())

    def _describe(self, path: tuple[str, ...], form: Any, lists: tuple[bool, ...]) -> None:
        """``lists`` says of each enclosing list whether its length is fixed."""
        name = ".".join(path)
        if form.is_record:
            for member in form.fields:
                self._describe((*path, member), form.content(member), lists)
        elif form.parameter("__array__") == "string" and not lists:
            self.fields[name], self._paths[name] = TEXT, path
        elif form.parameter("__array__") or form.is_union or len(lists) > 2:
            self.unreadable[name] = unknown_type(f"{'var * ' * len(lists)}{form.type}")
        elif form.is_numpy:
            self.fields[name] = Field(np.dtype(form.primitive), len(lists), any(lists[:1]))
            self._paths[name] = path
        elif form.is_list:
            self._describe(path, form.content, (*lists, form.is_regular))
        elif form.is_option or form.is_indexed:
            self._describe(path, form.content, lists)

    def blocks(self, names: Collection[str]) -> Iterator[Block]:
        return self._clusters(names) if self._is_rntuple else self._baskets(names)

    def _baskets(self, names: Collection[str]) -> Iterator[Block]:
        leaves = {name: self._leaves[name] for name in names}
        sizes = {name: leaf.branch.uncompressed_bytes for name, leaf in leaves.items()}
        edges = leaves[max(sizes, key=sizes.__getitem__)].branch.entry_offsets
        for first, last in self._ranges(edges, sum(sizes.values()) / 4):
            yield {name: _column(name, leaf.read(first, last)) for name, leaf in leaves.items()}

    def _clusters(self, names: Collection[str]) -> Iterator[Block]:
        edges = [cluster.num_first_entry for cluster in self._tree.cluster_summaries]
        for first, last in pairwise([*edges, self.events]):
            record = self._tree.arrays(filter_name=list(names), entry_start=first, entry_stop=last)
            yield {name: _column(name, record[self._paths[name]]) for name in names}

    def _ranges(self, edges: list[int], values: float) -> Iterator[tuple[int, int]]:
        """Runs of neighbouring baskets that hold about one block between them."""
        costs = np.diff(edges) * values / max(edges[-1], 1)
        return pairwise(edges[index] for index in edges_within(costs, BLOCK_VALUES))


def _note(directory: Any) -> str:
    """The stamp, unless somebody has added to the file, which need not change its size."""
    kinds = directory.classnames(recursive=False)
    if kinds.pop(f"{NOTE};1", None) != "TObjString" or list(kinds) != [f"{TREE};1"]:
        return ""
    if not (note := str(directory[NOTE])) or "\0" in note:
        raise ValueError("its stamp has been wiped")
    return note


def _choose(directory: Any, wanted: str | None) -> str:
    kinds = ["TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple"]
    trees: list[str] = directory.keys(filter_classname=kinds, cycle=False)
    listed = ", ".join(map(quoted, trees))
    if not trees:
        raise UsageError("it holds no TTree or RNTuple")
    if wanted is None and len(trees) > 1:
        raise UsageError(f"it holds several trees; choose with --tree from {listed}")
    if wanted is not None and wanted.strip("/") not in trees:
        raise UsageError(f"it has no tree {quoted(wanted)}; it has {listed}")
    return wanted or trees[0]


def _by_name(tree: Any) -> dict[str, Any]:
    """Each branch under its own name, or under its path if an earlier one took that."""
    branches: dict[str, Any] = {}
    for path, branch in tree.iteritems(recursive=True):
        branches[path if branch.name in branches else branch.name] = branch
    return branches


def _column(name: str, array: Any) -> Column:
    lengths = []
    while array.ndim > 1:
        lengths.append(np.ma.filled(ak.num(array).to_numpy(), 0).astype(np.int64))
        array = ak.flatten(array)
    values = array.to_numpy()
    if len(lengths) == 2:
        values = as_table(name, values, lengths[1])
    return Column(values, lengths[0] if lengths else None)


def write(
    path: Path, blocks: Iterable[Block], note: Callable[[], str], rntuple: bool = False
) -> None:
    columns = (flag_nulls(split_parts(block)) for block in blocks)
    first = next(columns)
    types = {name: _array(column).type.content for name, column in first.items()}
    # Of ROOT's codecs zlib has a checksum and also shrinks floats. What does not shrink is stored
    # bare, with no checksum, as LZ4 would store most of them.
    compression = uproot.ZLIB(3)
    compression.library = "isal"
    with uproot.recreate(path.open("w+b"), compression=compression) as file:
        if rntuple:
            tree = file.mkrntuple(TREE, types)
        else:
            tree = file.mktree(TREE, types, counter_name=lambda name: first[name].counter)
        for block in filter(events_in, chain([first], columns)):
            tree.extend({name: _array(column) for name, column in block.items()})
        file.compression = None
        file[NOTE] = note()


def _array(column: Column) -> Any:
    content = ak.from_numpy(column.values, highlevel=False)
    if column.counts is not None:
        content = ak.contents.ListOffsetArray(ak.index.Index64(column.starts), content)
    return ak.Array(content)
