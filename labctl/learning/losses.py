"""Losses on (images, classes) detector readings. None depends on how bright the image is."""

import torch
from torch import Tensor
from torch.nn import functional


def cross_entropy(readings: Tensor, labels: Tensor, temperature: Tensor | float) -> Tensor:
    """Returns the mean cross-entropy, where a class's odds are its reading to the power `temperature`."""
    floor = 0.01 * readings.mean(dim=1, keepdim=True) + 1e-20
    return functional.cross_entropy(temperature * (readings + floor).log(), labels)


def softmax_mse(readings: Tensor, labels: Tensor, temperature: Tensor | float) -> Tensor:
    """Returns the paper's loss: the mean squared distance of softmax(readings) from the one-hot label."""
    relative = readings / (readings.mean(dim=1, keepdim=True) + 1e-20)
    target = functional.one_hot(labels, readings.shape[1])
    return (torch.softmax(temperature * relative, dim=1) - target).square().sum(dim=1).mean()


def dimness(readings: Tensor, labels: Tensor) -> Tensor:
    """Returns minus the log of the share of the light that reaches the right detector."""
    return -(readings.gather(1, labels[:, None]).mean() + 1e-20).log()
