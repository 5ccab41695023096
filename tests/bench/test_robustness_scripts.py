"""The short form of each script whose verdict depends on no time."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
NEEDS_STRACE = pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")


@pytest.mark.parametrize(
    ("script", "says"),
    [
        ("robustness/continuity", "one of two servers killed: {'right'"),
        ("robustness/fuzz", "2,000 of 2,000 requests were answered"),
        pytest.param("robustness/outbound", " 0 outbound", marks=NEEDS_STRACE),
    ],
)
def test_short_form(script, says):
    command = [sys.executable, BENCHMARKS / f"{script}.py", "--short"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert says in done.stdout
