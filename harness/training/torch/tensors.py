"""Turns arrays into tensors, and calls a module on them."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from harness.core.inputs import each


def as_tensors(inputs: Any, device: torch.device) -> Any:
    """Contiguous float32 tensors. On a CPU they may share the arrays' memory."""

    def tensor(values: Any) -> torch.Tensor:
        array = np.require(values, np.float32, ["C", "W"])
        # A flipped axis of length 1 counts as contiguous, but keeps a negative stride, which PyTorch refuses.
        return torch.from_numpy(array.ravel().reshape(array.shape)).to(device, non_blocking=True)

    return each(tensor, inputs)


def forward(model: torch.nn.Module, inputs: Any) -> Any:
    """Several inputs go in as arguments of their own if `forward` takes them so, or else as one dict or tuple."""
    if isinstance(inputs, dict) and takes(model.forward, **inputs):
        return model(**inputs)
    return model(*inputs) if isinstance(inputs, tuple) and takes(model.forward, *inputs) else model(inputs)


def logits(model: torch.nn.Module, inputs: Any) -> Any:
    """A model of one class may leave out the last axis."""
    output = forward(model, inputs)
    return output[:, None] if isinstance(output, torch.Tensor) and output.ndim == 1 else output


def takes(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> bool:
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError:
        return False
    return True
