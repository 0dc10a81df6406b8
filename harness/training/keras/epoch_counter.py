"""Keeps the history of a HyperModel's own `fit`, and holds it to the trial's limit on epochs."""

import math
from collections import defaultdict
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from harness.core.interface import Array, Recipe
from harness.training.keras import compiling
from harness.training.keras.callbacks import add_epoch, epoch_callbacks, require_monitored
from harness.training.keras.rehearsal import (
    KERAS_FIT,
    KERAS_TRAIN_ON_BATCH,
    Stop,
    epochs_of,
    overridden,
    settings_of_call,
)
from harness.training.trainer import History
from harness.training.worker import TrialContext


class EpochCounter(keras.callbacks.Callback):
    """Counts the epochs of an entry's `fit` however it trains, keeps their history, and ends it after `most`.

    It is the one callback that `fit` is given, and stands in for Keras' `fit` and `train_on_batch`.
    """

    def __init__(self, context: TrialContext, samples: int, reads_epochs: bool) -> None:
        super().__init__()
        self._context, self._trained, self._samples = context, context.trainer.model, samples
        self._reads_epochs, recipe, validation = reads_epochs, as_written(context), context.validation_data()
        self._callbacks, self._validates = epoch_callbacks(context, validation), validation is not None
        # A recipe that leaves its epochs at the default leaves them to `fit`.
        self.most = context.recipe.epochs if compiling.given(recipe, "epochs") else context.spec.max_epochs or math.inf
        # By where they come from: `model.fit`, a loop that tells its callbacks, and `train_on_batch`.
        self._fitted: History = {}
        self._told: History = {}
        self._losses: dict[int, list[float]] = defaultdict(list)
        self._fitted_epochs = self._told_epochs = self._samples_seen = 0
        self._last_weights: list[Array] | None = None

    @property
    def done(self) -> float:
        return max(self._fitted_epochs, self._told_epochs) or self._samples_seen / self._samples

    @property
    def history(self) -> History:
        losses = {"loss": [float(np.mean(values)) for values in self._losses.values()]} if self._losses else {}
        return losses | self._told | self._fitted

    def counting(self) -> AbstractContextManager[None]:
        """Inside the block, every Keras model trains through this object."""
        return overridden(fit=_method(self.fit), train_on_batch=_method(self.train_on_batch))

    def fit(self, model: Any, *args: Any, **kwargs: Any) -> Any:
        self._stop_at_limit()
        settings = settings_of_call(*args, **kwargs)
        epochs = min(epochs_of(settings, as_written(self._context)), self.most - self.done)
        given = settings.get("callbacks") or []
        own = [other for other in keras.tree.flatten(getattr(given, "callbacks", given)) if other is not self]
        recipes = self._callbacks if model is self._trained else []

        def end_epoch(epoch: int, logs: dict[str, Any]) -> None:
            require_monitored(recipes, logs, self._validates)
            add_epoch(self._fitted, logs)
            self._fitted_epochs += 1

        counter = keras.callbacks.LambdaCallback(
            on_epoch_end=end_epoch, on_train_batch_end=lambda batch, logs: self._report()
        )
        settings |= {"epochs": settings.get("initial_epoch", 0) + math.ceil(epochs), "verbose": 0}
        return KERAS_FIT(model, **settings | {"callbacks": [*recipes, *own, counter]})

    def train_on_batch(self, model: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        # A loop that is told its epochs may make them longer than the data, as by oversampling.
        if self._told_epochs or not self._reads_epochs:
            self._stop_at_limit()
        result = KERAS_TRAIN_ON_BATCH(model, x, *args, **kwargs)
        loss = result.get("loss", 0) if isinstance(result, dict) else np.ravel(result)[0]
        self._losses[self._told_epochs or self._samples_seen // self._samples].append(float(loss))
        self._samples_seen += len(keras.tree.flatten(x)[0])
        self._report()
        return result

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._stop_at_limit()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        """A loop may end here by itself, and have more to do. So it is stopped only once it goes on."""
        if self._last_weights is not None:
            self._trained.set_weights(self._last_weights)
            raise Stop
        add_epoch(self._told, logs or {})
        self._told_epochs += 1
        self._report()
        if self._told_epochs >= self.most:
            self._last_weights = self._trained.get_weights()

    def _stop_at_limit(self) -> None:
        if self.done >= self.most:
            raise Stop

    def _report(self) -> None:
        expected = self.most if math.isfinite(self.most) else max(self._context.planned_epochs, self.done + 1)
        self._context.report(min(self.done / expected, 1.0))


def _method(function: Any) -> Any:
    """As a class's attribute, a bound method would not be given the instance."""
    return lambda model, *args, **kwargs: function(model, *args, **kwargs)


def as_written(context: TrialContext) -> Recipe:
    """The recipe before any limit on its epochs."""
    return replace(context.recipe, epochs=context.planned_epochs)
