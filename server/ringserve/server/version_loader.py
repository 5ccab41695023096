"""From one version's folder to a warm model, or to the reason why it cannot be served."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ringserve.batch import BundleError, UsageError
from ringserve.runtime import Bundle, Placement
from ringserve.runtime.loading import open_pipeline
from ringserve.server import logs
from ringserve.server.model import Model
from ringserve.server.models_folder import ModelsFolder, Stamp
from ringserve.server.patience import Patience, StillRunningError
from ringserve.server.settings import Settings

Claim = Callable[[tuple[str, int], str], str]
"""Given a model's name and version and some contents, the contents that were first served so."""

# A load may have to compile kernels, or capture a GPU's graphs.
_LOAD_LIMIT_S = 900.0


@dataclass
class _Attempt:
    stamp: Stamp
    polls_since_failure: int | None = None

    def is_due_again(self) -> bool:
        """Ever more rarely: the fault is probably the bundle's, and a try may take seconds."""
        if self.polls_since_failure is None:
            return False
        self.polls_since_failure += 1
        return self.polls_since_failure.bit_count() == 1


class VersionLoader:
    def __init__(
        self,
        settings: Settings,
        placement: Placement,
        claim: Claim,
        folder: ModelsFolder,
        patience: Patience,
    ) -> None:
        self.starting = True
        self.failures: dict[Path, str] = {}
        """Why each bundle that is in the folder cannot be served."""
        self._settings, self._placement, self._claim = settings, placement, claim
        self._folder, self._patience = folder, patience
        self._attempts: dict[Path, _Attempt] = {}

    def current(self, path: Path, served: Model | None) -> Model | None:
        """The model to serve for ``path``: a new one if it has changed and is sound."""
        attempt = None
        try:
            stamp, attempt = self._folder.stamp(path), self._attempts.pop(path, None)
            if not attempt or attempt.stamp != stamp:
                attempt = _Attempt(stamp)
            elif not attempt.is_due_again():
                self._attempts[path] = attempt
                return served
            model = self._load(self._folder.bundle(path, stamp), served)
        except StillRunningError:
            raise
        except Exception as error:
            # Not the bundle's fault but the installation's, such as a missing GPU.
            if self.starting and isinstance(error, UsageError | ImportError):
                raise
            self._refuse(path, error)
            if attempt and not _is_read_error(error):
                attempt.polls_since_failure = attempt.polls_since_failure or 0
                self._attempts[path] = attempt
            else:
                self._attempts.pop(path, None)
            return served
        self._attempts[path] = _Attempt(stamp)
        self.failures.pop(path, None)
        return model

    def forget(self, model_folder: Path, but: list[Path]) -> None:
        """Those of a model's versions that are gone, or no longer wanted."""
        for known in (self._attempts, self.failures):
            for path in [path for path in known if path.parent == model_folder and path not in but]:
                del known[path]

    def _load(self, bundle: Bundle, served: Model | None) -> Model:
        if served and served.pipeline.bundle.checksum == bundle.checksum:
            return served
        wait_s = _LOAD_LIMIT_S if self.starting else self._settings.stall_limit
        key = ("model", bundle.path, bundle.checksum)
        return self._patience.call(key, lambda: self._warm(bundle), wait_s, _LOAD_LIMIT_S)

    def _warm(self, bundle: Bundle) -> Model:
        model = Model(open_pipeline(bundle, self._placement), self._settings)
        # A plain ONNX model's configuration may be edited, as it may be under Triton.
        contents = str(sorted(bundle.manifest.files.items())) if bundle.plain else bundle.checksum
        if self._claim((bundle.name, bundle.version), contents) != contents:
            raise BundleError(
                f"{bundle.path} is not what this server has already served as version "
                f"{bundle.version}; put that back, and give the new contents a new number"
            )
        return model

    def _refuse(self, path: Path, error: Exception) -> None:
        reason = f"{path} cannot be read: {error}" if isinstance(error, OSError) else str(error)
        is_news, self.failures[path] = self.failures.get(path) != reason, reason
        if is_news:
            logs.error(
                "model_refused", model=path.parent.name, version=int(path.name), reason=reason
            )


def _is_read_error(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, OSError) or _is_read_error(error.__cause__))
