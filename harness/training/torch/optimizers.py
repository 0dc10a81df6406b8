"""Makes the optimiser and the learning-rate scheduler that a recipe asks for."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import optim
from torch.optim import lr_scheduler

from harness.core.errors import unknown
from harness.core.interface import Recipe
from harness.training.torch.tensors import takes

# With Keras' defaults, so that a recipe means the same in both libraries.
BY_NAME: dict[str, Callable[..., optim.Optimizer]] = {
    "adadelta": partial(optim.Adadelta, rho=0.95, eps=1e-7),
    "adafactor": optim.Adafactor,
    "adagrad": partial(optim.Adagrad, initial_accumulator_value=0.1, eps=1e-7),
    "adam": partial(optim.Adam, eps=1e-7),
    "adamax": partial(optim.Adamax, eps=1e-7),
    "adamw": partial(optim.AdamW, weight_decay=0.004, eps=1e-7),
    "nadam": partial(optim.NAdam, eps=1e-7),
    "rmsprop": partial(optim.RMSprop, alpha=0.9, eps=1e-7),
    "sgd": optim.SGD,
}
_BY_BATCH = "lambda optimizer, total_steps: OneCycleLR(optimizer, 0.01, total_steps)"


def optimizer_maker(recipe: Recipe) -> Callable[[torch.nn.Module], optim.Optimizer]:
    """It refuses a wrong recipe at once. The optimiser itself has to wait until lazy modules have their shapes."""
    make = recipe.optimizer
    if isinstance(make, str):
        if make.lower() not in BY_NAME:
            raise ValueError(f"For PyTorch, {unknown('optimizer', make, BY_NAME)} Or give the optimiser's class.")
        make = BY_NAME[make.lower()]
    if not callable(make):
        raise TypeError(
            "For PyTorch, optimizer is a name, a class or a function: lambda parameters: SGD(parameters, 0.1)."
        )
    parameters = inspect.signature(make).parameters
    # A class's default rate is PyTorch's choice. That of a function, or one in a partial, is the entry's.
    has_default = inspect.isfunction(make) and takes(make, None)
    sets_rate = "lr" not in parameters or "lr" in getattr(make, "keywords", ()) or has_default
    if sets_rate and recipe.learning_rate != Recipe.learning_rate:
        raise TypeError("The optimizer sets its own rate, so learning_rate would be ignored. Set it in one place.")
    rate = {} if sets_rate else {"lr": float(recipe.learning_rate)}

    def made(model: torch.nn.Module) -> optim.Optimizer:
        optimizer = make(model if next(iter(parameters), None) == "model" else list(model.parameters()), **rate)
        if not isinstance(optimizer, optim.Optimizer):
            raise TypeError(f"optimizer must return a torch.optim.Optimizer, not {type(optimizer).__name__}.")
        return optimizer

    return made


class Schedule:
    """Steps a scheduler after each batch if its function asks for a number of steps, or else after each epoch."""

    def __init__(self, make: Callable[..., Any], optimizer: optim.Optimizer, epochs: int, steps: int) -> None:
        """`steps` are those of one epoch."""
        lengths = {"epochs": epochs, "steps_per_epoch": steps, "total_steps": epochs * steps}
        parameters = inspect.signature(make).parameters.values()
        asked = {p.name: lengths[p.name] for p in parameters if p.name in lengths and p.default in (p.empty, None)}
        if not takes(make, optimizer, **asked):
            raise TypeError(
                "schedule takes the optimiser, and may take epochs. To step after each batch, it takes total_steps "
                f"or steps_per_epoch: {_BY_BATCH}."
            )
        self._scheduler, self._by_batch = make(optimizer, **asked), bool(asked.keys() - {"epochs"})
        self._check(epochs, steps)

    def after_batch(self) -> None:
        if self._by_batch:
            self._scheduler.step()

    def after_epoch(self, validation_loss: float | None) -> None:
        if isinstance(self._scheduler, lr_scheduler.ReduceLROnPlateau):
            if validation_loss is not None:
                self._scheduler.step(validation_loss)
        elif not self._by_batch:
            self._scheduler.step()

    def _check(self, epochs: int, steps: int) -> None:
        scheduler = self._scheduler
        if not isinstance(scheduler, lr_scheduler.LRScheduler):
            raise TypeError(f"schedule must return a PyTorch LRScheduler, not {type(scheduler).__name__}.")
        name = type(scheduler).__name__
        if isinstance(scheduler, lr_scheduler.ReduceLROnPlateau) and (self._by_batch or scheduler.mode != "min"):
            raise TypeError(f'{name} gets the validation loss after each epoch. Use mode="min", and take no steps.')
        if isinstance(scheduler, lr_scheduler.OneCycleLR | lr_scheduler.CyclicLR) and not self._by_batch:
            raise TypeError(f"{name} steps after each batch, so schedule must take total_steps: {_BY_BATCH}.")
        if isinstance(scheduler, lr_scheduler.OneCycleLR) and scheduler.total_steps != epochs * steps:
            raise ValueError(
                f"{name} spans {scheduler.total_steps} steps, but training has {epochs * steps}. Use {_BY_BATCH}."
            )
