"""The comparison with real Triton is fair. These parts of it run without Triton."""

import asyncio

import numpy as np
import pytest
from versus_triton import deployments
from versus_triton.contest import Best, Contest, checked

from ringserve.bench.workload import usual_requests
from ringserve.runtime import load
from ringserve.runtime.engines.ort import CpuEngine


@pytest.mark.parametrize("name", ["rich1_yolo", "pfrich", "meg2"])
def test_what_triton_is_given_computes_our_answers(name):
    pipeline = load(name)
    deployment = getattr(deployments, name)(pipeline)
    (request,) = usual_requests(name, 1, min(4, max(deployment.events_each)))

    async def remote(graph, inputs):
        model = deployment.models[graph]
        assert set(inputs) == set(model.inputs)
        return CpuEngine(model.files["model.onnx"]).run(inputs)[0]

    found = asyncio.run(deployment.answer(remote, request))
    for output, expected in pipeline.run(**request).items():
        np.testing.assert_allclose(found[output], expected, atol=1e-3)


def test_a_set_up_with_other_answers_is_refused(rich1):
    pipeline = load("rich1")

    async def shifted(request):
        return {"probabilities": np.roll(pipeline.run(**request)["probabilities"], 1, axis=1)}

    with pytest.raises(RuntimeError, match=r"shifted: \d+ of \d+ rows differ"):
        asyncio.run(checked({"shifted": shifted}, rich1.events, pipeline))


def trial(*figures):
    remaining = iter(figures)
    return lambda seconds: asyncio.sleep(0, next(remaining))


@pytest.mark.parametrize(("lower_wins", "best"), [(False, Best(8, "high")), (True, Best(2, "low"))])
def test_each_side_counts_with_the_median_of_its_best_set_up(lower_wins, best):
    # The first figure of each is its heat, in which "fluke" looks the highest.
    side = {"low": trial(1, 2, 1, 9), "high": trial(7, 8, 9, 3), "fluke": trial(9, 5, 5, 50)}
    found = Contest(1, ()).decide(side, {"only": trial(4, 6, 5)}, lower_wins=lower_wins)
    assert asyncio.run(found) == (best, Best(5, "only"))


def test_a_turn_that_failed_counts_for_nothing():
    side = {"dead": trial(np.nan), "frail": trial(5, 6, np.nan, 8), "slow": trial(1, 1, 1, 1)}
    assert asyncio.run(Contest(0, ()).decide(side)) == (Best(7, "frail"),)
