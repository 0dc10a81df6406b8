"""The plain engine, which is Keras' own `fit`, and the callbacks that both engines run."""

import inspect
import math
import os
from functools import cache, partial
from itertools import count, islice
from pathlib import Path
from typing import Any

import keras
import numpy as np

from harness.core.errors import unknown
from harness.core.interface import Array, Recipe
from harness.training.engines import ONEDNN, backend_gpus
from harness.training.job import Checkpoint
from harness.training.keras import compat
from harness.training.trainer import Cost, Description, History, Trainer, settings_of
from harness.training.worker import TrialContext

# The fast engine predicts in batches of the recipe's size instead.
_PREDICTION_BATCH = 64
# No usual layer width, so a batch axis in the wrong place shows.
_CHECKED_BATCH = 7


class KerasTrainer(Trainer):
    models = "a Keras model"

    def __init__(self, model: Any, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        self.compiled_by_entry: bool = model.compiled
        if not model.compiled:
            model.compile(optimizer=_optimizer(recipe), loss="binary_crossentropy")

    @staticmethod
    def takes(model: Any, engine: str) -> bool:
        return isinstance(model, keras.Model)

    @staticmethod
    def reset(seed: int) -> None:
        keras.backend.clear_session(free_memory=False)
        keras.config.set_dtype_policy("float32")
        compat.use_logits_in_crossentropy()
        compat.set_random_seed(seed)

    @staticmethod
    def check(model: Any, recipe: Recipe, augments: bool) -> None:
        if model.compiled and (recipe.optimizer, recipe.learning_rate) != (Recipe.optimizer, Recipe.learning_rate):
            raise TypeError(
                "build compiles the model, so the recipe's optimiser would be ignored. Set it in one place."
            )

    @staticmethod
    def cost(model: Any, input_shape: tuple[int, ...] = ()) -> Cost:
        multiplications, widest = 0, 0
        for layer in compat.all_layers(model):
            widest = max(widest, *getattr(layer, "kernel_size", ()), 0)
            # Only a layer that was called on symbolic inputs knows its output's shape.
            if hasattr(layer, "kernel") and hasattr(layer, "output"):
                positions = math.prod(size or 1 for size in layer.output.shape[1:-1])
                multiplications += positions * math.prod(layer.kernel.shape)
        # A multiplication and an addition, once forward and twice backward.
        return Cost(6 * multiplications, widest)

    def fit(self, context: TrialContext) -> History:
        training, validation, size = context.training_data(), context.validation_data(), self.recipe.batch_size
        use_single_steps(self.model)
        steps = math.ceil(len(training[0]) / size)
        validation_data = None
        if validation and not context.own_predict:
            validation_data = validation[0].astype(np.float32, copy=False), validation[1]
        batches, resumed = context.batches(*training, size), {}
        if done := context.job.epochs_done:
            # The batches are made again, since `augment` may have a state. One of them builds the variables.
            compat.build_variables(self.model, next(islice(batches, done * steps - 1, None)))
            resumed = {"initial_epoch": done}
        callbacks = epoch_callbacks(context, validation)
        history = HistoryCallback(context, callbacks)
        step_numbers, all_steps = count(done * steps + 1), steps * self.recipe.epochs
        progress = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: context.report(next(step_numbers) / all_steps)
        )
        self.model.fit(
            batches,
            steps_per_epoch=steps,
            epochs=self.recipe.epochs,
            validation_data=validation_data,
            validation_batch_size=size,
            callbacks=[progress, *callbacks, history],
            shuffle=False,
            verbose=0,
            **resumed,
        )
        return history.history

    def predict(self, inputs: Array) -> Array:
        return predict(self.model, inputs)

    def rows_to_test(self) -> int:
        return math.lcm(_PREDICTION_BATCH, self.recipe.batch_size)

    def save(self, folder: Path) -> None:
        self.model.save_weights(folder / "model.weights.h5")

    def load(self, folder: Path) -> None:
        self.model.optimizer.build(self.model.trainable_variables)  # The file holds its variables too.
        self.model.load_weights(folder / "model.weights.h5")

    def describe(self) -> Description:
        backend, recipe = keras.backend.backend(), settings_of(self.recipe)
        if self.compiled_by_entry:
            recipe |= {"optimizer": "compiled by the entry", "learning_rate": None}
        gpu = next((name for name, _ in backend_gpus(backend)), None)
        settings = {"matmul": _matmul_precision()} if gpu else {}
        if backend == "tensorflow" and os.environ.get(ONEDNN):
            settings[ONEDNN] = os.environ[ONEDNN]
        precision = self.model.dtype_policy.name
        return Description(backend, precision, recipe, self.model.count_params(), gpu=gpu, settings=settings)

    def find_mistake(self, context: TrialContext) -> str | None:
        """Shows the untrained network one batch, to explain the mistakes that Keras reports obscurely or not at all."""
        inputs, labels = next(context.batches(*context.training_data(), _CHECKED_BATCH))
        # An entry with its own loss and its own `predict` may give any output.
        any_output = self.compiled_by_entry and context.own_predict
        return _wrong_input(context, inputs) or (None if any_output else _wrong_output(self.model, inputs, labels))


@cache
def _matmul_precision() -> str:
    """Recent GPUs round the operands of float32 products to TF32. Several settings forbid that, so it is tried."""
    matrix = np.full((256, 256), 1 + 2**-16, np.float32)
    product = keras.ops.matmul(matrix, np.eye(256, dtype=np.float32))
    return "float32" if np.array_equal(product, matrix) else "tf32"


def _wrong_input(context: TrialContext, inputs: Array) -> str | None:
    given, taken = inputs.shape[1:], tuple(getattr(context.trainer.model, "input_shape", inputs.shape)[1:])
    if len(given) == len(taken) and all(wanted in (None, size) for wanted, size in zip(taken, given, strict=True)):
        return None
    advice = "Start it with Input(task.input_shape)"
    if context.has_own_inputs or context.augment:
        advice = "Make it match what prepare, preprocess and augment return"
    return f"The model takes samples of shape {taken}, but they have shape {given}. {advice}."


def _wrong_output(model: Any, inputs: Array, labels: Array) -> str | None:
    shape, ending = tuple(model(inputs).shape), 'End it with Dense(len(task.classes), activation="sigmoid").'
    if shape != np.shape(labels) and (*shape, 1) != np.shape(labels):
        return f"For {len(inputs)} samples the model gives shape {shape}, but the labels have {labels.shape}. {ending}"
    last = model.layers[-1] if isinstance(model, keras.Function | keras.Sequential) else None
    activation = getattr(getattr(last, "activation", None), "__name__", None)
    if activation in ("linear", "relu", "tanh"):
        return f"The model ends with a {activation} activation, so its outputs are not probabilities. {ending}"
    return None


def predict(model: Any, inputs: Array) -> Array:
    return np.asarray(model.predict(inputs.astype(np.float32, copy=False), batch_size=_PREDICTION_BATCH, verbose=0))


def use_single_steps(model: Any) -> None:
    """Keras rounds an epoch up to a multiple of `steps_per_execution`, with batches that belong to the next."""
    if model.steps_per_execution != 1:
        model.steps_per_execution = 1
        model.train_function = model.test_function = model.predict_function = None


def _optimizer(recipe: Recipe) -> Any:
    kinds: dict[str, Any] = {name.lower(): kind for name, kind in inspect.getmembers(keras.optimizers, inspect.isclass)}
    if recipe.optimizer.lower() not in kinds:
        raise ValueError(unknown("optimizer", recipe.optimizer, kinds))
    return kinds[recipe.optimizer.lower()](learning_rate=float(recipe.learning_rate))


def epoch_callbacks(context: TrialContext, validation: tuple[Array, Array] | None) -> list[Any]:
    """Those that lower the learning rate, stop training and restore the best weights, as the recipe says."""

    def stop_when_diverged(epoch: int, logs: dict[str, Any]) -> None:
        if not math.isfinite(logs["loss"]):
            context.trainer.model.stop_training = True

    def log_validation_loss(inputs: Array, labels: Array, epoch: int, logs: dict[str, Any]) -> None:
        """For an entry that predicts in its own way, such as over several windows."""
        predictions = context.probabilities(inputs)
        logs["val_loss"] = float(keras.losses.BinaryCrossentropy()(labels, predictions))

    recipe, callbacks = context.recipe, [keras.callbacks.LambdaCallback(on_epoch_end=stop_when_diverged)]
    if validation is None:
        return callbacks
    if context.own_predict:
        callbacks.append(keras.callbacks.LambdaCallback(on_epoch_end=partial(log_validation_loss, *validation)))
    if recipe.plateau:
        callbacks.append(keras.callbacks.ReduceLROnPlateau(**vars(recipe.plateau)))
    if recipe.patience is not None or recipe.restore_best:
        patience = recipe.epochs if recipe.patience is None else recipe.patience
        callbacks.append(keras.callbacks.EarlyStopping(patience=patience, restore_best_weights=recipe.restore_best))
    return callbacks


class HistoryCallback(keras.callbacks.Callback):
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
        for name, value in logs.items():
            self.history.setdefault(name, []).append(float(np.mean(value)))
        if not self.model.stop_training and self.context.wants_checkpoint(epoch + 1):
            self.context.report(self._checkpoint())

    def _variables(self) -> list[Any]:
        """They include the learning rate and the state of the random generators."""
        return [*self.model.trainable_variables, *self.model.non_trainable_variables, *self.model.optimizer.variables]

    def _checkpoint(self) -> Checkpoint:
        arrays = {f"now-{index}": variable.numpy() for index, variable in enumerate(self._variables())}
        for callback in self.callbacks:
            best_weights = getattr(callback, "best_weights", None) or []
            arrays |= {f"best-{index}": weights for index, weights in enumerate(best_weights)}
        notes = {"history": self.history, "counters": list(map(compat.callback_counters, self.callbacks))}
        return Checkpoint(self.job.spec.key, arrays, notes, self.context.seconds())

    def _restore(self, checkpoint: Checkpoint) -> None:
        def arrays(kind: str) -> list[Any]:
            return [array for name, array in checkpoint.arrays.items() if name.startswith(kind)]

        for variable, value in zip(self._variables(), arrays("now"), strict=True):
            variable.assign(value)
        for callback, counters in zip(self.callbacks, checkpoint.notes["counters"], strict=True):
            vars(callback).update(counters)
            if hasattr(callback, "best_weights"):
                callback.best_weights = arrays("best") or None
        self.history = checkpoint.notes["history"]
