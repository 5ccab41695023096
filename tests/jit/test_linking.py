"""A large kernel is compiled once, and travels with the callers that need it."""

import os
import subprocess
import sys

STEP = f"""
@exact_kernel
def stepNUMBER(x):
    {"; ".join(f"x[{i + 1}] += (x[{i}] + NUMBER) % 7" for i in range(12))}
"""
PROGRAM = f"""
import numpy as np
from ringserve.jit.kernels import exact_kernel

{"".join(STEP.replace("NUMBER", str(number)) for number in range(8))}
@exact_kernel
def large(x):
    {"; ".join(f"step{number}(x)" for number in range(8))}

@exact_kernel
def small(x):
    large(x)
    return x[-1]

@exact_kernel
def outer(x):
    return small(x) + 1

found = outer(np.arange(13.0))
large.py_func(expected := np.arange(13.0))
assert found == expected[-1] + 1
if outer.stats.cache_hits:
    large(x := np.arange(13.0))
    assert (x == expected).all()
    print("loaded")
else:
    (result,) = outer.overloads.values()
    declared = [each.name for each in result.library._final_module.functions if each.is_declaration]
    print(*[name for name in ("large", "small") if any(name in each for each in declared)])
"""


def test_a_caller_copies_only_small_callees_and_its_file_is_enough_to_run_it(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, tmp_path / "program.py"]
    assert subprocess.check_output(command, env=environment, text=True) == "large\n"
    callees = [file for file in tmp_path.rglob("*.kernel") if "outer" not in file.name]
    assert callees
    for file in callees:
        file.unlink()
    assert subprocess.check_output(command, env=environment, text=True) == "loaded\n"
