"""From what a user types (files, globs, folders, lists, addresses) to files that can be opened."""

import glob
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO
from urllib.parse import urlsplit

from ringserve.batch import UsageError, quoted

Location = str | os.PathLike[str]
Locations = Location | Iterable[Location]

FORMAT_BY_SUFFIX = {".root": "root", ".parquet": "parquet", ".pq": "parquet", ".npz": "npz"}
LIST_SUFFIXES = (".txt", ".list", ".lst")
_ADDRESS = re.compile(r"([a-z][a-z0-9+]*::)*[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_PACKAGE_BY_SCHEME = {"root": "fsspec-xrootd and xrootd", "http": "aiohttp", "https": "aiohttp"}
_REMOTE_BLOCK_BYTES = 1 << 20


def is_address(location: str) -> bool:
    return bool(_ADDRESS.match(location))


def shown(location: str) -> str:
    """``location`` without the password or the token that an address may carry."""
    if not is_address(location):
        return location
    return re.sub(r"(?<=://)[^/]*@", "", location.partition("?")[0])


def as_path(location: str) -> PurePosixPath:
    """The absolute path of a file, or the path in its address."""
    if is_address(location):
        return PurePosixPath(urlsplit(location.rpartition("::")[2]).path)
    return PurePosixPath(os.path.abspath(location))  # noqa: PTH100, as `resolve` follows links


def expand(given: Locations) -> list[str]:
    """Every file that ``given`` stands for, in order. One that is missing fails when opened."""
    texts = [given] if isinstance(given, str | os.PathLike) else given
    files = [file for text in texts for file in _files(os.fspath(text), lists=True)]
    if not files:
        raise UsageError("no file was named")
    return files


def _files(text: str, lists: bool) -> Iterator[str]:
    if is_address(text):
        yield from _remote_matches(text) if "*" in shown(text) else [text]
        return
    text = os.path.expanduser(text)  # noqa: PTH111, as it must leave the rest as it was typed
    if (path := Path(text)).is_dir():
        yield from _in_folder(path)
    elif not path.exists() and lists and text.startswith("@"):
        yield from _listed(Path(text[1:]))
    elif not path.exists() and glob.escape(text) != text:
        if not (matches := _matches(text)):
            raise UsageError(f"no file matches {text}")
        for match in matches:
            yield from _files(match, lists)
    elif lists and path.suffix.lower() in LIST_SUFFIXES:
        yield from _listed(path)
    else:
        yield text


def _matches(pattern: str) -> list[str]:
    return sorted(glob.glob(pattern, recursive=True), key=_natural_order)  # noqa: PTH207


def _natural_order(name: str) -> list[Any]:
    """Puts part.2 before part.10."""
    pieces = re.split(r"([0-9]+)", name)
    return [(int(piece), piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def _in_folder(folder: Path) -> list[str]:
    """Its event files at any depth, without what Spark, Dask and editors keep beside them."""
    files = [
        str(path)
        for path in folder.rglob("*")
        if path.suffix.lower() in FORMAT_BY_SUFFIX
        and not path.is_dir()
        and not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    ]
    if not files:
        raise UsageError(f"the folder {folder} holds no .root, .parquet or .npz file")
    return sorted(files, key=_natural_order)


def _listed(path: Path) -> Iterator[str]:
    contents = path.read_bytes()
    try:
        text = contents.decode(json.detect_encoding(contents), "surrogateescape")
        # A name on disk is bytes, whatever the locale of a batch job.
        lines = os.fsdecode(text.encode("utf-8", "surrogateescape")).splitlines()
    except UnicodeError as error:
        raise UsageError(f"{path} is not a text file with one file a line") from error
    entries = [re.sub(r"(^|\s)#.*", "", line).strip().rstrip(",").strip("\"'") for line in lines]
    if not any(entries):
        raise UsageError(f"{path} lists no file")
    for number, entry in enumerate(entries, 1):
        if "\0" in entry:
            raise UsageError(f"{path} is not a text file with one file a line")
        if entry:
            yield from _files(_anchored(entry, path, number), lists=False)


def _anchored(entry: str, listing: Path, line: int) -> str:
    """A relative path in a list counts from the list's folder or from the current one."""
    if is_address(entry) or entry.startswith("~"):
        return entry
    beside = str(listing.parent / entry)
    here, there = ([each] if Path(each).exists() else _matches(each) for each in (entry, beside))
    if here and there and [*map(os.path.realpath, here)] != [*map(os.path.realpath, there)]:
        raise UsageError(
            f"{listing}, line {line}: {quoted(entry)} is both in the current folder and beside "
            "the list; write its full path"
        )
    return beside if there and not here else entry


def _file_system(address: str) -> tuple[Any, str]:
    from fsspec.core import url_to_fs

    try:
        system, path = url_to_fs(address)
    except (ImportError, ValueError) as error:
        scheme = urlsplit(address).scheme
        needs = _PACKAGE_BY_SCHEME.get(scheme, f"the package that fsspec uses for it ({error})")
        raise UsageError(f"to read {scheme}:// addresses, install {needs}") from error
    return system, path


def _remote_matches(pattern: str) -> list[str]:
    system, path = _file_system(pattern)
    if not (matches := sorted(system.glob(path), key=_natural_order)):
        raise UsageError(f"no file matches {shown(pattern)}")
    # Some file systems give bare paths, which need the scheme and the host back.
    server = pattern.removesuffix(path) if pattern.endswith(path) else None
    return [system.unstrip_protocol(each) if server is None else server + each for each in matches]


def version_of(location: str) -> str:
    """A text that changes when the file does."""
    if is_address(location):
        system, path = _file_system(location)
        facts = system.info(path)
        marks = [facts.get(name) for name in ("mtime", "ETag", "Last-Modified", "LastModified")]
        # Its size alone does not show that a file is the same.
        return repr([facts.get("size"), *marks]) if any(marks) else uuid.uuid4().hex
    status = Path(location).stat()
    return repr([status.st_size, status.st_mtime_ns])


class Opener:
    """Opens one file for reading, as often as needed."""

    def __init__(self, location: str) -> None:
        self._location = location
        self._download: tempfile.TemporaryDirectory[str] | None = None

    def open(self) -> BinaryIO:
        if not is_address(self._location):
            return Path(self._location).open("rb")
        system, path = _file_system(self._location)
        file: BinaryIO = system.open(path, block_size=_REMOTE_BLOCK_BYTES, cache_type="blockcache")
        try:
            # A web server that cannot send part of a file refuses here, or sends all of it.
            file.seek(-1, os.SEEK_END)
            if len(system.cat_file(path, file.tell(), file.tell() + 1)) == 1:
                file.seek(0)
                return file
        except ValueError:
            pass
        file.close()
        self._download = tempfile.TemporaryDirectory()
        self._location = f"{self._download.name}/events"
        with system.open(path, block_size=0) as stream, Path(self._location).open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        return self.open()
