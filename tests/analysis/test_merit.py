import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringserve.analysis import merit

coarse_scores = st.lists(st.integers(0, 5), min_size=1, max_size=30).map(np.array)
quick = settings(max_examples=50, derandomize=True, deadline=None)


def test_either_charge_is_a_species_and_other_codes_are_unlabelled():
    index = merit.species_index([-211, 211, 0, -11, 13, 1000010020], ["e", "pi"])
    assert index.tolist() == [1, 1, -1, 0, -1, -1]


@quick
@given(coarse_scores, coarse_scores, st.floats(0, 1))
def test_working_points_are_the_best_cuts_that_can_be_applied(signal, background, target):
    curve = merit.roc(signal, background)
    cuts = [((signal >= cut).mean(), (background >= cut).mean()) for cut in range(7)]
    assert merit.at_background(curve, target).signal == max(s for s, b in cuts if b <= target)
    point = merit.at_signal(curve, target)
    assert point.background == min(b for s, b in cuts if s >= target)
    assert (signal >= point.cut).mean() == point.signal >= target


def test_a_model_that_says_nothing_keeps_and_rejects_nothing():
    truth = np.repeat([0, 1], 500)
    assert merit.efficiency_at_misid(np.full((1000, 2), 0.5), truth, 0, 1) == 0
    assert merit.rejection_at_efficiency(np.zeros(1000), truth == 0) == 0


def test_zero_probabilities_give_finite_ratios():
    ratio = merit.log_likelihood_ratio(np.float32([[1, 0, 0], [0, 0, 1], [0, 1, 0]]), 0, 1)
    assert ratio[0] == -ratio[2] > 100
    assert ratio[1] == 0


def test_a_figure_without_rows_is_nan():
    probabilities = np.array([[0.9, 0.1], [0.8, 0.2]])
    assert np.isnan(merit.efficiency_at_misid(probabilities, [0, 0], 0, 1))
    assert np.isnan(merit.separation_power(probabilities, [0, 0], 0, 1))
    assert np.isnan(merit.accuracy(merit.confusion(probabilities[:0], [])))


def test_confusion_shares_ties_and_skips_unlabelled_rows():
    matrix = merit.confusion([[0.5, 0.5], [0.9, 0.1], [0.2, 0.8], [1, 0]], [0, 0, 1, -1])
    assert matrix.tolist() == [[1.5, 0.5], [0, 1]]
    assert merit.accuracy(matrix) == pytest.approx(2.5 / 3)
    expected = [[1, 2 / 3], [0.75, 1], [6 / 7, 0.8]]
    np.testing.assert_allclose(merit.precision_recall_f1(matrix), expected)


def test_separation_power_adds_the_two_widths_in_quadrature():
    score = np.array([0.87, 0.93, 0.06, 0.14])
    probabilities = np.column_stack([score / 2, (1 - score) / 2, np.full(4, 0.5)])
    assert merit.separation_power(probabilities, [0, 0, 1, 1], 0, 1) == pytest.approx(0.8 / 0.05)


def test_binomial_interval_is_the_usual_one_in_bulk_and_stays_open_at_the_ends():
    low, high = merit.binomial_interval([5000, 10], [10000, 10])
    np.testing.assert_allclose([low[0], high[0]], [0.495, 0.505], atol=1e-6)
    np.testing.assert_allclose([low[1], high[1]], [10 / 11, 1])
