"""The plain engine: Keras `fit`."""

import inspect
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import keras
import numpy as np

from harness.errors import unknown
from harness.interface import Array, Recipe
from harness.training.batches import Augment, batches

Predict: TypeAlias = Callable[[Any, Array], Array]
# Called with the share of the recipe's steps that is done.
Report: TypeAlias = Callable[[float], None]


def predict(model: Any, inputs: Array) -> Array:
    return np.asarray(model.predict(inputs.astype(np.float32, copy=False), batch_size=64, verbose=0))


def fit(
    model: Any,
    recipe: Recipe,
    train: tuple[Array, Array],
    validation: tuple[Array, Array] | None,
    seed: int,
    report: Report,
    augment: Augment | None = None,
    own_predict: Predict | None = None,
) -> dict[str, list[float]]:
    """Trains the model in place and returns its history. A compiled model keeps its optimiser and loss."""
    if not model.compiled:
        model.compile(optimizer=_optimizer(recipe), loss="binary_crossentropy")
    steps = math.ceil(len(train[0]) / recipe.batch_size)
    callbacks = [_Watch(steps, recipe.epochs, report)]
    validation_data = None
    if validation is not None:
        if own_predict:
            callbacks.append(_LossOfPredictions(own_predict, *validation))
        else:
            validation_data = validation[0].astype(np.float32, copy=False), validation[1]
        callbacks += _steering(recipe)
    history = model.fit(
        batches(*train, recipe.batch_size, seed, augment),
        steps_per_epoch=steps,
        epochs=recipe.epochs,
        validation_data=validation_data,
        validation_batch_size=recipe.batch_size,
        callbacks=callbacks,
        shuffle=False,
        verbose=0,
    )
    return {name: [float(np.mean(value)) for value in values] for name, values in history.history.items()}


def _optimizer(recipe: Recipe) -> Any:
    kinds: dict[str, Any] = {name.lower(): kind for name, kind in inspect.getmembers(keras.optimizers, inspect.isclass)}
    if recipe.optimizer.lower() not in kinds:
        raise ValueError(unknown("optimizer", recipe.optimizer, kinds))
    return kinds[recipe.optimizer.lower()](learning_rate=float(recipe.learning_rate))


def _steering(recipe: Recipe) -> list[Any]:
    callbacks = []
    if recipe.plateau:
        callbacks.append(keras.callbacks.ReduceLROnPlateau(**vars(recipe.plateau)))
    if recipe.patience is not None or recipe.restore_best:
        patience = recipe.epochs if recipe.patience is None else recipe.patience
        callbacks.append(keras.callbacks.EarlyStopping(patience=patience, restore_best_weights=recipe.restore_best))
    return callbacks


class _Watch(keras.callbacks.Callback):
    """Reports progress, and stops after an epoch whose loss is not finite."""

    def __init__(self, steps: int, epochs: int, report: Report) -> None:
        super().__init__()
        self.steps, self.epochs, self.report, self.epoch = steps, epochs, report, 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.report((self.epoch + (batch + 1) / self.steps) / self.epochs)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.epoch = epoch + 1
        if not math.isfinite(logs["loss"]):
            self.model.stop_training = True


class _LossOfPredictions(keras.callbacks.Callback):
    """Validation loss for an entry that predicts in its own way, such as over several windows."""

    def __init__(self, own_predict: Predict, inputs: Array, labels: Array) -> None:
        super().__init__()
        self.own_predict, self.inputs, self.labels = own_predict, inputs, labels

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        predicted = self.own_predict(self.model, self.inputs)
        logs["val_loss"] = float(keras.losses.BinaryCrossentropy()(self.labels, predicted))
