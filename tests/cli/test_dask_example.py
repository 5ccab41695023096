"""examples/dask_pid.py."""

import runpy
from pathlib import Path

import awkward as ak
import numpy as np
import pytest

from ringserve.analysis.files import read_events, write_events
from ringserve.detectors.rich1.simulation import simulate
from ringserve.runtime import load

pytest.importorskip("dask_awkward")

EXAMPLE = Path(__file__).parents[2] / "examples" / "dask_pid.py"


@pytest.mark.parametrize("served", [False, True])
def test_partitions_give_the_answers_of_the_files_together(tmp_path, request, served):
    model = load("rich1_likelihood")
    for seed in range(3):
        write_events(tmp_path / f"{seed}.root", model.signature, simulate(1 + seed, seed))
    address = request.getfixturevalue("server").address if served else None
    lazy = runpy.run_path(str(EXAMPLE))["probabilities"](sorted(tmp_path.iterdir()), address)
    assert lazy.npartitions == 3
    found, events = lazy.compute(), read_events(tmp_path, model.signature)
    assert ak.num(found).tolist() == events["track_counts"].tolist()
    expected = model.run(**events)["probabilities"]
    np.testing.assert_allclose(ak.flatten(found).to_numpy(), expected, atol=1e-5)
