import numpy as np
import pytest

from ringserve.batch import UsageError
from ringserve.training.held_out import HeldOut


def sample(rows=4000, skill=2.0, seed=0):
    """Truth with nine pions to a kaon, and the best probabilities that a Gaussian score gives."""
    rng = np.random.default_rng(seed)
    truth = (rng.random(rows) < 0.1).astype(int)
    logit = skill * rng.normal(skill * (truth - 0.5)) + np.log(1 / 9)
    kaon = 1 / (1 + np.exp(-logit))
    return truth, np.stack([1 - kaon, kaon], axis=1)


def test_the_figure_is_printed_beside_its_baseline(capsys):
    truth = np.array([0] * 40 + [1] * 20 + [-1])
    perfect, constant = np.eye(2)[truth], np.tile([0.9, 0.1], (61, 1))
    record = HeldOut(truth).judge(perfect, {"the likelihood": constant})
    assert capsys.readouterr().out == (
        "Balanced accuracy on 60 held-out tracks: 100.0%; the likelihood: 50.0%\n"
    )
    assert (record["value"], record["baselines"]) == (1.0, {"the likelihood": 0.5})


@pytest.mark.parametrize("seed", range(5))
def test_a_model_of_other_labels_is_refused_though_it_knows_the_mix(seed):
    truth, probabilities = sample(seed=seed)
    HeldOut(truth).judge(probabilities, {})
    with pytest.raises(UsageError, match="cannot be told from chance"):
        HeldOut(np.roll(truth, 1)).judge(probabilities, {})


def test_a_model_that_is_no_better_than_before_training_is_refused():
    truth, good = sample()
    blunt = good**0.5 / (good**0.5).sum(axis=1, keepdims=True)
    HeldOut(truth).judge(good, {}, untrained=blunt)
    for trained in (good, blunt):
        with pytest.raises(UsageError, match="learnt nothing"):
            HeldOut(truth).judge(trained, {}, untrained=good)


def test_too_few_effective_rows_cannot_show_skill():
    truth, probabilities = sample()
    weights = np.where(np.arange(len(truth)) < 20, 1.0, 1e-6)
    with pytest.raises(UsageError, match="chance"):
        HeldOut(truth, weights).judge(probabilities, {})
