"""The models being served, kept in step with the models folder."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ringserve.batch import NotFoundError, RingserveError, UsageError, quoted
from ringserve.runtime import Placement
from ringserve.runtime.precompile import compiling_elsewhere
from ringserve.server import logs
from ringserve.server.model import Model
from ringserve.server.models_folder import ModelsFolder
from ringserve.server.patience import Patience, StillRunningError
from ringserve.server.settings import Settings, usable_cores
from ringserve.server.version_loader import Claim, VersionLoader

# A slower read is picked up at a later look, so that it delays no other model.
_RELOAD_WAIT_S = 1.0


class Repository:
    """Any thread may look models up while one other calls `refresh`.

    A version appears only once it is verified and warm, by the swap of one dictionary. Requests
    already queued keep their model alive until they are answered.
    """

    def __init__(
        self, settings: Settings, placement: Placement, claim: Claim | None = None
    ) -> None:
        self._settings, self._worker = settings, placement.worker
        self._patience = Patience()
        self._folder = ModelsFolder(settings, self._patience)
        first_served: dict[tuple[str, int], str] = {}
        claim = claim or first_served.setdefault
        self._loader = VersionLoader(settings, placement, claim, self._folder, self._patience)
        self._served: dict[str, dict[int, Model]] = {}
        self._listed: dict[str, list[Path]] = {}
        self.missing: dict[str, str] = {}
        """The models that are served from memory alone, and what became of their files."""

    @property
    def failures(self) -> dict[Path, str]:
        """Why each bundle that is in the folder cannot be served."""
        return self._loader.failures.copy()

    def __iter__(self) -> Iterator[Model]:
        return (model for served in self._served.values() for model in served.values())

    def find(self, name: str, version: int = 0) -> Model:
        """That version of the model, or the newest for version 0."""
        if not (served := self._served.get(name)):
            broken = any(path.parent.name == name for path in self.failures)
            why = "failed to load, as the server's log explains" if broken else "is not served"
            raise NotFoundError(f"model {quoted(name)} {why}; there are {', '.join(self._served)}")
        if model := served.get(version or max(served)):
            return model
        raise NotFoundError(
            f"model {name} has no version {version}; it has {', '.join(map(str, served))}"
        )

    def load(self) -> None:
        """The first `refresh`, which fails if there is nothing to serve."""
        if self._folder.root and not self._folder.root.is_dir():
            raise UsageError(f"the models folder {self._folder.root} does not exist")
        self.refresh()
        while self._lacking() and self._patience.waiting:
            time.sleep(_RELOAD_WAIT_S)
            self.refresh()
        if lacking := self._lacking():
            reasons = [*self.failures.values(), *self.missing.values()]
            place = self._folder.root or "ringserve"
            absent = f"{place} has no {lacking}, laid out as NAME/VERSION/manifest.json"
            raise UsageError("; ".join(reasons) or absent)
        self._loader.starting = False
        self._folder.wait_s = min(self._folder.wait_s, _RELOAD_WAIT_S)

    def refresh(self) -> None:
        """Load what is new or changed, and retire what is gone."""
        self._patience.forget_unwanted()
        with suppress(StillRunningError):
            try:
                missing = self._follow_folder()
            except OSError as error:
                reason = f"{self._folder.root} cannot be read: {error}"
                missing = dict.fromkeys(self._served or [""], reason)
            reasons = set(missing.values()) - set(self.missing.values())
            self.missing = missing
            for reason in reasons:
                logs.error("reload_failed", reason=reason)

    def _lacking(self) -> str:
        absent = ", ".join(sorted(set(self._settings.only) - set(self._served)))
        return absent or ("" if self._served else "bundle")

    def _follow_folder(self) -> dict[str, str]:
        names, missing = self._folder.names(), {}
        for name in names:
            try:
                self._listed[name] = self._folder.versions(name)
            except StillRunningError:
                continue
            except (RingserveError, OSError) as error:
                missing[name] = f"{self._folder.path(name)} cannot be read: {error}"
        with compiling_elsewhere(self._compile_jobs):
            for name in sorted(self._listed.keys() & set(names) - missing.keys()):
                with suppress(StillRunningError):
                    if not self._follow_model(name) and name in self._served:
                        missing[name] = f"{self._folder.path(name)} has no version to serve"
        # If nothing else is left either, a mount was lost: nobody retires all their models.
        others_remain = self._served.keys() & set(names) - missing.keys()
        for name in sorted(self._listed.keys() - set(names)):
            self._loader.forget(self._folder.path(name), but=[])
            if others_remain or name not in self._served:
                del self._listed[name]
                self._serve(name, {})
            else:
                missing[name] = f"{self._folder.root} has no model left; serving from memory"
        return missing

    def _follow_model(self, name: str) -> bool:
        """Whether any version can be served. If none can, those in memory stay."""
        before, after, wanted = self._served.get(name, {}), {}, []
        try:
            for path in self._listed[name]:
                wanted.append(path)
                if model := self._loader.current(path, before.get(int(path.name))):
                    after[model.version] = model
                    if len(after) == self._settings.keep_versions:
                        break
        except StillRunningError:
            listed = {int(path.name) for path in self._listed[name]}
            self._serve(name, {v: before[v] for v in before.keys() & listed} | after or before)
            raise
        self._loader.forget(self._folder.path(name), but=wanted)
        self._serve(name, after or before)
        return bool(after)

    def _serve(self, name: str, models: dict[int, Model]) -> None:
        before = self._served.get(name, {})
        served = {**self._served, name: dict(sorted(models.items()))}
        self._served = {key: versions for key, versions in served.items() if versions}
        for version, model in models.items():
            if model is not before.get(version):
                _log_loaded(model)
        for version in before.keys() - models.keys():
            logs.info("model_unloaded", model=name, version=version)

    def _compile_jobs(self) -> list[list[Path]]:
        """The newest bundles. Two children start at opposite ends, and share what they compile."""
        bundles, folder = [], ModelsFolder(self._settings, Patience())
        for path in [paths[0] for paths in self._listed.copy().values() if paths]:
            # One that hangs would hang the child, and with it every load.
            with suppress(RingserveError, OSError, StillRunningError):
                bundles.append(folder.bundle(path, frozenset()).path)
        orders = [bundles, bundles[::-1]]
        is_first_start = self._settings.workers == 1 and self._loader.starting
        if is_first_start and usable_cores() > 1:
            return orders
        return [orders[self._worker % 2]]


def _log_loaded(model: Model) -> None:
    which, pipeline = {"model": model.name, "version": model.version}, model.pipeline
    logs.info("model_loaded", **which, **model.provenance, runs_on=pipeline.runs_on)
    if pipeline.ignored_settings:
        logs.warning("settings_ignored", **which, settings=pipeline.ignored_settings)
