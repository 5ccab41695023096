"""Give a served network its batch norms back, so that it can be trained further."""

import torch

from ringserve.batch import Floats
from ringserve.detectors.rich1.yolo.export.weights import Weights
from ringserve.networks.yolo import Yolo


def unfolded(weights: Weights, images: Floats) -> Yolo:
    """A network that answers as ``weights`` do, also in training, on images like these."""
    network = Yolo(weights.size, weights.classes).eval()
    state = network.state_dict()
    *layers, (last_weight, last_bias) = weights.arrays
    state["linear.weight"].copy_(torch.tensor(last_weight[..., 0, 0]))
    state["linear.bias"].copy_(torch.tensor(last_bias))
    for index, (weight, bias) in enumerate(layers):
        state[f"convolutions.{index}.weight"].copy_(torch.tensor(weight))
        state[f"norms.{index}.bias"].copy_(torch.tensor(bias))
    hooks = [norm.register_forward_pre_hook(_undo_normalising) for norm in network.norms]
    with torch.no_grad():
        network(torch.from_numpy(images))
    for hook in hooks:
        hook.remove()
    return network


def _undo_normalising(norm: torch.nn.BatchNorm2d, inputs: tuple[torch.Tensor]) -> None:
    variance, mean = torch.var_mean(inputs[0], dim=(0, 2, 3))
    norm.running_mean, norm.running_var = mean, variance
    norm.weight.copy_((variance + norm.eps).sqrt())
    norm.bias.add_(mean)
