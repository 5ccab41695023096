"""Two processes compile one kernel. Its first callee cannot end until the second is compiled."""

import os
import subprocess
import sys

PROGRAM = """
import os, sys, tempfile
from numba.extending import overload
from ringserve.jit.cache import after_compiling
from ringserve.jit.kernels import kernel
from ringserve.jit.teamwork import share_compiling

def held(x): ...

@overload(held)
def once_second_is_compiled(x):
    os.read(compiled, 1)
    return lambda x: x

@kernel
def first(x):
    return held(x) + 1

@kernel
def second(x):
    return 10 * x

@kernel
def both(x):
    return first(x) + second(x)

def report(name):
    os.write(1, f"{name}:{bool(child)} ".encode())
    if name == "second":
        os.write(announce, bytes(100))

(compiled, announce), locks = os.pipe(), tempfile.TemporaryFile()
after_compiling.append(report)
child = os.fork()
share_compiling(locks.fileno())
assert both(2) == 23
sys.exit(child and os.wait()[1] != 0)
"""


def test_each_callee_is_compiled_once_and_by_whoever_is_free(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, tmp_path / "program.py"]
    said = subprocess.check_output(command, env=environment, text=True, timeout=120).split()
    names, compilers = zip(*(word.split(":") for word in said), strict=True)
    assert names == ("second", "first", "both")
    assert compilers[0] != compilers[1]
