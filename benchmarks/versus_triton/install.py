"""Real Triton and perf_analyzer, from NVIDIA's wheels, in an environment of their own."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

VERSION = "2.51"
# The first holds the server and the second perf_analyzer.
_WHEELS = ("nvidia-pytriton==0.7.0", f"tritonclient=={VERSION}.0")
# The newest that the server's Python stub works with.
_PYTHON, _NUMPY = "3.12", "numpy==1.26.4"

_CHECKOUT = Path(__file__).resolve().parents[2]
ROOT = _CHECKOUT / ".cache" / f"triton-{VERSION}"
_PACKAGES = ROOT / "lib" / f"python{_PYTHON}" / "site-packages"
_LIBRARIES = _PACKAGES / "nvidia_pytriton.libs"
_SERVER = _PACKAGES / "pytriton" / "tritonserver"

TRITON = _SERVER / "bin" / "tritonserver"
BACKENDS = _SERVER / "backends"
PERF_ANALYZER = ROOT / "bin" / "perf_analyzer"


def install() -> None:
    """Download the wheels the first time. Triton's models get this checkout's own ringserve."""
    if not (ROOT / "installed").exists():
        _download()


def compile_kernels(model: str) -> None:
    """Or each of Triton's instances would compile them, all at once."""
    program = f"from ringserve.runtime import load; load({model!r})"
    subprocess.run([ROOT / "bin" / "python", "-c", program], check=True)


def _download() -> None:
    if not (python := shutil.which(f"python{_PYTHON}")):
        sys.exit(f"Triton {VERSION} needs python{_PYTHON} on the PATH")
    print(f"Installing Triton {VERSION} in {ROOT}", file=sys.stderr)
    subprocess.run([python, "-m", "venv", "--clear", ROOT], check=True)
    pip = [str(ROOT / "bin" / "python"), "-m", "pip", "install", "--quiet"]
    subprocess.run([*pip, "--editable", f"{_CHECKOUT}[cpu]", _NUMPY], check=True)
    subprocess.run([*pip, "--no-deps", *_WHEELS], check=True)
    stub = _SERVER / "python_backend_stubs" / _PYTHON / "triton_python_backend_stub"
    shutil.copy(stub, BACKENDS / "python")
    # perf_analyzer needs these two, which the server's wheel carries under other names.
    for pattern, name in (("libb64-*", "libb64.so.0d"), ("libcudart-*", "libcudart.so.12")):
        (_LIBRARIES / name).symlink_to(next(_LIBRARIES.glob(pattern)).name)
    (ROOT / "installed").touch()


@cache
def environment() -> dict[str, str]:
    """The variables that both programs need."""
    ask = "import sysconfig; print(sysconfig.get_config_var('LIBDIR'))"
    libpython = subprocess.check_output([ROOT / "bin" / "python", "-c", ask], text=True).strip()
    return os.environ | {
        "LD_LIBRARY_PATH": os.pathsep.join([libpython, str(_LIBRARIES)]),
        # The stub ignores PYTHONPATH, and takes the environment of the first python3 it finds.
        "PATH": os.pathsep.join([str(ROOT / "bin"), os.environ["PATH"]]),
        "ORT_DISABLE_TELEMETRY": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
