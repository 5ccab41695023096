"""A table with one row a hit, as pandas users keep, seen as a table with one entry an event."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.analysis.files import identifiers
from ringserve.analysis.files.columns import (
    TEXT,
    Block,
    Column,
    Field,
    Table,
    between,
    events_in,
    filled,
    join,
    whole_columns,
)
from ringserve.analysis.files.layout import (
    Layout,
    check_readable,
    find,
    largest_input,
    named_branches,
    sources,
)
from ringserve.batch import Input, Ints, Signature, UsageError, quoted

EACH_ROW = "row"
"""As the event column, it says that every row is an event of its own."""
# Rings that cross share a few pixels. Beyond this share, the table repeats hits for each track.
_MOST_SHARED_HITS = 0.25


def check_not_cut(files: Iterable[tuple[str, Sequence[Any]]]) -> None:
    """Refuse neighbouring tables, each given by its name and `Grouped.ends`, that share an event.

    Two that each hold one event, with the same number, are taken for separate productions.
    """
    for (name, ends), (following, its_ends) in pairwise(each for each in files if each[1]):
        if ends[1] == its_ends[0] and ends[0] != its_ends[1]:
            raise UsageError(
                f"event {':'.join(map(str, ends[1]))} has rows at the end of {name} and at the "
                f"start of {following}; write the table so that each event lies in one file"
            )


def has_one_row_a_hit(table: Table, signature: Signature, layout: Layout) -> bool:
    """Whether the input that an event has many of is stored as plain numbers."""
    spec = largest_input(signature)
    plain = all(table.fields[each.branch].depth == 0 for each in sources(spec, layout, table))
    return plain and spec.max_per_event > 1 and layout.branches.get("event") != EACH_ROW


class Grouped:
    """Each row is a hit, beside a track of its event. A track that is repeated counts once.

    The table may also pair every hit with every track, or leave either side of a row empty. A
    column that is no input's is given for each of the rows that the model answers for.
    """

    def __init__(self, table: Table, signature: Signature, layout: Layout) -> None:
        self._table, self.note = table, table.note
        self._hits = largest_input(signature)
        self._branches = {
            spec: [each.branch for each in sources(spec, layout, table)]
            for spec in signature.inputs
        }
        self._answered = next(s for s in signature.inputs if s.name == signature.outputs[0].per)
        self._tracks = [b for s, names in self._branches.items() if s != self._hits for b in names]
        if lists := [name for name in self._tracks if table.fields[name].depth]:
            raise UsageError(
                f"{quoted(self._branches[self._hits][0])} has one number an entry and "
                f"{quoted(lists[0])} has a list; store {self._hits.name} as lists too"
            )
        self._keys = self._event_columns(layout)
        plain = {
            name: field
            for name, field in table.fields.items()
            if not field.depth and (field != TEXT or name in self._keys)
        }
        self.fields = {n: Field(f.dtype, int(n not in self._keys)) for n, f in plain.items()}
        self.unreadable = table.unreadable | dict.fromkeys(
            table.fields.keys() - plain.keys(), "holds lists or text, in a table with one row a hit"
        )
        self.events: int | None
        self.events, self._scattered = self._count_events(told="event" in layout.branches)

    def blocks(self, names: Collection[str]) -> Iterator[Block]:
        needed = {*names, *self._keys, *self._tracks, *self._branches[self._hits]}
        for rows in self._gathered(needed) if self._scattered else self._whole_events(needed):
            yield self._events(rows, names)

    def _event_columns(self, layout: Layout) -> list[str]:
        if "event" in layout.branches:
            remedy = "name another with --branch event=NAME"
            return [
                name if self._table.fields.get(name) == TEXT else find([name], self._table, remedy)
                for name in named_branches(layout, "event")
            ]
        plain = [name for name, field in self._table.fields.items() if not field.depth]
        check_readable([*filter(identifiers.names_event, self._table.unreadable)], self._table)
        if not any(map(identifiers.numbers_events, plain)):
            raise UsageError(
                f"{quoted(self._branches[self._hits][0])} has one number a row, and no column "
                "numbers the events; name it with --branch event=NAME, or pass "
                f"--branch event={EACH_ROW} if each row is a whole event"
            )
        keys = [name for name in plain if identifiers.names_event(name)]
        # Beside an event number, a column called entry may just as well number the rows.
        own = [name for name in keys if not name.lower().startswith("entry")]
        return own if any(map(identifiers.numbers_events, own)) else keys

    def _count_events(self, told: bool) -> tuple[int, bool]:
        """How many there are, and whether the rows of some are not neighbours."""
        firsts = []
        for rows in self._whole_events(self._keys):
            if empty := [key for key in self._keys if _has_gaps(rows[key].values)]:
                raise UsageError(f"a row has no {quoted(empty[0])}, so its event is not known")
            starts = self._starts(rows)
            firsts.append({key: Column(rows[key].values[starts]) for key in self._keys})
        keys = [np.asarray(column.values) for column in join(firsts).values()]
        self.ends = [[key[place].item() for key in keys] for place in (0, -1)]
        """What tells the first event from others, and the same for the last."""
        label = _labels(keys)
        events = len(np.unique(label))
        if events < len(label) and not (told or self._tracks_tie_the_pieces()):
            raise UsageError(
                f"the same {' and '.join(map(quoted, self._keys))} comes back after other events; "
                f"pass --branch event={','.join(self._keys)} if such rows are one event, or add "
                "there the column that tells them apart"
            )
        return events, events < len(label)

    def _tracks_tie_the_pieces(self) -> bool:
        """Rows that were shuffled repeat their tracks. Events that only share a number do not."""
        if not self._tracks:
            return False
        rows = whole_columns(self._table, {*self._keys, *self._tracks})
        piece = np.cumsum(self._starts(rows))
        event = _labels([rows[key].values for key in self._keys])
        track = _labels([event, *(rows[name].values for name in self._tracks)])
        real = _present(rows, self._tracks)
        split, tied = (np.unique(event[(piece != piece[first]) & real]) for first in (event, track))
        return 2 * len(tied) > len(split)

    def _starts(self, rows: Block) -> NDArray[np.bool_]:
        """Whether each row is the first of an event."""
        keys = [np.asarray(rows[key].values) for key in self._keys]
        return np.append(True, np.any([key[1:] != key[:-1] for key in keys], axis=0))

    def _whole_events(self, names: Collection[str]) -> Iterator[Block]:
        """The table's blocks, with each one's last event held over, as it may go on in the next."""
        held: list[Block] = []
        for block in self._table.blocks(names):
            rows = join([*held, block])
            if last := int(np.flatnonzero(self._starts(rows))[-1]):
                yield between(rows, 0, last)
            held = [between(rows, last, events_in(rows))]
        yield from held

    def _gathered(self, names: Collection[str]) -> Iterator[Block]:
        rows = whole_columns(self._table, names)
        order = np.argsort(_labels([rows[key].values for key in self._keys]), kind="stable")
        yield {name: Column(column.values[order]) for name, column in rows.items()}

    def _events(self, rows: Block, names: Collection[str]) -> Block:
        starts = self._starts(rows)
        event = np.cumsum(starts) - 1
        firsts = {
            spec: _labels([event, *(rows[name].values for name in branches)])
            for spec, branches in self._branches.items()
            if spec != self._hits
        }
        chosen = {
            spec: (first == np.arange(len(event))) & _present(rows, self._branches[spec])
            for spec, first in firsts.items()
        }
        chosen[self._hits] = self._rows_of_hits(rows, event, list(firsts.values()))
        block = {}
        for name in names:
            values, spec = rows[name].values, self._input_of(name)
            if name in self._keys:
                block[name] = Column(values[starts])
                continue
            if spec in firsts and name not in self._branches[spec]:
                self._check_agrees(name, values, firsts[spec], _present(rows, self._branches[spec]))
            counts = np.bincount(event[chosen[spec]], minlength=event[-1] + 1)
            block[name] = Column(values[chosen[spec]], counts)
        return block

    def _input_of(self, name: str) -> Input:
        return next((s for s, names in self._branches.items() if name in names), self._answered)

    def _rows_of_hits(self, rows: Block, event: Ints, tracks: list[Ints]) -> NDArray[np.bool_]:
        """All that have a hit, except where an event's hits are listed again for each track."""
        branches = self._branches[self._hits]
        present = _present(rows, branches)
        first_row = np.searchsorted(event, event)
        track = _labels(tracks) if len(tracks) > 1 else tracks[0] if tracks else first_row
        if (track == first_row).all():
            return present
        hit = _labels([event, *(rows[name].values for name in branches)])
        pair, index = _labels([hit, track]), np.arange(len(event))
        hits, owners, pairs = (np.bincount(event, each == index) for each in (hit, track, pair))
        crossed = (pairs == hits * owners)[event]
        shared = (pair == index) & (hit != index) & present & ~crossed
        if shared.sum() > _MOST_SHARED_HITS * len(event):
            raise UsageError(
                f"many of its {self._hits.name} are listed more than once in an event, so they "
                "cannot be counted; store each once, or store lists with one entry an event"
            )
        return np.asarray(present & (~crossed | (track == first_row)))

    def _check_agrees(
        self, name: str, values: NDArray[Any], first: Ints, real: NDArray[np.bool_]
    ) -> None:
        if not np.array_equal(filled(values)[real], filled(values)[first][real], equal_nan=True):
            raise UsageError(
                f"{quoted(name)} differs between rows that have the same {self._answered.name}, "
                "where one value is needed"
            )


def _has_gaps(values: NDArray[Any]) -> bool:
    return bool(np.ma.is_masked(values) or (values != values).any())


def _present(rows: Block, names: Sequence[str]) -> NDArray[np.bool_]:
    """Whether each row has any of these columns filled in."""
    return ~np.asarray(np.all([np.isnan(filled(rows[name].values)) for name in names], axis=0))


def _labels(columns: Sequence[NDArray[Any]]) -> Ints:
    """For each row, the index of the first that is the same in all the ``columns``."""
    plain = [np.ascontiguousarray(filled(column)) for column in columns]
    rows = np.hstack([column.view(np.uint8).reshape(len(column), -1) for column in plain])
    # Equal rows are mostly neighbours, so only the first of each run is sorted.
    starts = np.append(True, (rows[1:] != rows[:-1]).any(axis=1))
    keys = rows[starts].view(f"V{rows.shape[1]}")[:, 0]
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.asarray(np.flatnonzero(starts)[first][inverse][np.cumsum(starts) - 1])
