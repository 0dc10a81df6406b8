"""Finds what PyTorch would report obscurely, or not at all."""

from numbers import Real
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from harness.core.inputs import each
from harness.core.interface import Recipe
from harness.training.torch.optimizers import optimizer_maker
from harness.training.torch.tensors import logits

if TYPE_CHECKING:
    from harness.training.worker import TrialContext

_ENDING = "End it with nn.Linear(..., len(task.classes))."
# By the names of autograd's nodes, which are the same for modules and for functions.
_ACTIVATIONS = {"Sigmoid": "sigmoid", "Softmax": "softmax", "LogSoftmax": "log-softmax", "Relu": "ReLU"}
_RESHAPES = ("View", "UnsafeView", "Squeeze", "Unsqueeze", "Clone", "ToCopy", "Select")


def check_recipe(recipe: Recipe) -> None:
    if recipe.callbacks:
        raise TypeError("callbacks are Keras', and would be ignored. For PyTorch, write a fit function.")
    if not isinstance(recipe.learning_rate, Real):
        raise TypeError("For PyTorch, learning_rate is a number. Give a scheduler as Recipe(schedule=...).")
    if recipe.schedule is not None and not callable(recipe.schedule):
        raise TypeError("schedule must be a function, such as lambda optimizer: StepLR(optimizer, 10).")
    if recipe.schedule and recipe.plateau:
        raise TypeError("schedule and plateau would both set the learning rate. Keep one of them.")
    if recipe.plateau and recipe.plateau.factor >= 1:
        raise ValueError("A plateau's factor must be below 1.")
    if recipe.patience is not None and recipe.patience < 0:
        raise ValueError("patience cannot be negative.")
    if recipe.loss is not None and not callable(recipe.loss):
        raise TypeError("For PyTorch, loss is a function of the logits and the labels, such as nn.BCEWithLogitsLoss().")
    if isinstance(recipe.loss, nn.Module) and any(weight.requires_grad for weight in recipe.loss.parameters()):
        raise TypeError("The loss has parameters, which would never be trained. Write a fit function.")
    optimizer_maker(recipe)


def in_batch(context: "TrialContext", inputs: Any, labels: torch.Tensor, has_own_loop: bool) -> str | None:
    """Shows the module one batch in evaluation mode, which changes nothing but gives lazy modules their shapes."""
    model, loss = context.trainer.model.eval(), context.recipe.loss
    if context.own_predict and has_own_loop:
        return None
    try:
        output = logits(model, inputs)
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, ValueError) as error:
        return _wrong_input(model, inputs, error)
    if context.own_predict and loss is not None:
        return None
    if not isinstance(output, torch.Tensor):
        return f"The model returns a {type(output).__name__}. It must return one tensor, with one logit a class."
    if output.shape != labels.shape:
        shapes = f"shape {tuple(output.shape)}, but the labels have {tuple(labels.shape)}"
        return f"For {len(labels)} samples the model gives {shapes}. {_ENDING}"
    activation = _last_activation(output)
    if isinstance(loss, nn.BCELoss) or loss in (nn.BCELoss, nn.functional.binary_cross_entropy):
        return "BCELoss takes probabilities, but the model must give logits. Use nn.BCEWithLogitsLoss()."
    return activation and f"The model ends with a {activation}, but must give logits. Remove the {activation}."


def _wrong_input(model: nn.Module, inputs: Any, error: Exception) -> str:
    shapes = each(lambda tensor: tuple(tensor.shape), inputs)
    try:
        logits(model, each(channels_first, inputs))
    except (RuntimeError, ValueError):
        return f"The model cannot take a batch of shape {shapes}: {error}"
    return (
        f"The model wants its channels first, but a batch has shape {shapes}, with the channels last. "
        "Begin forward with x = x.movedim(-1, 1)."
    )


def channels_first(batch: torch.Tensor) -> torch.Tensor:
    return batch.movedim(-1, 1) if batch.ndim > 2 else batch


def _last_activation(output: torch.Tensor) -> str | None:
    node = output.grad_fn
    while node and (name := node.name().partition("Backward")[0]) in _RESHAPES:
        node = node.next_functions[0][0]
    return _ACTIVATIONS.get(name) if node else None
