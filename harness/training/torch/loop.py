"""The training loop. It stops, lowers the learning rate and restores weights by the rules of Keras' callbacks."""

import copy
import math
import warnings
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from harness.core.inputs import length, take
from harness.core.interface import Array, Inputs
from harness.training import seeding
from harness.training.job import Checkpoint
from harness.training.torch.losses import Loss, cross_entropy
from harness.training.torch.optimizers import Schedule, optimizer_maker
from harness.training.torch.state import joined, set_weights, split, weights_of
from harness.training.torch.tensors import as_tensors, logits
from harness.training.trainer import History

if TYPE_CHECKING:
    from harness.training.worker import TrialContext

# The `min_delta` of Keras' ReduceLROnPlateau. Its EarlyStopping has none.
_PLATEAU_DELTA = 1e-4


@dataclass
class _Stall:
    """Counts the epochs since the validation loss last fell."""

    min_delta: float = 0
    best: float | None = None
    epochs: int = 0

    def improves(self, loss: float) -> bool:
        if self.best is None or loss + self.min_delta < self.best:
            self.best, self.epochs = loss, 0
            return True
        self.epochs += 1
        return False


class Loop:
    def __init__(self, context: "TrialContext", steps: int, device: torch.device) -> None:
        """`steps` are those of one epoch."""
        self._context, self._steps, self._device = context, steps, device
        self._model, self._recipe = context.trainer.model, context.recipe
        self._optimizer, self._loss = optimizer_maker(self._recipe)(self._model), Loss(self._recipe.loss, device)
        self._schedule = None
        if self._recipe.schedule:
            self._schedule = Schedule(self._recipe.schedule, self._optimizer, context.planned_epochs, steps)
        self._stopping, self._plateau = _Stall(), _Stall(_PLATEAU_DELTA)
        self._best_weights: dict[str, Any] | None = None
        self._history: History = {}

    def run(self, training: tuple[Inputs, Array], validation: tuple[Inputs, Array] | None) -> History:
        context, recipe = self._context, self._recipe
        batches = context.batches(*training, recipe.batch_size)
        if context.job.resume:
            # The batches are made again, since `augment` may have a state.
            next(islice(batches, context.job.epochs_done * self._steps - 1, None))
            self._restore(context.job.resume)
        for epoch in range(context.job.epochs_done, recipe.epochs):
            logs = {"loss": self._train_epoch(epoch, batches)}
            if validation:
                logs["val_loss"] = self._validation_loss(*validation)
            if recipe.schedule or (recipe.plateau and validation):
                logs["learning_rate"] = float(self._optimizer.param_groups[0]["lr"])
            for name, value in logs.items():
                self._history.setdefault(name, []).append(value)
            is_best = self._end_epoch(logs.get("val_loss"))
            if is_best and recipe.restore_best:
                self._best_weights = copy.deepcopy(weights_of(self._model))
            has_stalled = recipe.patience is not None and self._stopping.epochs >= max(recipe.patience, 1)
            if has_stalled or not math.isfinite(logs["loss"]):
                break
            if context.wants_checkpoint(epoch + 1):
                context.report(self._checkpoint())
        if self._best_weights:
            set_weights(self._model, self._best_weights)
        return self._history

    def _train_epoch(self, epoch: int, batches: Any) -> float:
        self._model.train()
        # The sum stays on the device, so that no step waits for a GPU.
        total, samples = torch.zeros((), dtype=torch.float64, device=self._device), 0
        for step, batch in enumerate(islice(batches, self._steps), epoch * self._steps + 1):
            inputs, labels, *weights = (as_tensors(part, self._device) for part in batch)
            self._optimizer.zero_grad()
            loss = self._loss(logits(self._model, inputs), labels, *weights)
            torch.autograd.backward(loss)
            self._optimizer.step()
            if self._schedule:
                self._schedule.after_batch()
            total.add_(loss.detach(), alpha=len(labels))
            samples += len(labels)
            self._context.report(step / (self._steps * self._recipe.epochs))
        return total.item() / samples

    @torch.no_grad()
    def _validation_loss(self, inputs: Inputs, labels: Array) -> float:
        if self._context.validates_by_predictions:
            return cross_entropy(labels, self._context.probabilities(inputs))
        self._model.eval()
        total = torch.zeros((), dtype=torch.float64, device=self._device)
        for rows in batch_rows(length(inputs), self._recipe.batch_size):
            outputs = logits(self._model, as_tensors(take(inputs, rows), self._device))
            total.add_(self._loss(outputs, as_tensors(labels[rows], self._device)), alpha=len(rows))
        return total.item() / len(labels)

    def _end_epoch(self, validation_loss: float | None) -> bool:
        """Sets the next epoch's learning rate. Returns whether this epoch is the best so far."""
        if self._schedule:
            self._schedule.after_epoch(validation_loss)
        if validation_loss is None:
            return False
        plateau = self._recipe.plateau
        if plateau and not self._plateau.improves(validation_loss) and self._plateau.epochs >= plateau.patience:
            self._plateau.epochs = 0
            for group in self._optimizer.param_groups:
                if group["lr"] > plateau.min_lr:
                    group["lr"] = max(group["lr"] * plateau.factor, plateau.min_lr)
        return self._stopping.improves(validation_loss)

    def _checkpoint(self) -> Checkpoint:
        state = {"model": weights_of(self._model), "best": self._best_weights, "random": seeding.random_state()}
        layout, tensors = split(state | {"optimizer": self._optimizer.state_dict()})
        # NumPy has no bfloat16, and float32 holds it exactly.
        halves = [name for name, tensor in tensors.items() if tensor.dtype == torch.bfloat16]
        arrays = {name: (tensor.float() if name in halves else tensor).numpy() for name, tensor in tensors.items()}
        notes = {"history": copy.deepcopy(self._history), "layout": layout, "bfloat16": halves}
        return Checkpoint(self._context.spec.key, arrays, notes, self._context.seconds())

    def _restore(self, checkpoint: Checkpoint) -> None:
        self._history = copy.deepcopy(checkpoint.notes["history"])
        # The counters and the scheduler follow from the history. A scheduler's own state may hold functions.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            for validation_loss in self._history.get("val_loss") or [None] * checkpoint.epochs:
                if self._schedule:
                    for _ in range(self._steps):
                        self._schedule.after_batch()
                self._end_epoch(validation_loss)
        tensors = {name: torch.tensor(array) for name, array in checkpoint.arrays.items()}
        tensors |= {name: tensors[name].bfloat16() for name in checkpoint.notes["bfloat16"]}
        state = joined(checkpoint.notes["layout"], tensors)
        set_weights(self._model, state["model"])
        self._optimizer.load_state_dict(state["optimizer"])
        self._best_weights = state["best"]
        seeding.set_random_state(state["random"])


def batch_rows(samples: int, size: int) -> list[Array]:
    """Row numbers rather than slices, so that a module that works in place gets a copy."""
    return np.split(np.arange(samples), range(size, samples, size))
