"""The callbacks that both engines run: the recipe's, and the one that keeps the history and the checkpoints."""

import inspect
import math
import random
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras.callbacks import Callback, CSVLogger, EarlyStopping, LearningRateScheduler, ReduceLROnPlateau

from harness.core.errors import some
from harness.core.interface import Array, Inputs, Recipe
from harness.training.job import Checkpoint
from harness.training.keras import compat
from harness.training.keras.weights import optimizers
from harness.training.trainer import History
from harness.training.worker import TrialContext

# The attribute that says where each writes.
_PATHS = {keras.callbacks.ModelCheckpoint: "filepath", CSVLogger: "filename", keras.callbacks.TensorBoard: "log_dir"}


def own_callbacks(recipe: Recipe) -> list[Any]:
    callbacks = [] if recipe.callbacks is None else keras.tree.flatten(recipe.callbacks)
    if others := [callback for callback in callbacks if not isinstance(callback, Callback)]:
        raise TypeError(f"The recipe's callbacks must be Keras callbacks, not {type(others[0]).__name__}.")
    return callbacks


def acts_between_epochs(callback: Any) -> bool:
    """Whether it is one of Keras' own that never looks at a batch, and changes nothing but variables."""
    if type(callback) is keras.callbacks.ModelCheckpoint:
        return bool(callback.save_freq == "epoch")
    return type(callback) in (EarlyStopping, ReduceLROnPlateau, LearningRateScheduler, CSVLogger)


def trial_folder(context: TrialContext) -> Path:
    """For the files that an entry writes at relative paths. Trials run side by side, and must not share them."""
    return (context.job.output_folder or context.job.task.cache) / "trial-files" / context.spec.key


def epoch_callbacks(context: TrialContext, validation: tuple[Inputs, Array] | None) -> list[Any]:
    """Those that lower the learning rate, stop training and restore the best weights, and then the entry's own."""
    recipe, callbacks = context.recipe, [_StopWhenDiverged()]
    if validation and context.validates_by_predictions:
        callbacks.append(_ValidationLoss(context, *validation))
    if validation and recipe.plateau:
        callbacks.append(ReduceLROnPlateau(**vars(recipe.plateau)))
    if validation and (recipe.patience is not None or recipe.restore_best):
        patience = math.inf if recipe.patience is None else recipe.patience
        callbacks.append(EarlyStopping(patience=patience, restore_best_weights=recipe.restore_best))
    for callback in own_callbacks(recipe):
        for kind, attribute in _PATHS.items():
            if isinstance(callback, kind) and not (path := Path(getattr(callback, attribute))).is_absolute():
                (path := trial_folder(context) / path).parent.mkdir(parents=True, exist_ok=True)
                setattr(callback, attribute, str(path))
        callbacks.append(callback)
    return callbacks


def require_monitored(callbacks: list[Any], logs: dict[str, Any], validates: bool) -> None:
    """Keras would only warn. A split without a validation part is no mistake of the entry's."""
    for callback in callbacks:
        watches = isinstance(callback, EarlyStopping | ReduceLROnPlateau) or getattr(callback, "save_best_only", False)
        name = getattr(callback, "monitor", None) if watches else None
        if name and name not in logs and (validates or not name.startswith("val_")):
            raise ValueError(
                f"{type(callback).__name__} monitors {name}, but training logs only {some(list(logs), most=10)}. "
                "Monitor one of those, or compile the model with that metric."
            )


def add_epoch(history: History, logs: dict[str, Any]) -> None:
    """A callback may add anything to the logs. Only numbers are kept."""
    for name, value in logs.items():
        if (array := np.asarray(value)).dtype.kind in "biuf":
            history.setdefault(name, []).append(float(np.mean(array)))


class _StopWhenDiverged(Callback):
    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not math.isfinite(logs.get("loss", 0)):
            self.model.stop_training = True


class _ValidationLoss(Callback):
    """For an entry that predicts in its own way, such as over several windows, or that has further outputs."""

    def __init__(self, context: TrialContext, inputs: Inputs, labels: Array) -> None:
        super().__init__()
        self.context, self.inputs, self.labels = context, inputs, labels
        self.draws_random_numbers = False

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        before = _global_generators()
        predictions = self.context.probabilities(self.inputs)
        self.draws_random_numbers |= self.context.own_predict is not None and before != _global_generators()
        logs["val_loss"] = float(keras.losses.BinaryCrossentropy()(self.labels, predictions))


def _global_generators() -> tuple[Any, ...]:
    _, key, place, *_ = np.random.get_state()  # noqa: NPY002
    return random.getstate(), np.asarray(key).tolist(), place


def _can_resume(callback: Any) -> bool:
    """Whether a checkpoint holds all its state. One that writes files would leave them incomplete."""
    if isinstance(callback, _ValidationLoss):
        return not callback.draws_random_numbers
    if type(callback) is LearningRateScheduler:
        return inspect.isfunction(callback.schedule)
    return type(callback) in (_StopWhenDiverged, EarlyStopping, ReduceLROnPlateau, keras.callbacks.TerminateOnNaN)


class HistoryCallback(Callback):
    """Keeps a trial's history, reports checkpoints, and resumes from the job's checkpoint.

    It has to come after `callbacks`, which reset themselves as training begins and add to an epoch's logs.
    """

    def __init__(self, context: TrialContext, callbacks: list[Any]) -> None:
        super().__init__()
        self.context, self.job, self.callbacks = context, context.job, callbacks
        self.history: History = {}

    def on_train_begin(self, logs: Any = None) -> None:
        if self.job.resume:
            self._restore(self.job.resume)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        require_monitored(self.callbacks, logs, validates=self.job.validation is not None)
        add_epoch(self.history, logs)
        if not self.model.stop_training and self.context.wants_checkpoint(epoch + 1) and self._holds_all_state():
            self.context.report(self._checkpoint())

    def _holds_all_state(self) -> bool:
        has_own_fit = getattr(self.model.fit, "__func__", None) is not keras.Model.fit
        has_more_optimizers = any(other.built and other is not self.model.optimizer for other in optimizers(self.model))
        return not (has_own_fit or has_more_optimizers) and all(map(_can_resume, self.callbacks))

    def _variables(self) -> list[Any]:
        """They include the learning rate and the state of the random generators."""
        return [*self.model.trainable_variables, *self.model.non_trainable_variables, *self.model.optimizer.variables]

    def _keepers_of_weights(self) -> Iterator[tuple[str, Any]]:
        """Each with the start of its arrays' names."""
        keepers = [callback for callback in self.callbacks if hasattr(callback, "best_weights")]
        return ((f"best{place or ''}-", callback) for place, callback in enumerate(keepers))

    def _checkpoint(self) -> Checkpoint:
        arrays = {f"now-{index}": variable.numpy() for index, variable in enumerate(self._variables())}
        for prefix, callback in self._keepers_of_weights():
            arrays |= {f"{prefix}{index}": weights for index, weights in enumerate(callback.best_weights or [])}
        notes = {"history": deepcopy(self.history), "counters": list(map(compat.callback_counters, self.callbacks))}
        return Checkpoint(self.job.spec.key, arrays, notes, self.context.seconds())

    def _restore(self, checkpoint: Checkpoint) -> None:
        def arrays(prefix: str) -> list[Any]:
            return [array for name, array in checkpoint.arrays.items() if name.startswith(prefix)]

        for variable, value in zip(self._variables(), arrays("now-"), strict=True):
            variable.assign(value)
        for callback, counters in zip(self.callbacks, checkpoint.notes["counters"], strict=True):
            vars(callback).update(counters)
        for prefix, callback in self._keepers_of_weights():
            callback.best_weights = arrays(prefix) or None
        self.history = deepcopy(checkpoint.notes["history"])
