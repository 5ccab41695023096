"""``ringserve check-gpu``: check and time the GPU's path, with nothing but this machine."""

import math
import shutil
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

from ringserve.batch import UsageError, setting
from ringserve.bench.gpu.cases import (
    FUSED,
    FUSED_FLOAT16,
    SHIPPED_WITH_NETWORKS,
    UNTRAINED,
    Case,
)
from ringserve.bench.gpu.trial import PAPER, Outcome, try_engine
from ringserve.bench.table import table
from ringserve.runtime.bundle import versions
from ringserve.runtime.engines import Device, Library, Placement, find_device
from ringserve.runtime.engines.selection import backend_module
from ringserve.runtime.registry import shipped_models

_TO_BUILD = ("onnx", "onnxruntime", "onnxscript", "safetensors", "torch", "xgboost")


@dataclass(frozen=True)
class Settings:
    device: Device = setting("cuda", "cpu runs the same code without a GPU")
    engines: tuple[Library, ...] = setting((), "engines to try (default: all that work here)")
    small: bool = setting(False, "tiny networks in place of the papers', and no shipped models")
    seconds: float = setting(10.0, "time to spend timing each engine")
    bundles: Path | None = setting(None, "keep the test bundles here, or reuse those that are")
    prepare: bool = setting(False, "only write --bundles, for a machine that lacks the train extra")

    def __post_init__(self) -> None:
        if not 0 <= self.seconds < math.inf:
            raise UsageError(f"--seconds is {self.seconds}; it must be 0 or more")
        if self.prepare and not self.bundles:
            raise UsageError("--prepare needs --bundles, the folder to write")


def check_gpu(settings: Settings) -> bool:
    """Print the report, and return whether every answer was right."""
    placements = [] if settings.prepare else _working_placements(settings)
    with TemporaryDirectory() as scratch:
        models = settings.bundles or Path(scratch)
        names = _provide_bundles(models, settings)
        if settings.prepare:
            print("Wrote", models)
            return True
        # ONNX Runtime gives the expected answers where it can, so that torch is not its own judge.
        judge: Library = "onnxruntime" if find_spec("onnxruntime") else "torch"
        cases = [Case.of(models / name, judge) for name in names if _suits(name, judge)]
        passed = True
        for placement in placements:
            chosen = [case for case in cases if _suits(case.name, placement.engine)]
            if not chosen:
                raise UsageError(f"{placement.engine} has no bundle to run; give --bundles")
            outcomes = try_engine(models, chosen, placement, settings.seconds)
            print(f"\n{_title(placement)}\n{_report(outcomes)}", flush=True)
            passed &= not any(outcome.fault for outcome in outcomes.values())
    print("\nPassed." if passed else "\nFAILED.")
    return passed


def _working_placements(settings: Settings) -> list[Placement]:
    """An engine that was named must work. Of the others, one must."""
    placements, problems = [], []
    for engine in settings.engines or filter(find_spec, get_args(Library)):
        placement = Placement(settings.device, engine=engine, offload="all")
        try:
            find_device(placement)
            placements.append(placement)
        except UsageError as error:
            problems.append(f"{engine}: {error}")
    if not placements or (problems and settings.engines):
        raise UsageError("\n".join(problems) or "no engine is installed; install the gpu extra")
    for problem in problems:
        print("Skipping", problem)
    return placements


def _provide_bundles(models: Path, settings: Settings) -> list[str]:
    """Add what ``models`` lacks, and return the names of the cases in it."""
    if not all(versions(models / name) for name in UNTRAINED):
        if settings.prepare or settings.small or all(map(find_spec, _TO_BUILD)):
            print("Writing the test bundles...", flush=True)
            import_module(f"{__name__}.untrained").write_all(models, settings.small)
        else:
            print("Skipping the papers' sizes, which need the train extra or prepared --bundles.")
    for name in () if settings.small else SHIPPED_WITH_NETWORKS:
        if not versions(models / name):
            shutil.copytree(shipped_models()[name], models / name)
    return [name for name in (*UNTRAINED, *SHIPPED_WITH_NETWORKS) if versions(models / name)]


def _suits(name: str, engine: Library) -> bool:
    """The shipped bundles have no weights for torch."""
    return engine != "torch" or name in UNTRAINED


def _title(placement: Placement) -> str:
    device = find_device(placement)
    title = f"{placement.engine} {import_module(placement.engine).__version__} on {device}"
    if device == "cpu":
        return f"{title}: no GPU and no CUDA graph is involved"
    return f"{title}, {backend_module(placement.engine).gpu_name(device)}"


def _report(outcomes: dict[str, Outcome]) -> str:
    rows: list[list[object]] = [["case", "result", "parity", "replay", "ms", "rows"]]
    notes, paper_s = [], outcomes.get(PAPER, Outcome()).seconds
    for name, outcome in outcomes.items():
        figures = [f"{outcome.parity:.1e}", f"{outcome.replay:.1e}", f"{1e3 * outcome.seconds:.2f}"]
        result = "FAILED" if outcome.fault else "ok"
        rows.append(
            [name, result, *("-" if text == "nan" else text for text in figures), outcome.rows]
        )
        if outcome.fault:
            notes.append(f"{name}: {outcome.fault}")
        elif name in (FUSED, FUSED_FLOAT16) and math.isfinite(share := outcome.seconds / paper_s):
            notes.append(f"{name} takes {share:.2f} of the paper's dispatch")
    return "\n".join([table(rows, text_columns=(0, 1)), *notes])
