"""The models being served, kept in step with the models folder."""

from collections.abc import Iterator
from pathlib import Path

from ringserve.batch import NotFoundError, RingserveError, UsageError, quoted
from ringserve.runtime import Bundle, Placement
from ringserve.runtime.bundle import catalogue, versions
from ringserve.runtime.loading import open_pipeline
from ringserve.runtime.registry import shipped_models
from ringserve.server import logs
from ringserve.server.model import Model
from ringserve.server.settings import Settings

_Stamp = frozenset[tuple[str, int, int, int]]


class Repository:
    """Any thread may look models up while one other calls `refresh`.

    A version appears only once it is verified and warm, by the swap of one dictionary. Requests
    already in a lane keep their model alive until they are answered.
    """

    def __init__(self, settings: Settings, placement: Placement) -> None:
        self._placement = placement
        self._settings = settings
        self._folder = settings.models
        self._served: dict[str, dict[int, Model]] = {}
        self._tried: dict[Path, _Stamp] = {}
        self.failures: dict[Path, str] = {}
        """Why each bundle that is in the folder cannot be served."""

    def __iter__(self) -> Iterator[Model]:
        return (model for served in self._served.values() for model in served.values())

    def find(self, name: str, version: int = 0) -> Model:
        """That version of the model, or the newest for version 0."""
        if not (served := self._served.get(name)):
            broken = any(path.parent.name == name for path in self.failures.copy())
            why = "failed to load, as the server's log explains" if broken else "is not served"
            raise NotFoundError(f"model {quoted(name)} {why}; there are {', '.join(self._served)}")
        if model := served.get(version or max(served)):
            return model
        raise NotFoundError(
            f"model {name} has no version {version}; it has {', '.join(map(str, served))}"
        )

    def load(self) -> None:
        """The first `refresh`, which fails if there is nothing to serve."""
        if self._folder and not self._folder.is_dir():
            raise UsageError(f"the models folder {self._folder} does not exist")
        self.refresh(starting=True)
        if not self._served or set(self._settings.only) - set(self._served):
            if self.failures:
                raise UsageError("; ".join(self.failures.values()))
            wanted = ", ".join(sorted(set(self._settings.only) - set(self._served))) or "bundle"
            place = self._folder or "ringserve"
            raise UsageError(f"{place} has no {wanted}, laid out as NAME/VERSION/manifest.json")

    def refresh(self, starting: bool = False) -> None:
        """Load what is new or changed, and retire what is gone."""
        found = self._found()
        for name in sorted({*found, *self._served}):
            before = self._served.get(name, {})
            after = self._load_versions(name, found.get(name, []), before, starting)
            # A model outlives its last version's folder, for as long as its own folder is there.
            if not after and self._model_folder(name).is_dir():
                after = before
            served = {**self._served, name: dict(sorted(after.items()))}
            self._served = {key: versions for key, versions in served.items() if versions}
            for version in before.keys() - after.keys():
                self._tried.pop(self._model_folder(name) / str(version), None)
                logs.info("model_unloaded", model=name, version=version)
        present = {
            self._model_folder(name) / str(v) for name, listed in found.items() for v in listed
        }
        self._tried = {path: stamp for path, stamp in self._tried.items() if path in present}
        self.failures = {path: why for path, why in self.failures.items() if path in present}

    def newest_bundles(self) -> list[Path]:
        return [self._model_folder(name) / str(found[-1]) for name, found in self._found().items()]

    def _found(self) -> dict[str, list[int]]:
        only = self._settings.only
        if self._folder:
            found = catalogue(self._folder)
        else:
            found = {name: versions(folder) for name, folder in shipped_models().items()}
        return {name: listed for name, listed in found.items() if not only or name in only}

    def _model_folder(self, name: str) -> Path:
        return self._folder / name if self._folder else shipped_models()[name]

    def _load_versions(
        self, name: str, versions: list[int], before: dict[int, Model], starting: bool
    ) -> dict[int, Model]:
        after: dict[int, Model] = {}
        for version in reversed(versions):
            path = self._model_folder(name) / str(version)
            if model := self._load_if_changed(path, starting) or before.get(version):
                after[version] = model
                if len(after) == self._settings.keep_versions:
                    break
        return after

    def _load_if_changed(self, path: Path, starting: bool) -> Model | None:
        try:
            if self._tried.get(path) == (stamp := _stamp(path)):
                return None
            self._tried[path] = stamp
            model = Model(open_pipeline(Bundle.open(path), self._placement), self._settings)
        except (RingserveError, OSError) as error:
            # Not the bundle's fault but the installation's, such as a missing GPU.
            if starting and isinstance(error, UsageError):
                raise
            if self.failures.get(path) != str(error):
                logs.error(
                    "model_refused",
                    model=path.parent.name,
                    version=int(path.name),
                    reason=str(error),
                )
            self.failures[path] = str(error)
            return None
        self.failures.pop(path, None)
        logs.info("model_loaded", model=model.name, version=model.version, **model.provenance)
        return model


def _stamp(folder: Path) -> _Stamp:
    """Changes whenever a file in ``folder`` is added, written, replaced or made readable."""
    stats = ((file.name, file.stat()) for file in folder.iterdir())
    return frozenset((name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats)
