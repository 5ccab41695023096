"""--expect, on a model that knows no detector's conventions."""

import numpy as np
import pytest
from nearest_model import labelled, write_nearest

from ringserve.analysis.files import Layout
from ringserve.batch import UsageError
from ringserve.export.expected import Expect, Expectation
from ringserve.runtime import load
from ringserve.runtime.bundle import versions
from ringserve.runtime.loading import reference

EVENTS = labelled(200, seed=3)
ODDS = np.exp(-((EVENTS["tracks"][:, :1] - np.arange(5)) ** 2))
OWN = ODDS / ODDS.sum(axis=1, keepdims=True)


def export(folder, probabilities, may_differ=0.0, layout=None, events=EVENTS, **options):
    np.savez(folder / "own.npz", **events, probabilities=probabilities)
    expect = Expect((str(folder / "own.npz"),), layout=layout or Layout())
    return load(
        write_nearest(folder, expectation=Expectation(expect, may_differ=may_differ), **options)
    )


def with_rows(rows, values):
    changed = OWN.copy()
    changed[rows] = values
    return changed


@pytest.mark.parametrize("float16", [False, True])
def test_matching_events_join_the_reference_and_the_manifest_says_so(tmp_path, float16):
    model = export(tmp_path, with_rows(slice(50), np.nan).round(4), float16=float16)
    record = model.bundle.manifest.provenance["expect"]
    assert (record["checked"], record["file"], record["rows"]) == (True, "own.npz", 150)
    inputs, outputs = reference(model)
    assert inputs["track_counts"].tolist() == [10, 200]
    np.testing.assert_allclose(outputs["probabilities"][10:], OWN, atol=5e-3)


def test_the_file_may_have_its_own_names(tmp_path):
    events = {"hits": EVENTS["hits"], "Rings": EVENTS["tracks"]}
    model = export(tmp_path, OWN, layout=Layout(branches={"tracks": "Rings"}), events=events)
    assert model.bundle.manifest.provenance["expect"]["rows"] == 200


@pytest.mark.parametrize(
    ("probabilities", "message"),
    [
        (
            OWN[:, [0, 1, 2, 4, 3]],
            r"another order \(your K is served as p, your p is served as K\)",
        ),
        (with_rows(7, 0.2), "1 of 200 rows differ.* No order of the classes matches"),
        (np.log(OWN), "may be logits"),
        (with_rows(slice(3, None), np.nan), "only 3 rows are answered"),
        (with_rows(slice(None), np.inf), "may be logits"),
    ],
)
def test_a_mismatch_publishes_nothing(tmp_path, probabilities, message):
    with pytest.raises(UsageError, match=message):
        export(tmp_path, probabilities)
    assert not versions(tmp_path / "nearest")


def test_a_model_with_hard_cuts_may_allow_a_few_rows(tmp_path):
    model = export(tmp_path, with_rows([7, 8], 0.2), may_differ=0.01)
    assert model.bundle.manifest.provenance["expect"]["rows_differing"] == 2
    with pytest.raises(UsageError, match="3 of 200 rows differ"):
        export(tmp_path, with_rows([7, 8, 9], 0.2), may_differ=0.01)


@pytest.mark.parametrize("options", [{}, {"expect": ("own.npz",), "no_expect": True}])
def test_exactly_one_option_is_needed(options):
    with pytest.raises(UsageError, match=r"--expect FILE.*--no-expect"):
        Expect(**options)


def test_a_withdrawn_versions_number_is_not_used_again(tmp_path):
    write_nearest(tmp_path).rename(tmp_path / "withdrawn")
    assert write_nearest(tmp_path).name == "2"
