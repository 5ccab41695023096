import numpy as np
import pytest
import torch

from ringserve.batch import UsageError
from ringserve.training.weighting import Weighting


def fitted(truth, weights):
    """The probabilities at which the loss of one constant answer is least."""
    weighting, logits = Weighting.of(weights), torch.zeros(3, dtype=torch.float64)
    truth, weights = torch.tensor(truth), torch.tensor(weights)
    logits.requires_grad_()
    for _ in range(200):
        loss = weighting.cross_entropy(logits.expand(len(truth), 3), truth, weights)
        logits = logits - 2 * torch.autograd.grad(loss, logits)[0]
    return logits.softmax(0).tolist()


def test_negative_weights_subtract_their_background():
    found = fitted([0, 1, 2, 0, 1], [6.0, 7.0, 2.0, -1.0, -4.0])
    assert found == pytest.approx([0.5, 0.3, 0.2], abs=1e-4)


def test_a_negative_weight_cannot_drive_the_loss_down_without_limit():
    weights = torch.tensor([2.0, -1.0])
    losses = [
        Weighting.of(weights).binary_cross_entropy(
            torch.full((2,), far), torch.tensor([1, 0]), weights
        )
        for far in (30.0, 3000.0)
    ]
    assert losses[0].item() == pytest.approx(losses[1].item())


@pytest.mark.parametrize("shape", [(6, 3), (6,)])
def test_trees_get_the_gradient_of_the_same_loss(shape):
    rng = np.random.default_rng(0)
    margins, truth = rng.normal(0, 3, shape), rng.integers(2, size=6)
    weights = np.array([1.5, -0.5, 2, 1, -0.2, 1])
    weighting, logits = Weighting.of(weights), torch.tensor(margins, requires_grad=True)
    loss = weighting.cross_entropy if len(shape) == 2 else weighting.binary_cross_entropy
    (6 * loss(logits, torch.tensor(truth), torch.tensor(weights))).backward()
    gradient, curvature = weighting.tree_gradients(margins, truth, weights)
    np.testing.assert_allclose(gradient, logits.grad, atol=1e-12)
    assert (curvature > 0).all()


def test_weights_that_sum_to_nothing_are_refused():
    with pytest.raises(UsageError, match="sum to -1"):
        Weighting.of([1, -2])
