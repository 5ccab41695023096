"""Files that ROOT itself wrote. ``from_root/make_files.C`` makes three of them."""

from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot

from ringserve.analysis.files import EventFile, Layout, read_events
from ringserve.analysis.files.columns import whole_columns
from ringserve.analysis.files.formats import open_table
from ringserve.batch import UsageError
from ringserve.detectors.rich1.signature import SIGNATURE as RICH1

FOLDER = Path(__file__).with_name("from_root")


def test_packed_floats_leaf_lists_and_members_read_as_in_root():
    with uproot.open(FOLDER / "branch_types.root") as file:
        expected = {name: branch.array() for name, branch in file["read_back"].items()}
    assert len(expected) == 30
    with (FOLDER / "branch_types.root").open("rb") as file:
        found = whole_columns(open_table(file, "events"), list(expected))
    for name, values in expected.items():
        assert found[name].sizes.tolist() == ak.num(values).tolist(), name
        flat = ak.flatten(values).to_numpy()
        np.testing.assert_allclose(found[name].values.ravel(), flat, 1e-7, 1e-5, err_msg=name)


@pytest.mark.parametrize("name", ["double32_range", "leaflist", "unfilled_branch"])
def test_a_kaons_ring_is_read_however_it_was_stored(name):
    (chunk,) = EventFile(FOLDER / f"{name}.root", RICH1, keep=()).chunks()
    assert chunk.arrays["tracks"].tolist() == [[200, 150, 28.5]]
    radii = np.hypot(*(chunk.arrays["hits"] - [200, 150]).T)
    np.testing.assert_allclose(radii, np.full(54, 94.5), atol=2e-3)
    assert list(chunk.kept) == ["n"]


@pytest.mark.parametrize(
    ("file", "branch", "reason"),
    [
        ("branch_types", "nested", "has the type 'std::vector<std::vector<float>>'"),
        ("branch_types", "object", "has the type 'TLorentzVector'"),
        ("branch_types", "text", "has the type 'string'"),
        ("fields", "streamed", "has the type 'TLorentzVector'"),
        ("fields", "either", "has the type 'union"),
        ("unfilled_branch", "nPileup", "was filled for 0 entries and its tree has 1"),
    ],
)
def test_a_needed_branch_that_cannot_be_used_is_not_called_absent(file, branch, reason):
    with pytest.raises(UsageError) as caught:
        EventFile(FOLDER / f"{file}.root", RICH1, Layout("events", {"hits_x": branch}))
    assert f"its branch '{branch}' {reason}" in str(caught.value)


def test_an_rntuple_with_padded_arrays_an_optional_number_and_odd_fields():
    layout = Layout(branches={"hit_counts": "nHits"})
    (chunk,) = EventFile(FOLDER / "fields.root", RICH1, layout, keep=["text"]).chunks()
    assert chunk.arrays["hits"].tolist() == [[1, 3], [2, 4]] * 2
    assert chunk.kept["event"].values.tolist() == [None, 2**63 + 1]
    assert chunk.kept["text"].values.tolist() == ["text", "text"]
    with pytest.raises(UsageError, match="'nHits' may count the rows in use"):
        read_events(FOLDER / "fields.root", RICH1)


def test_an_empty_snapshot_needs_no_branches():
    file = EventFile(FOLDER / "empty_snapshot.root", RICH1, keep=())
    assert (file.events, list(file.chunks())) == (0, [])
