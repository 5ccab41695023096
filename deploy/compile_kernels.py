"""Compile the serving kernels into this Python installation, for other machines to start quickly.

Kernels are compiled by running them, so this covers each family of processors whose code this
machine can run: both AVX-512 and AVX2 on the former, only AVX2 on the latter.
"""

import os
import subprocess
import sys

from ringserve.jit.cache import SUFFIX
from ringserve.jit.targets import AHEAD, runnable_targets
from ringserve.runtime import load
from ringserve.runtime.registry import shipped_models


def run_shipped_models() -> None:
    for name in shipped_models():
        load(name)
        load(name, offload="all")  # The kernels that feed a GPU.


def compile_for(target: str) -> None:
    """In a new process, because numba settles on its processor once."""
    (AHEAD / target).mkdir(parents=True, exist_ok=True)
    environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")}
    environment["NUMBA_CPU_NAME"] = target
    subprocess.run([sys.executable, __file__, "--child"], env=environment, check=True)
    if not (kernels := list((AHEAD / target).glob(f"*{SUFFIX}"))):
        sys.exit(f"no kernel was kept in {AHEAD / target}; can every user write there?")
    print(f"{target}: {len(kernels)} kernels in {AHEAD / target}")


if __name__ == "__main__":
    if "--child" in sys.argv:
        run_shipped_models()
    else:
        os.umask(0o022)
        for target in runnable_targets():
            compile_for(target)
