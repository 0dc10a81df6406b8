"""The plain engine, which is Keras' own `fit`."""

import math
import os
from collections.abc import Callable, Iterator
from functools import cache
from itertools import count, islice
from pathlib import Path
from typing import Any

import keras
import numpy as np
from scipy.special import expit

from harness.core.inputs import as_float32
from harness.core.interface import Array, Inputs, Recipe
from harness.training.engines import ONEDNN, backend_gpus
from harness.training.keras import compat, compiling, mistakes, weights
from harness.training.keras.callbacks import HistoryCallback, epoch_callbacks
from harness.training.trainer import Cost, Description, History, Trainer, settings_of
from harness.training.worker import TrialContext

# The fast engine predicts in batches of the recipe's size instead.
_PREDICTION_BATCH = 64
# No usual layer width, so a batch axis in the wrong place shows.
CHECKED_BATCH = 7


class KerasTrainer(Trainer):
    models = "a Keras model"

    def __init__(self, model: Any, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        self.compiled_by_entry: bool = model.compiled
        if not model.compiled:
            compiling.compile_model(model, recipe)
        # Of one sample, once it has been trained. With them, `load` can build a model that has no Input.
        self.input_shapes: Any = None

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
        compiling.check(model, recipe)

    @staticmethod
    def cost(model: Any, example: Callable[[], Inputs] | None = None) -> Cost:
        multiplications, widest = 0, 0
        for layer in compat.all_layers(model):
            widest = max(widest, *getattr(layer, "kernel_size", ()), 0)
            # Only a layer that was called on symbolic inputs knows its output's shape.
            if hasattr(layer, "kernel") and hasattr(layer, "output"):
                positions = math.prod(size or 1 for size in layer.output.shape[1:-1])
                multiplications += positions * math.prod(layer.kernel.shape)
        # A multiplication and an addition, once forward and twice backward.
        return Cost(6 * multiplications, widest, weights.bytes_on_disk(model))

    def fit(self, context: TrialContext) -> History:
        training, validation, size = context.training_data(), context.validation_data(), self.recipe.batch_size
        use_single_steps(self.model)
        steps = math.ceil(len(training[1]) / size)
        validation_data = None
        if validation and not context.validates_by_predictions:
            validation_data = as_float32(validation[0]), validation[1]
        batches, resumed = self._noting_shapes(context.batches(*training, size)), {}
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

    def _noting_shapes(self, batches: Iterator[Any]) -> Iterator[Any]:
        first = next(batches)
        self.input_shapes = weights.shapes_of(first[0])
        yield first
        yield from batches

    def predict(self, inputs: Inputs) -> Array:
        outputs = self._outputs(inputs)
        return expit(outputs) if self._gives_logits() else outputs

    def _gives_logits(self) -> bool:
        return compiling.gives_logits(self.model)

    def _outputs(self, inputs: Inputs) -> Array:
        return np.asarray(self.model.predict(as_float32(inputs), batch_size=_PREDICTION_BATCH, verbose=0))

    def rows_to_test(self) -> int:
        return math.lcm(_PREDICTION_BATCH, self.recipe.batch_size)

    def save(self, folder: Path) -> None:
        weights.save(self.model, self.input_shapes, folder)

    def load(self, folder: Path) -> None:
        self.input_shapes = weights.load(self.model, folder)

    def describe(self) -> Description:
        backend, recipe = keras.backend.backend(), settings_of(self.recipe)
        if self.compiled_by_entry:
            recipe |= {"optimizer": "compiled by the entry", "learning_rate": None}
        elif isinstance(self.recipe.optimizer, keras.Optimizer):
            recipe["learning_rate"] = None
        gpu = next((name for name, _ in backend_gpus(backend)), None)
        settings = {"matmul": _matmul_precision()} if gpu else {}
        if backend == "tensorflow" and os.environ.get(ONEDNN):
            settings[ONEDNN] = os.environ[ONEDNN]
        precision = self.model.dtype_policy.name
        return Description(backend, precision, recipe, self.model.count_params(), gpu=gpu, settings=settings)

    def find_mistake(self, context: TrialContext) -> str | None:
        """Shows the untrained network one batch, to explain the mistakes that Keras reports obscurely or not at all."""
        inputs, labels, *_ = next(context.batches(*context.training_data(), CHECKED_BATCH))
        return self.mistake_with(context, self.model, inputs, labels)

    def mistake_with(self, context: TrialContext, model: Any, inputs: Inputs, labels: Array) -> str | None:
        if mistake := mistakes.wrong_input(model, inputs, not (context.has_own_inputs or context.augment)):
            return mistake
        # An entry with its own loss and its own `predict` may give any output.
        if context.own_predict and (self.compiled_by_entry or self.recipe.loss is not None):
            return None
        return mistakes.wrong_output(model, inputs, labels, "outputs" if context.info.targets else "classes")


@cache
def _matmul_precision() -> str:
    """Recent GPUs round the operands of float32 products to TF32. Several settings forbid that, so it is tried."""
    matrix = np.full((256, 256), 1 + 2**-16, np.float32)
    product = keras.ops.matmul(matrix, np.eye(256, dtype=np.float32))
    return "float32" if np.array_equal(product, matrix) else "tf32"


def use_single_steps(model: Any) -> None:
    """Keras rounds an epoch up to a multiple of `steps_per_execution`, with batches that belong to the next."""
    if model.steps_per_execution != 1:
        model.steps_per_execution = 1
        model.train_function = model.test_function = model.predict_function = None
