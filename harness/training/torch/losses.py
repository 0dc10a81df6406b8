"""The loss of a batch."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from harness.core.interface import Array

# Keras clips probabilities by as much.
_EPSILON = 1e-7


class Loss:
    """The recipe's loss, or else binary cross-entropy of logits."""

    def __init__(self, given: Any, device: torch.device) -> None:
        loss = nn.BCEWithLogitsLoss() if given is None else given() if isinstance(given, type) else given
        self._plain: Callable[..., torch.Tensor] = loss.to(device) if isinstance(loss, nn.Module) else loss
        self._by_sample: Any = self._plain
        if getattr(loss, "reduction", None) == "mean":
            self._by_sample = copy.copy(loss)
            self._by_sample.reduction = "none"

    def __call__(self, outputs: Any, labels: torch.Tensor, weights: torch.Tensor | None = None) -> torch.Tensor:
        """As in Keras, weighted losses are divided by the number of samples, and not by the sum of the weights."""
        if weights is None:
            loss = self._plain(outputs, labels)
            return loss.mean() if loss.ndim else loss
        losses = self._by_sample(outputs, labels)
        if losses.shape[:1] != weights.shape:
            raise TypeError('With class or sample weights, loss must give a value for each sample: reduction="none".')
        return (losses.reshape(len(weights), -1).mean(dim=1) * weights).mean()


def cross_entropy(labels: Array, probabilities: Array) -> float:
    clipped = np.clip(probabilities.astype(np.float64), _EPSILON, 1 - _EPSILON)
    return float(-np.mean(labels * np.log(clipped) + (1 - labels) * np.log1p(-clipped)))
