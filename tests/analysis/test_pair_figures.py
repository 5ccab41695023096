import numpy as np
import pytest

from ringserve.analysis import merit
from ringserve.analysis.evaluation.criteria import Criteria
from ringserve.analysis.evaluation.identification import judge_identifiers
from ringserve.analysis.evaluation.rates import Rate
from ringserve.analysis.evaluation.sample import Sample


@pytest.fixture(scope="module")
def result():
    """The exact likelihood for Gaussians two sigma apart, where the mix changes with momentum."""
    rng = np.random.default_rng(0)
    momenta = rng.uniform(1, 3, 100_000)
    truth = (rng.random(len(momenta)) < np.where(momenta < 2, 0.05, 0.6)).astype(np.int64)
    kaon = 1 / (1 + np.exp(-2 * rng.normal(2 * truth - 1)))
    outputs = {"probabilities": np.column_stack([1 - kaon, kaon]), "status": 0 * truth}
    sample = Sample(truth, np.ones(len(truth)), np.arange(len(truth)), momenta)
    return judge_identifiers(sample, [outputs], ["pi", "K"], Criteria(bins=(1, 2, 3)))[0]


@pytest.fixture
def pair(result):
    return result.pairs["K/pi"]


def test_rates_are_the_gaussian_tails(pair):
    assert pair.efficiency.value == pytest.approx(0.372, abs=0.015)
    assert pair.roc.area == pytest.approx(0.921, abs=0.003)
    np.testing.assert_allclose(pair.scan.efficiency_at_cut.value, 0.841, atol=0.015)
    np.testing.assert_allclose(pair.scan.misid_at_cut.value, 0.159, atol=0.006)
    np.testing.assert_allclose(pair.scan.misid_at_efficiency.value, 0.628, atol=0.05)


def test_a_true_likelihood_is_calibrated_whatever_the_species_mix(pair):
    np.testing.assert_allclose(
        pair.calibration.observed.value, pair.calibration.predicted, atol=0.03
    )


def test_the_thinned_curve_is_short_and_spans_the_whole(pair):
    assert len(pair.roc.cut) < 400
    assert (pair.roc.background[0], pair.roc.background[-1], pair.roc.signal[-1]) == (0, 1, 1)


def test_its_tails_are_calibrated_too(pair):
    tails = pair.tail_calibration
    filled = tails.observed.total > 100
    assert tails.predicted[filled].min() < 0.005
    assert (abs(tails.observed.value - tails.predicted) < 4 * tails.observed.error)[filled].all()


def test_each_species_is_called_rightly_or_wrongly_as_the_tails_say(result):
    expected = np.array([[0.841, 0.159], [0.159, 0.841]])[:, :, None].repeat(2, axis=2)
    np.testing.assert_allclose(result.migration.called.value, expected, atol=0.015)


def test_an_error_is_the_spread_of_toys_whose_weights_subtract_a_background():
    """The background fails the cut, so effective counts alone would give a third of the error."""
    rng, rates = np.random.default_rng(0), []
    for _ in range(400):
        signal, background = rng.poisson(1000), rng.poisson(1000)
        passed = np.append(rng.random(signal) < 0.95, np.zeros(background))
        weights = np.append(np.ones(signal), rng.choice([-1, 1], background))
        rates.append(Rate.among(passed, weights, np.arange(len(passed))))
    found = Rate.stack(rates)
    assert found.value.mean() == pytest.approx(0.95, abs=0.005)
    assert found.error.mean() == pytest.approx(found.value.std(), rel=0.1)


def test_equal_weights_of_any_size_give_the_unweighted_interval():
    rate = Rate.among(np.arange(40) < 30, np.full(40, 0.01), np.arange(40))
    assert (rate.low, rate.high, rate.total) == pytest.approx(
        (*merit.binomial_interval(30, 40), 40)
    )


def test_the_error_on_separation_power_is_the_spread_of_toys():
    rng = np.random.default_rng(0)
    toys = [
        merit.separation_of(rng.normal(2, 2, 500), rng.normal(-2, 2, 900), rng.uniform(0, 2, 500))
        for _ in range(400)
    ]
    power, error = np.array(toys).T
    assert error.mean() == pytest.approx(power.std(), rel=0.1)


def test_a_weight_of_two_is_the_same_row_twice():
    rng = np.random.default_rng(0)
    signal, background, repeats = rng.normal(1, 1, 50), rng.normal(0, 1, 50), rng.integers(1, 4, 50)
    weighted = merit.roc(signal, background, repeats, repeats)
    np.testing.assert_allclose(
        weighted, merit.roc(signal.repeat(repeats), background.repeat(repeats))
    )


def test_rows_that_fare_alike_in_an_event_count_as_one():
    passed = np.repeat(np.arange(400) < 200, 25)
    rate = Rate.among(passed, np.ones(len(passed)), np.repeat(np.arange(400), 25))
    assert rate.error == pytest.approx(0.5 / np.sqrt(400), rel=1e-3)
