"""The listing of the lanes that pass a cut."""

import numpy as np
import pytest

from ringserve.jit.kernels import kernel
from ringserve.jit.selection import append_positive
from ringserve.jit.vectors import WIDTH, load


@kernel
def positive_places(values, places):
    count = np.int64(0)
    for row in range(len(values)):
        count = append_positive(places, count, load(values, row), row)
    return places[:count]


def test_every_pattern_of_lanes_is_listed_as_numpy_lists_it():
    passes = np.arange(2**WIDTH)[:, None] >> np.arange(WIDTH) & 1
    failures = np.resize([0, -1, np.nan], passes.shape)
    values = np.where(passes, 1e-3, failures).astype(np.float32)
    listed = positive_places(values, np.empty(values.size + WIDTH, np.uint32))
    np.testing.assert_array_equal(listed, np.flatnonzero(passes))


def test_a_list_with_no_room_fails_the_bounds_check():
    with pytest.raises(IndexError):
        positive_places(np.ones((2, WIDTH), np.float32), np.empty(2 * WIDTH - 1, np.uint32))
