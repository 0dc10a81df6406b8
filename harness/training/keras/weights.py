"""Writes and reads a Keras model's weights. The files hold only numbers, and nothing of the optimiser."""

import json
import math
from pathlib import Path
from typing import Any

import keras
import numpy as np

from harness.core.inputs import each
from harness.core.interface import Inputs
from harness.training.keras import compat

_WEIGHTS, _SHAPES = "model.weights.h5", "input-shapes.json"
# What HDF5 takes to describe them.
_BYTES_A_FILE, _BYTES_A_LAYER = 6000, 2500


def optimizers(model: Any) -> list[Any]:
    """Its own, those of the models in it, and any more that its `train_step` uses."""
    values = (value for layer in compat.all_layers(model) for value in vars(layer).values())
    return [value for value in values if isinstance(value, keras.Optimizer)]


def shapes_of(inputs: Inputs) -> Any:
    """Of one sample, for `save`."""
    return each(lambda array: list(np.shape(array)[1:]), inputs)


def save(model: Any, input_shapes: Any, folder: Path) -> None:
    keras.saving.save_weights(model, folder / _WEIGHTS, objects_to_skip=optimizers(model))
    (folder / _SHAPES).write_text(json.dumps(input_shapes))


def load(model: Any, folder: Path) -> Any:
    """Builds the model if it has yet to see an input. Returns the shapes of its inputs."""
    shapes = json.loads((folder / _SHAPES).read_bytes())
    if isinstance(shapes, list) and shapes and isinstance(shapes[0], list):
        shapes = tuple(shapes)
    compat.build_layers(model, each(lambda shape: keras.KerasTensor((1, *shape)), shapes))
    keras.saving.load_weights(model, folder / _WEIGHTS, objects_to_skip=optimizers(model))
    return shapes


def bytes_on_disk(model: Any) -> int:
    """An estimate. It is 0 for a model that has yet to see an input."""
    if not model.built:
        return 0
    numbers = sum(math.prod(weight.shape) for weight in model.weights)
    return 4 * numbers + _BYTES_A_FILE + _BYTES_A_LAYER * len(compat.all_layers(model))
