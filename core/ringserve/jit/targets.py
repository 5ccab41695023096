"""Which kind of processor numba compiles for, and which kernels compiled ahead go with it.

numba's code fits only the exact processor that it was made on, so a container image holds kernels
for whole families of processors instead.
"""

import hashlib
import sys
from dataclasses import dataclass
from pathlib import Path

from llvmlite import binding
from numba.core import config, registry

AHEAD = Path(sys.prefix, "share", "ringserve", "kernels")
"""Kernels compiled ahead, in a folder for each family."""

_V3 = {"avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
# LLVM's names for families of processors, best first, and the features that each needs.
_FAMILIES = {
    "x86-64-v4": _V3 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"},
    "x86-64-v3": _V3,
    "generic": {"neon"},
}


@dataclass(frozen=True)
class Target:
    """What this process compiles for."""

    name: str
    """Tells apart any two processors that may not run each other's code."""
    ahead: Path | None = None
    """The kernels compiled ahead that it may load."""
    is_family: bool = False
    """Whether its own code would run on that whole family, and so may join them."""


def runnable_targets() -> list[str]:
    """The families whose code this processor can run, best first."""
    features = {name for name, present in binding.get_host_cpu_features().items() if present}
    return [family for family, needed in _FAMILIES.items() if needed <= features]


def _adopt_target() -> Target:
    """Point numba at the best family that was compiled ahead, unless the user chose otherwise."""
    built = [] if config.CACHE_DIR else [f for f in runnable_targets() if (AHEAD / f).is_dir()]
    family = next((f for f in built if config.CPU_NAME in (None, f)), None)
    # numba settles on its processor when it first meets a function, which may be the caller's.
    if family and "_toplevel_target_context" not in vars(registry.cpu_target):
        config.CPU_NAME, config.CPU_FEATURES = family, ""
    triple, processor, features = registry.cpu_target.target_context.codegen().magic_tuple()
    name = f"{processor}-{hashlib.sha256(f'{triple} {features}'.encode()).hexdigest()[:12]}"
    is_family = (processor, features) == (family, "")
    # Kernels lay their arrays out, and hand each other vectors, by the width of the registers.
    same_width = ("+avx512f" in features) == (family == "x86-64-v4")
    if family and (is_family or same_width):
        return Target(name, AHEAD / family, is_family)
    return Target(name)


TARGET = _adopt_target()
