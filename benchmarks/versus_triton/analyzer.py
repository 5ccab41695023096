"""Run perf_analyzer and read its report."""

import csv
import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from versus_triton.install import PERF_ANALYZER, environment

MODES = {
    "blocking": ("--sync",),
    "asynchronous": ("--async",),
    "stream": ("--async", "--streaming"),
}
# It reports on three windows, and stretches each by a fifth.
_WINDOWS = 3 * 1.2
# It gives up if a stall leaves a window with no reply.
_SHORTEST_MS = 150
# It would wait for ever on a server that has died.
_PATIENCE_S = 15


class AnalyzerError(RuntimeError):
    """It failed, or never finished."""


def perf_analyzer(
    address: str, model: str, data: Path, mode: str, concurrency: int, seconds: float
) -> dict[str, str]:
    """The columns of its CSV report, such as ``Inferences/Second`` and ``p50 latency``."""
    options = [
        *MODES[mode],
        f"--concurrency-range={concurrency}",
        f"--measurement-interval={max(_SHORTEST_MS, round(1e3 * seconds / _WINDOWS))}",
        # The caller repeats the run, so there is no need to wait for a stable one.
        "--stability-percentage=999",
    ]
    report = _run(address, model, data, seconds, *options, "-f")
    return next(csv.DictReader(report.splitlines()))


def received(address: str, model: str, data: Path, requests: int) -> list[dict[str, Any]]:
    """The outputs, flat, that it got for the first requests of ``data``."""
    profile = _run(address, model, data, 60, f"--request-count={requests}", "--profile-export-file")
    return [
        each["response_outputs"][0] for each in json.loads(profile)["experiments"][0]["requests"]
    ]


def _run(address: str, model: str, data: Path, seconds: float, *options: str) -> str:
    """The contents of the file that the last of ``options`` asks for."""
    with TemporaryDirectory() as folder:
        file = Path(folder, "report")
        target = "-i", "grpc", "-u", address, "-m", model, f"--input-data={data}"
        try:
            run = subprocess.run(
                [PERF_ANALYZER, *target, *options, file],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                env=environment(),
                timeout=seconds + _PATIENCE_S,
            )
        except subprocess.TimeoutExpired:
            raise AnalyzerError(f"perf_analyzer did not finish on {model}") from None
        if run.returncode or not file.exists():
            raise AnalyzerError(f"perf_analyzer failed on {model}:\n{run.stdout}")
        return file.read_text()
