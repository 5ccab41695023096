"""A bundle on disk: ``MODELS/NAME/VERSION/`` with a manifest and the files that it vouches for."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from ringserve.batch import BundleError, quoted
from ringserve.triton.repository import CONFIG, parse_config

FORMAT = 2
"""The newest format. Every older one opens too."""
MANIFEST = "manifest.json"
REFERENCE = "reference.npz"
MODEL_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_VERSION = re.compile(r"[1-9][0-9]{0,17}")


@dataclass(frozen=True)
class Manifest:
    """The contents of ``manifest.json``."""

    pipeline: str
    """The registered model family that runs this bundle."""
    detector: dict[str, Any]
    """The detector's constants."""
    settings: dict[str, Any] = field(default_factory=dict)
    """What is particular to the pipeline: bins, thresholds, calibrations."""
    precision: str = "float32"
    tolerance: float = 1e-4
    """How far another machine's outputs may lie from the reference outputs."""
    provenance: dict[str, Any] = field(default_factory=dict)
    classes: tuple[str, ...] = ()
    """The species or labels of the probability columns."""
    files: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each file."""
    format: int = 1
    """The oldest that can express the bundle, so that an older ringserve never misreads it."""


@dataclass(frozen=True)
class _Header:
    format: int


@dataclass(frozen=True)
class Bundle:
    """An opened bundle. ``checksum`` is the manifest's SHA-256, and so covers every file."""

    path: Path
    name: str
    version: int
    manifest: Manifest
    checksum: str
    plain: bool = False
    """Whether it is a version in a Triton repository, whose manifest was made up on opening."""

    @classmethod
    def open(cls, path: Path) -> "Bundle":
        """Read the manifest in ``path`` and verify every file that it lists."""
        path = path.absolute()
        if is_plain(path):
            return cls._open_plain(path)
        try:
            text = (path / MANIFEST).read_bytes()
            if not 1 <= (found := msgspec.json.decode(text, type=_Header).format) <= FORMAT:
                raise BundleError(
                    f"{path} has bundle format {found} and this ringserve reads formats "
                    f"1 to {FORMAT}; upgrade ringserve"
                )
            manifest = msgspec.json.decode(text, type=Manifest)
        except (OSError, msgspec.DecodeError) as error:
            raise BundleError(f"{path / MANIFEST} cannot be read: {error}") from error
        # A bundle that was copied out of its models folder goes by its own folder's name.
        numbered = _VERSION.fullmatch(path.name)
        name, version = (path.parent.name, int(path.name)) if numbered else (path.name, 1)
        bundle = cls(path, name, version, manifest, _sha256(text))
        for file in manifest.files:
            bundle.read(file)
        return bundle

    @classmethod
    def _open_plain(cls, path: Path) -> "Bundle":
        try:
            text = _config_text(path.parent)
            (config := parse_config(text)).check()
            # A large model may be a folder that holds its graph and its weights.
            graph, folder = Path(config.model_file), Path()
            if (path / graph).is_dir():
                graph, folder = graph / "model.onnx", graph
            beside = (file for file in sorted((path / folder).iterdir()) if file.is_file())
            files = {str(file.relative_to(path)): _sha256(file.read_bytes()) for file in beside}
            if str(graph) not in files or ".." in graph.parts:
                raise BundleError(f"it has no {quoted(str(graph))}")
        except (BundleError, OSError, ValueError) as error:
            raise BundleError(f"{path} is refused: {error}") from error
        manifest = Manifest("onnx", {}, {"config": text, "graph": str(graph)}, files=files)
        checksum = _sha256(msgspec.json.encode(manifest))
        return cls(path, path.parent.name, int(path.name), manifest, checksum, plain=True)

    def read(self, file: str) -> bytes:
        """The contents of ``file``, verified, so that what was checked is what gets used."""
        if file not in self.manifest.files:
            raise BundleError(f"the manifest of {self.path} does not list {quoted(file)}")
        try:
            location = (self.path / file).resolve()
            # Sites link a repository's files from elsewhere, and no manifest chose those names.
            if not self.plain and not location.is_relative_to(self.path.resolve()):
                raise BundleError(
                    f"the manifest of {self.path} points outside its folder, at {quoted(file)}"
                )
            if not location.is_file():
                raise BundleError(f"{self.path} lacks {quoted(file)}; copy the whole bundle")
            contents = location.read_bytes()
        except (OSError, ValueError) as error:
            raise BundleError(f"{quoted(file)} in {self.path} cannot be read: {error}") from error
        if _sha256(contents) != self.manifest.files[file]:
            raise BundleError(
                f"{quoted(file)} in {self.path} does not match its checksum; copy the bundle again"
            )
        return contents

    def detector[T](self, kind: type[T]) -> T:
        """The detector's constants as the dataclass ``kind``."""
        return self._convert("detector", self.manifest.detector, kind)

    def settings[T](self, kind: type[T]) -> T:
        """The pipeline's settings as the dataclass ``kind``."""
        return self._convert("settings", self.manifest.settings, kind)

    def _convert[T](self, section: str, values: dict[str, Any], kind: type[T]) -> T:
        try:
            return msgspec.convert(values, kind)
        except msgspec.ValidationError as error:
            raise BundleError(f"{section} in {self.path / MANIFEST}: {error}") from error


def _sha256(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()


def is_plain(path: Path) -> bool:
    """Whether ``MODELS/NAME/VERSION`` is in a Triton repository, and is no half-copied bundle."""
    if not _VERSION.fullmatch(path.name) or any(path.parent.glob(f"*/{MANIFEST}")):
        return False
    return (path.parent / CONFIG).exists() or any(path.glob("model.*"))


def _config_text(model_folder: Path) -> str:
    file = model_folder / CONFIG
    return file.read_text("utf-8-sig", "replace") if file.exists() else ""


def versions(model_folder: Path) -> list[int]:
    """The versions in ``MODELS/NAME``, oldest first, that a Triton ``version_policy`` allows."""
    folders = model_folder.iterdir() if model_folder.is_dir() else ()
    found = sorted(int(f.name) for f in folders if _VERSION.fullmatch(f.name) and f.is_dir())
    # Opening a version reports a configuration that cannot be read.
    with suppress(BundleError, OSError):
        return parse_config(_config_text(model_folder)).served(found)
    return found


def next_version(model_folder: Path) -> int:
    """Claim a version of ``MODELS/NAME`` that no bundle has had, not even a withdrawn one.

    Claims are empty files in ``MODELS/.versions/NAME``, so two writers never get the same one.
    """
    claims = model_folder.parent / ".versions" / model_folder.name
    claims.mkdir(parents=True, exist_ok=True)
    while True:
        names = (entry.name for entry in (*claims.iterdir(), *model_folder.glob("*")))
        version = 1 + max((int(m[0]) for name in names if (m := _VERSION.match(name))), default=0)
        with suppress(FileExistsError):
            (claims / str(version)).touch(exist_ok=False)
            return version


def catalogue(models_folder: Path) -> dict[str, list[int]]:
    """The versions of each model in ``MODELS``."""
    folders = sorted(f for f in models_folder.iterdir() if MODEL_NAME.fullmatch(f.name))
    return {folder.name: found for folder in folders if (found := versions(folder))}
