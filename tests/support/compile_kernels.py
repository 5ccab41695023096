"""Fill the tests' kernel cache, so that no test spends its time limit on compiling."""

import runpy
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

# For its environment, which chooses the cache and turns the bounds checks on.
runpy.run_path(str(Path(__file__).parents[1] / "conftest.py"))

from ringserve.bench.workload import usual_requests  # noqa: E402
from ringserve.runtime import load  # noqa: E402
from ringserve.runtime.registry import families  # noqa: E402


def compile_for(detector):
    for name in families(lambda family: family.detector == detector):
        for offload in ("costly", "all"):
            load(name, offload=offload).run(**usual_requests(name, 1)[0], details=True)


if __name__ == "__main__":
    detectors = {family.detector for family in families(lambda family: family.shipped).values()}
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(compile_for, sorted(detectors, reverse=True)))
