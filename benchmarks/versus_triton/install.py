"""Real Triton and perf_analyzer, from NVIDIA's wheels, in an environment of their own."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

VERSION = "2.51"
# The first holds the server and the second perf_analyzer. The server's Python stub needs NumPy 1.
_WHEELS = ("nvidia-pytriton==0.7.0", f"tritonclient=={VERSION}.0")
_STUB_WHEELS = ("numpy==1.26.4",)
_PYTHON = sysconfig.get_python_version()
SERVES_PYTHON = _PYTHON == "3.12"
"""Whether the server has a stub for this Python. perf_analyzer works under any."""

ROOT = Path(__file__).resolve().parents[2] / ".cache" / f"triton-{VERSION}-python{_PYTHON}"
_PACKAGES = ROOT / "lib" / f"python{_PYTHON}" / "site-packages"
_LIBRARIES = _PACKAGES / "nvidia_pytriton.libs"
_SERVER = _PACKAGES / "pytriton" / "tritonserver"

TRITON = _SERVER / "bin" / "tritonserver"
BACKENDS = _SERVER / "backends"
PERF_ANALYZER = ROOT / "bin" / "perf_analyzer"


def install() -> None:
    """Download the wheels the first time, and give Triton's models this process's packages."""
    link = _PACKAGES / "ringserve.pth"
    if not link.exists():
        _download()
    # After its own NumPy come the very ringserve, numba and ONNX Runtime that we run.
    link.write_text("\n".join(sys.path))


def _download() -> None:
    print(f"Installing Triton {VERSION} in {ROOT}", file=sys.stderr)
    venv.create(ROOT, clear=True, symlinks=True, with_pip=True)
    pip = [str(ROOT / "bin" / "python"), "-m", "pip", "--quiet", "--disable-pip-version-check"]
    wheels = _WHEELS + _STUB_WHEELS * SERVES_PYTHON
    subprocess.run([*pip, "install", "--no-deps", "--no-compile", *wheels], check=True)
    if SERVES_PYTHON:
        stub = _SERVER / "python_backend_stubs" / _PYTHON / "triton_python_backend_stub"
        shutil.copy(stub, BACKENDS / "python")
    # perf_analyzer needs these two, which the server's wheel carries under other names.
    for pattern, name in (("libb64-*", "libb64.so.0d"), ("libcudart-*", "libcudart.so.12")):
        (_LIBRARIES / name).symlink_to(next(_LIBRARIES.glob(pattern)).name)


def environment() -> dict[str, str]:
    """The variables that both programs need."""
    libraries = (sysconfig.get_config_var("LIBDIR"), _LIBRARIES)
    return os.environ | {
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries)),
        # The stub ignores PYTHONPATH, and takes the environment of the first python3 it finds.
        "PATH": os.pathsep.join([str(ROOT / "bin"), os.environ["PATH"]]),
        "ORT_DISABLE_TELEMETRY": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
