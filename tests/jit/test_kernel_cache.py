"""Each case runs a small kernel in a new process, since numba settles on a processor once."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from ringserve import jit
from ringserve.jit.targets import runnable_targets

PROGRAM = """
import json, os, sys
sys.prefix = sys.argv[1]
if "CALLER_FIRST" in os.environ:
    import numba
    numba.njit(lambda: 0)
from ringserve.jit.kernels import kernel

@kernel
def double(x):
    return 2 * x

assert double(21) == 42
print(json.dumps({
    "folder": double.stats.cache_path,
    "loaded": bool(double.stats.cache_hits),
    "target": double.targetctx.codegen().magic_tuple()[1],
}))
"""

needs_target = pytest.mark.skipif(not runnable_targets(), reason="no portable target runs here")


@pytest.fixture
def run(tmp_path):
    """Runs the kernel where neither its package nor a home can be written, even by root."""
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "__pycache__").touch()

    def run(**variables):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "XDG_"))}
        environment = inherited | {"HOME": os.devnull} | {k: str(v) for k, v in variables.items()}
        command = [sys.executable, tmp_path / "program.py", tmp_path]
        return json.loads(subprocess.check_output(command, env=environment, umask=0o022))

    return run


def ahead(tmp_path, target):
    folder = tmp_path / "share/ringserve/kernels" / target
    folder.mkdir(0o755, parents=True)
    return folder


def test_kernels_run_with_nowhere_to_keep_them(run):
    assert run()["folder"] is None


def test_a_home_is_used_until_everybody_can_write_there(run, tmp_path):
    home = tmp_path / "home"
    assert run(HOME=home)["folder"].startswith(str(home))
    home.chmod(0o1777)
    assert run(HOME=home)["loaded"]
    home.chmod(0o777)
    assert run(HOME=home)["folder"] is None


def test_a_damaged_kernel_is_compiled_again(run, tmp_path):
    run(HOME=tmp_path)
    [file] = tmp_path.rglob("*.kernel")
    contents = bytearray(file.read_bytes())
    code = contents.index(b"\x7fELF") + 64 if sys.platform == "linux" else len(contents) // 2
    contents[code : code + 512] = bytes(512)
    file.write_bytes(contents)
    assert not run(HOME=tmp_path)["loaded"]
    assert run(HOME=tmp_path)["loaded"]


@needs_target
def test_each_kind_of_processor_has_its_own_folder(run, tmp_path):
    other = {"NUMBA_CPU_NAME": runnable_targets()[-1], "NUMBA_CPU_FEATURES": ""}
    first, second = run(HOME=tmp_path), run(HOME=tmp_path, **other)
    assert first["folder"] != second["folder"] and not second["loaded"]
    assert run(HOME=tmp_path) == first | {"loaded": True}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_another_users_link_in_a_sticky_folder_is_not_followed(run, tmp_path):
    shared, theirs = tmp_path / "shared", tmp_path / "theirs"
    shared.mkdir()
    theirs.mkdir()
    shared.chmod(0o1777)
    (shared / "cache").symlink_to(theirs)
    os.lchown(shared / "cache", 4321, 4321)
    assert run(NUMBA_CACHE_DIR=shared / "cache")["folder"] is None


@needs_target
def test_kernels_compiled_ahead_are_loaded_unless_the_user_has_a_cache(run, tmp_path):
    target = runnable_targets()[-1]
    folder = ahead(tmp_path, target)
    ahead(tmp_path, "generic" if target != "generic" else "x86-64-v4")
    assert not run()["loaded"]
    assert run() == {"folder": str(folder), "loaded": True, "target": target}
    own = run(NUMBA_CACHE_DIR=tmp_path / "own")
    assert own["folder"].startswith(str(tmp_path / "own")) and not own["loaded"]
    folder.chmod(0o777)
    assert run()["folder"] is None


@needs_target
def test_the_best_target_is_loaded_even_if_the_caller_used_numba_first(run, tmp_path):
    folders = [ahead(tmp_path, target) for target in runnable_targets()]
    run(CALLER_FIRST=1)
    assert not list(folders[0].iterdir()), "code for this processor alone joined a family's"
    assert run()["target"] == runnable_targets()[0]
    found = run(CALLER_FIRST=1)
    assert found["loaded"] and found["folder"] == str(folders[0])


def test_a_change_to_any_kernel_source_is_noticed(run, tmp_path):
    copy = shutil.copytree(jit.__path__[0], tmp_path / "ringserve/jit")
    run(HOME=tmp_path)
    assert run(HOME=tmp_path)["loaded"]
    (copy / "vectors.py").write_text("# upgraded")
    assert not run(HOME=tmp_path)["loaded"]
