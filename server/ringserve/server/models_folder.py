"""What the models folder holds. Any read of it may fail for a while, or hang."""

from collections.abc import Callable, Hashable
from pathlib import Path

from ringserve.runtime import Bundle
from ringserve.runtime.bundle import MODEL_NAME, versions
from ringserve.runtime.registry import shipped_models
from ringserve.server.patience import Patience
from ringserve.server.settings import Settings

Stamp = frozenset[tuple[str, int, int, int]]
"""Changes whenever one of a version's files is added, written, replaced or made readable."""


class ModelsFolder:
    """Each read raises as `Patience.call` does, so that a hung one holds up no other."""

    def __init__(self, settings: Settings, patience: Patience) -> None:
        self.root = settings.models
        self.wait_s = self._limit_s = settings.stall_limit
        self._only = settings.only
        self._patience = patience

    def path(self, name: str) -> Path:
        return self.root / name if self.root else shipped_models()[name]

    def names(self) -> list[str]:
        """Of the models to serve, whether or not they have a version."""
        if root := self.root:
            found = self._read("names", lambda: [entry.name for entry in root.iterdir()])
        else:
            found = list(shipped_models())
        wanted = (name for name in found if not self._only or name in self._only)
        return sorted(filter(MODEL_NAME.fullmatch, wanted))

    def versions(self, name: str) -> list[Path]:
        """Newest first."""
        folder = self.path(name)
        found = self._read(("versions", name), lambda: versions(folder))
        return [folder / str(version) for version in reversed(found)]

    def stamp(self, path: Path) -> Stamp:
        return self._read(("stamp", path), lambda: _stamp(path))

    def bundle(self, path: Path, stamp: Stamp) -> Bundle:
        return self._read(("bundle", path, stamp), lambda: Bundle.open(path))

    def _read[T](self, key: Hashable, function: Callable[[], T]) -> T:
        return self._patience.call(key, function, self.wait_s, self._limit_s)


def _stamp(folder: Path) -> Stamp:
    # In a Triton repository, the configuration beside the versions is part of each.
    files = [*folder.rglob("*"), *folder.parent.glob("config.pbtxt")]
    stats = ((str(file), file.stat()) for file in files if file.exists())
    return frozenset((name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats)
