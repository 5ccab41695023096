"""Several files, however they are named: globs, folders, lists and addresses."""

import http.server
import io
import os
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from event_tables import assert_same, events_of

from ringserve.analysis.files import Dataset, EventFile, Layout, read_events, write_events
from ringserve.analysis.files.locations import expand
from ringserve.batch import UsageError, concatenate
from ringserve.detectors.rich1.signature import SIGNATURE as RICH1

PARTS = {
    "part.1.root": events_of([3, 5], [1, 2]),
    "part.2.parquet": events_of([0], [0]),
    "part.10.npz": events_of([7, 1, 2], [2, 0, 1]),
}
WHOLE = concatenate(list(PARTS.values()))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample") / "año 1"
    for name, events in PARTS.items():
        write_events(folder / name, RICH1, events)
    for clutter in ("_metadata.parquet", ".part.1.root", "README"):
        (folder / clutter).write_text("not events")
    return folder


def test_files_globs_and_folders_are_read_in_natural_order(folder):
    for named in ([folder / name for name in PARTS], f"{folder}/part.*", folder):
        assert_same(read_events(named, RICH1, truth=True), WHOLE)
    assert read_events(folder, RICH1, Layout(entries=4))["hit_counts"].tolist() == [3, 5, 0, 7]
    assert Dataset(folder, RICH1).name == "part.1.root and 2 more"


@pytest.mark.parametrize(
    ("encoding", "line"),
    [("utf-8", "{}\n"), ("utf-8-sig", ' "{}",\t\r\n\r\n'), ("utf-16", "# one\r\n{} # two\r\n")],
)
def test_a_list_is_read_as_people_save_it(folder, tmp_path, monkeypatch, encoding, line):
    text = "".join(line.format(f"{folder.name}/{name}") for name in PARTS)
    for listing in (tmp_path / "files.txt", folder.parent / "files"):
        listing.write_bytes(text.encode(encoding))
    assert_same(read_events(f"@{folder.parent}/files", RICH1, truth=True), WHOLE)
    monkeypatch.chdir(folder.parent)
    assert_same(read_events(tmp_path / "files.txt", RICH1, truth=True), WHOLE)


def test_a_list_names_its_files_in_any_locale(tmp_path):
    write_events(tmp_path / "é.npz", RICH1, WHOLE)
    (tmp_path / "files.txt").write_text("é.npz", "utf-8")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"}
    program = "from ringserve.analysis.files.locations import *; open(*expand('files.txt'))"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=ascii_only, check=True)


def test_names_that_stand_for_nothing_or_for_two_things_are_refused(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)
    (tmp_path / "none.txt").write_text("# nothing yet\n")
    (tmp_path / "both.txt").write_text("\npart.1.root\n")
    (tmp_path / "lists").mkdir()
    write_events(tmp_path / "part.1.root", RICH1, WHOLE)
    for named, problem in [
        ("*.pq", r"no file matches \*.pq"),
        (["part.1.root", "part.3.root"], "part.3.root: no such file"),
        (tmp_path / "lists", "holds no .root"),
        (tmp_path / "none.txt", "lists no file"),
        (tmp_path / "both.txt", "line 2: 'part.1.root' is both"),
        (["part.1.root", folder], "named twice"),
    ]:
        with pytest.raises(UsageError, match=problem):
            Dataset(named, RICH1, truth=True)


def test_a_name_with_brackets_is_no_glob_and_a_partitions_folder_is_a_column(tmp_path):
    path = tmp_path / "run=7" / "a[1].parquet"
    write_events(path, RICH1, WHOLE)
    assert expand(path) == expand(tmp_path) == [str(path)]
    (chunk,) = EventFile(path, RICH1, Layout(select="run == 7"), keep=()).chunks()
    assert chunk.kept["run"].values.tolist() == [7] * 6


class Whole(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Ranges(Whole):
    def send_head(self):
        if "Range" not in self.headers:
            return super().send_head()
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        contents = Path(self.translate_path(self.path)).read_bytes()
        part = contents[first : last + 1]
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(contents)}")
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        return io.BytesIO(part)


@pytest.mark.parametrize("handler", [Whole, Ranges])
def test_files_on_a_web_server(folder, handler):
    pytest.importorskip("aiohttp")
    serving = partial(handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), serving) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        base = f"http://127.0.0.1:{server.server_port}"
        try:
            addresses = [f"{base}/{name}?token=secret" for name in PARTS]
            assert_same(read_events(addresses, RICH1, truth=True), WHOLE)
            with pytest.raises(UsageError, match=f"^{base}/none.root: .*404") as caught:
                read_events(f"{base}/none.root?token=secret", RICH1)
            assert "secret" not in str(caught.value)
        finally:
            server.shutdown()


def test_a_glob_in_an_address(folder):
    found = read_events(f"file://{folder}/part.*", RICH1)
    assert np.array_equal(found["hits"], WHOLE["hits"])


def test_an_address_without_its_package_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec_xrootd", None)
    with pytest.raises(UsageError, match="install fsspec-xrootd"):
        read_events("root://127.0.0.1:1//a.root", RICH1)
