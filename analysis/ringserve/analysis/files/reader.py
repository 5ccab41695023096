"""From a file of any format to chunks of the arrays that a model takes."""

import logging
import os
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO, Literal

import numpy as np

from ringserve.analysis.files import flat, grouping, identifiers, locations, npz, partitions
from ringserve.analysis.files.chunk import Chunk
from ringserve.analysis.files.columns import (
    BLOCK_VALUES,
    Block,
    Column,
    Table,
    between,
    events_in,
    regroup,
)
from ringserve.analysis.files.decoding import Decoder, Wanted
from ringserve.analysis.files.formats import blaming, open_table
from ringserve.analysis.files.layout import Layout, check_names
from ringserve.batch import Ints, Signature, UsageError, quoted

# Within a server's default limit, so that a chunk can be one request.
CHUNK_EVENTS = 4096


class EventFile:
    """A ROOT, Parquet or ``.npz`` file, read in chunks as a model's inputs.

    Parameters
    ----------
    path
        A path or an address. Its format is told from its contents.
    signature
        The model's.
    layout
        The file's own tree, branch names and units, and any selection and weight.
    truth
        Whether to read ``pdg`` or ``label`` too; with ``"optional"``, only if the file has it.
    keep
        If not None, chunks carry the file's identifiers and the branches that these patterns match.
    answers
        Whether to read the model's first output too, as another program computed it.
    extra
        Branches or expressions to give as `Chunk.extra`.
    runs
        Whether to give `Chunk.runs`.
    stay_open
        Whether to keep the file open until it has been read once, which saves opening it again.

    Raises
    ------
    UsageError
        Here or while reading, if the file is damaged or does not suit the model.
    """

    def __init__(
        self,
        path: locations.Location,
        signature: Signature,
        layout: Layout | None = None,
        *,
        truth: bool | Literal["optional"] = False,
        keep: Iterable[str] | None = None,
        answers: bool = False,
        extra: Sequence[str] = (),
        runs: bool = False,
        stay_open: bool = False,
    ) -> None:
        self.name, self.signature = locations.shown(os.fspath(path)), signature
        self._layout, self._opener = layout or Layout(), locations.Opener(os.fspath(path))
        self._wanted = Wanted(truth, None if keep is None else list(keep), answers, extra, runs)
        check_names(signature, self._layout)
        self.events = 0
        """How many there are, before any selection."""
        self.ends: list[Any] = []
        """The numbers of its first and last events, if it has one row a hit."""
        self._kept: Block = {}
        self._held: list[tuple[BinaryIO, Table]] = []
        file, table = self._open(verify=True)
        with ExitStack() as closing, blaming(self.name):
            closing.enter_context(file)
            self._describe(table)
            if stay_open:
                self._held.append((file, table))
                weakref.finalize(self, closing.pop_all().close)

    def _describe(self, table: Table) -> None:
        # A skim that nothing passed may have lost its branches along with its entries.
        if not table.events:
            self._kept = {} if self._wanted.keep is None else self._no_identifiers(table)
            return
        self._decoder = Decoder(self.signature, self._layout, table, self._wanted)
        for name, reason in self._decoder.left_out.items():
            logging.getLogger(__name__).warning(
                f"warning: {self.name}: {quoted(name)} is not copied, as it {reason}"
            )
        limit = self._layout.entries
        self.events = table.events if limit is None else max(min(table.events, limit), 0)
        if isinstance(table, grouping.Grouped):
            self.ends = table.ends

    def chunks(self, most_events: int = CHUNK_EVENTS) -> Iterator[Chunk]:
        """The selected events in order, a few MB and at most ``most_events`` at a time."""

        def cost(block: Block) -> Ints:
            return np.maximum(self._decoder.sizes(block), BLOCK_VALUES // most_events)

        if not self.events:
            return
        first = 0
        file, table = self._held.pop() if self._held else self._open()
        with file, blaming(self.name):
            for block in regroup(self._blocks(table), cost):
                if (chunk := self._decoder.decode(block, self.name, first)).events:
                    yield chunk
                first += events_in(block)
            if first != self.events:
                raise ValueError(f"only {first:,} of its {self.events:,} events are there")

    def no_events(self) -> Chunk:
        """What stands for a file without events, so that its output can still have columns."""
        arrays = {s.name: np.empty((0, len(s.columns)), np.float32) for s in self.signature.inputs}
        counts = {spec.counts: np.empty(0, np.int64) for spec in self.signature.inputs}
        return Chunk(self.name, self.signature, np.arange(0), arrays | counts, self._kept)

    def entry(self, number: int) -> Chunk:
        """One event."""
        for chunk in self.chunks() if 0 <= number < self.events else ():
            if number in chunk.entries:
                return chunk.of_events(chunk.entries == number)
        raise UsageError(f"{self.name}: it has {self.events:,} entries, and no entry {number}")

    def _no_identifiers(self, table: Table) -> Block:
        names = identifiers.candidates(table, self.signature.outputs[0].per)
        for pattern in self._wanted.keep or ():
            with suppress(UsageError):
                names += identifiers.matching(table, [pattern])
        counters = {spec.counts for spec in self.signature.inputs}
        return {
            name: Column(
                np.empty(0, field.dtype.newbyteorder("=")),
                np.arange(0) if field.depth else None,
                f"n_{name}",
            )
            for name in names
            if name not in counters and (field := table.fields[name]).depth < 2
        }

    def _blocks(self, table: Table) -> Iterator[Block]:
        first = 0
        for raw in table.blocks(self._decoder.branches):
            raw = between(raw, 0, min(events_in(raw), self.events - first))
            yield self._decoder.align(raw, first)
            if (first := first + events_in(raw)) >= self.events:
                return

    def _open(self, verify: bool = False) -> tuple[BinaryIO, Table]:
        """The file, for the caller to close, and its table with one entry an event."""
        with blaming(self.name, "it cannot be opened"):
            file = self._opener.open()
        with ExitStack() as closing, blaming(self.name):
            table = open_table(closing.enter_context(file), self._layout.tree, verify)
            if isinstance(table, npz.NpzTable):
                table = flat.by_event(table, self.signature, self._layout)
            else:
                table = partitions.with_partition_columns(table, self.name)
            if table.events and grouping.has_one_row_a_hit(table, self.signature, self._layout):
                table = grouping.Grouped(table, self.signature, self._layout)
            closing.pop_all()
        return file, table
