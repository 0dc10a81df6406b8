"""Explains the mistakes in a model's inputs and outputs that Keras reports obscurely or not at all."""

from typing import Any

import keras
import numpy as np

from harness.core.errors import some
from harness.core.inputs import arrays_of, length
from harness.core.interface import Array, Inputs
from harness.training.keras.compiling import gives_logits, last_activation


def wrong_input(model: Any, inputs: Inputs, are_the_tasks: bool) -> str | None:
    if not (isinstance(model, keras.Function | keras.Sequential) and hasattr(model, "inputs")):
        return None
    declared = model.input if isinstance(model, keras.Function) else None
    taken = declared if isinstance(declared, dict) else {tensor.name: tensor for tensor in model.inputs}
    given = arrays_of(inputs)
    if isinstance(inputs, dict):
        if inputs.keys() != taken.keys():
            return (
                f"The model's inputs are named {some(list(taken))}, but prepare returns {some(list(inputs))}. "
                "Give each Input the name of its array."
            )
        given = [inputs[name] for name in taken]
    if len(given) != len(taken):
        return f"The model takes {len(taken)} arrays, but gets {len(given)}. Have prepare return one for each Input."
    advice = "Make it match what prepare, preprocess and augment return"
    for tensor, array in zip(taken.values(), given, strict=True):
        wanted, shape = tuple(tensor.shape[1:]), np.shape(array)[1:]
        if not _fits(shape or (1,), wanted or (1,)):
            advice = "Start it with Input(task.input_shape)" if are_the_tasks else advice
            return f"The model takes samples of shape {wanted}, but they have shape {shape}. {advice}."
    return None


def _fits(shape: tuple[int, ...], wanted: tuple[int | None, ...]) -> bool:
    return len(shape) == len(wanted) and all(want in (None, size) for want, size in zip(wanted, shape, strict=True))


def wrong_output(model: Any, inputs: Inputs, labels: Array, columns: str) -> str | None:
    """`columns` is the attribute of `task` that names the labels' columns."""
    output, ending = model(inputs), f'End it with Dense(len(task.{columns}), activation="sigmoid").'
    if keras.tree.is_nested(output):
        return f"The model has several outputs. {ending}"
    shape, wanted = tuple(output.shape), np.shape(labels)
    if shape != wanted and (*shape, 1) != wanted:
        return f"For {length(inputs)} samples the model gives shape {shape}, but the labels have {wanted}. {ending}"
    if (activation := last_activation(model)) in ("linear", "relu", "tanh") and not gives_logits(model):
        return f"The model ends with a {activation} activation, so its outputs are not probabilities. {ending}"
    return None
