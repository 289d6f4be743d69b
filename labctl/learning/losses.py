"""Losses on (images, detectors) readings, one value an image. None depends on how bright the image is."""

import torch
from torch import Tensor
from torch.nn import functional

from labctl.optics.heads import Head


def cross_entropy(head: Head, readings: Tensor, labels: Tensor, temperature: Tensor | float) -> Tensor:
    """Returns the cross-entropy of the head's scores, which `temperature` sharpens.

    Where the scores are powers, a class's odds are its score to the power `temperature`.
    """
    scores = head.scores(readings)
    if head.scores_are_powers:
        floor = 0.01 * scores.mean(dim=1, keepdim=True) + 1e-20
        scores = (scores + floor).log()
    return functional.cross_entropy(temperature * scores, labels, reduction="none")


def softmax_mse(head: Head, readings: Tensor, labels: Tensor, temperature: Tensor | float) -> Tensor:
    """Returns the paper's loss: the squared distance of the scores' softmax from the one-hot label."""
    scores = head.scores(readings)
    if head.scores_are_powers:
        scores = scores / (scores.mean(dim=1, keepdim=True) + 1e-20)
    target = functional.one_hot(labels, scores.shape[1])
    return (torch.softmax(temperature * scores, dim=1) - target).square().sum(dim=1)


def dimness(head: Head, readings: Tensor, labels: Tensor) -> Tensor:
    """Returns one number: minus the log of the mean share of the light that speaks for the right class."""
    signal: Tensor = head.signal(readings, labels)
    return -(signal.mean() + 1e-20).log()


def wrong_share(head: Head, readings: Tensor, labels: Tensor) -> Tensor:
    """Returns one number: the mean share of the detected light that does not speak for the right class."""
    signal: Tensor = head.signal(readings, labels)
    return 1 - (signal / (readings.sum(dim=1) + 1e-20)).mean()
