"""Many files, read one after another as if they were one."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from ringserve.analysis.files import locations
from ringserve.analysis.files.chunk import Chunk
from ringserve.analysis.files.grouping import check_not_cut
from ringserve.analysis.files.layout import Layout, check_names
from ringserve.analysis.files.reader import CHUNK_EVENTS, EventFile
from ringserve.batch import (
    Arrays,
    Signature,
    UsageError,
    concatenate,
)


class Dataset:
    """Event files in order, of which one is open at a time.

    ``files`` is one or several of: a file, a glob, a folder, a text file that lists files, or an
    address that fsspec can open. The other arguments are those of `EventFile`.

    Raises
    ------
    UsageError
        Here or while reading, if a file is damaged or does not suit the model, or if there is no
        event in any of them.
    """

    def __init__(
        self,
        files: locations.Locations,
        signature: Signature,
        layout: Layout | None = None,
        *,
        truth: bool | Literal["optional"] = False,
        answers: bool = False,
        extra: Sequence[str] = (),
        runs: bool = False,
    ) -> None:
        self.signature, self._layout = signature, layout or Layout()
        check_names(signature, self._layout)
        self.files = locations.expand(files)
        self._open = partial(EventFile, truth=truth, answers=answers, extra=extra, runs=runs)
        local = [file for file in self.files if not locations.is_address(file)]
        if missing := [file for file in local if not os.path.exists(file)]:  # noqa: PTH110
            raise UsageError(f"{missing[0]}: no such file")
        if truth:
            _check_each_is_named_once(self.files)

    @property
    def name(self) -> str:
        """What to call it in a heading."""
        first = locations.as_path(self.files[0]).name.encode(errors="replace").decode()
        return first if len(self.files) == 1 else f"{first} and {len(self.files) - 1:,} more"

    def open_files(self) -> Iterator[EventFile]:
        """Each file in turn, until ``layout.entries`` are used up."""
        layout, before = self._layout, ("", list[Any]())
        for location in self.files:
            file = self._open(location, self.signature, layout, stay_open=True)
            check_not_cut([before, (file.name, file.ends)])
            before = (file.name, file.ends) if file.events else before
            yield file
            if layout.entries is not None:
                if file.events >= layout.entries:
                    return
                layout = replace(layout, entries=layout.entries - file.events)

    def chunks(self, most_events: int = CHUNK_EVENTS) -> Iterator[Chunk]:
        """The selected events in order, a few MB and at most ``most_events`` at a time."""
        events, first = 0, None
        for file in self.open_files():
            events += file.events
            for chunk in file.chunks(most_events):
                first = first or (chunk.path, set(chunk.arrays))
                if unshared := first[1] ^ set(chunk.arrays):
                    raise UsageError(f"only one of {first[0]} and {chunk.path} has {min(unshared)}")
                yield chunk
        if first is None:
            name = locations.shown(self.files[0]) if len(self.files) == 1 else self.name
            problem = f"none of its {events:,} events passes --select"
            raise UsageError(f"{name}: {problem if events else 'it holds no events'}")


def _check_each_is_named_once(files: Sequence[str]) -> None:
    places = Counter(f if locations.is_address(f) else os.path.realpath(f) for f in files)
    if repeated := [place for place, times in places.items() if times > 1]:
        raise UsageError(
            f"{locations.shown(repeated[0])} is named twice, so its events would count twice"
        )


def read_events(
    path: locations.Locations,
    signature: Signature,
    layout: Layout | None = None,
    *,
    truth: bool | Literal["optional"] = False,
    answers: bool = False,
) -> Arrays:
    """Read whole files as a model's validated inputs and counts. The arguments are `Dataset`'s."""
    dataset = Dataset(path, signature, layout, truth=truth, answers=answers)
    return concatenate([chunk.arrays | chunk.validated() for chunk in dataset.chunks()])
