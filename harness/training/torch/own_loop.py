"""Runs the `fit` function of an entry that trains its module by itself."""

import math
from collections.abc import Iterator, Mapping
from itertools import islice
from numbers import Real
from typing import TYPE_CHECKING, Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import Dataset

from harness.core.errors import some
from harness.core.inputs import each, take
from harness.core.interface import Array, Inputs, Recipe
from harness.training.torch.loop import batch_rows
from harness.training.torch.state import set_weights, weights_of
from harness.training.torch.tensors import as_tensors, takes
from harness.training.trainer import History

if TYPE_CHECKING:
    from harness.training.worker import TrialContext

# The fields of a recipe that only the harness' loop reads.
LOOP_SETTINGS = ("optimizer", "learning_rate", "patience", "restore_best", "plateau", "loss", "schedule")
_ARGUMENTS = ("model", "train", "validation", "device", "epochs", "hp", "task")


class Samples(Dataset[tuple[Any, torch.Tensor]]):
    """Pairs (x, y) on the CPU, for a loop that makes its own `DataLoader`."""

    def __init__(self, inputs: Inputs, labels: Array) -> None:
        self._inputs, self._labels = inputs, labels

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, row: int) -> tuple[Any, torch.Tensor]:
        def tensor(array: Array) -> torch.Tensor:
            return torch.tensor(array[row], dtype=torch.float32)

        return each(tensor, self._inputs), tensor(self._labels)


class Loader:
    """Stands in for a `DataLoader`. It gives a part's batches in order, on the device."""

    def __init__(self, inputs: Inputs, labels: Array, batch_size: int, device: torch.device) -> None:
        self.dataset, self.batch_size = Samples(inputs, labels), batch_size
        self._inputs, self._labels, self._device = inputs, labels, device

    def __len__(self) -> int:
        return math.ceil(len(self.dataset) / self.batch_size)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return (tuple(as_tensors(part, self._device) for part in batch) for batch in self._epoch())

    def _epoch(self) -> Iterator[tuple[Any, ...]]:
        for rows in batch_rows(len(self.dataset), self.batch_size):
            yield take(self._inputs, rows), self._labels[rows]


class TrainingLoader(Loader):
    """Each pass is one epoch of the batches that the harness' loop would get."""

    def __init__(self, context: "TrialContext", inputs: Inputs, labels: Array, device: torch.device) -> None:
        super().__init__(inputs, labels, context.recipe.batch_size, device)
        self._batches, self.passes, self._given = context.batches(inputs, labels, self.batch_size), 0, 0

    def _epoch(self) -> Iterator[tuple[Any, ...]]:
        # The last pass may have been left early.
        for _ in islice(self._batches, max(self.passes * len(self) - self._given, 0)):
            self._given += 1
        self.passes += 1
        for batch in islice(self._batches, len(self)):
            self._given += 1
            yield batch


def check(context: "TrialContext") -> None:
    if not takes(context.module.fit, *_ARGUMENTS):
        raise TypeError(f"A training loop is fit({', '.join(_ARGUMENTS)}). If fit is a helper, call it _fit.")
    if ignored := [name for name in LOOP_SETTINGS if getattr(context.recipe, name) != getattr(Recipe, name)]:
        raise TypeError(f"fit trains the model, so the recipe's {some(ignored)} would be ignored. Set it in fit.")


def run(
    context: "TrialContext",
    training: tuple[Inputs, Array],
    validation: tuple[Inputs, Array] | None,
    device: torch.device,
) -> History:
    model, epochs, train = context.trainer.model, context.recipe.epochs, TrainingLoader(context, *training, device)
    held_out = Loader(*validation, train.batch_size, device) if validation else None
    # A pass without a step, as for the data's mean, is no epoch.
    trained_passes, steps = set[int](), 0

    def after_step(*_: Any) -> None:
        nonlocal steps
        steps += 1
        trained_passes.add(train.passes)
        if len(trained_passes - {0}) > epochs:
            raise ValueError(f"fit trains for more than {epochs} epochs. Set them in the recipe, and use its `epochs`.")
        context.report(min(steps / (epochs * len(train)), 1.0))

    model.train()
    with register_optimizer_step_post_hook(after_step):
        result = context.hook("fit")(model, train, held_out, device, epochs)
    if not train.passes and (context.augment or context.is_weighted):
        raise TypeError("fit never iterates over train, so augment and the recipe's weights would be ignored.")
    if isinstance(result, torch.nn.Module):  # Such as a copy from the best epoch.
        set_weights(model, weights_of(result))
    model.to(device)
    return {} if result is None or isinstance(result, torch.nn.Module) else _history(result)


def _history(result: Any) -> History:
    def is_series(values: Any) -> bool:
        return isinstance(values, list | tuple) and all(isinstance(value, Real | torch.Tensor) for value in values)

    if not (isinstance(result, Mapping) and all(map(is_series, result.values()))):
        raise TypeError('fit must return nothing, the trained model, or one number an epoch: {"loss": [0.7, 0.5]}.')
    return {str(name): list(map(float, values)) for name, values in result.items()}
