"""Every private name of Keras that the harness uses. tests/training/keras/test_compat.py tells when one moves."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

import keras
from keras.src.backend import compute_output_spec
from keras.src.initializers import random_initializers
from keras.src.random import seed_generator
from keras.src.utils import module_utils

# Their layers treat each sample by itself. The fast engine makes batch normalisation do so.
SAMPLE_BY_SAMPLE_MODULES = tuple(
    f"keras.src.layers.{name}"
    for name in (
        *("activations", "convolutional", "merging", "pooling", "regularization", "reshaping"),
        *("core.dense", "core.identity", "core.input_layer", "preprocessing.rescaling"),
        *("normalization.batch_normalization", "normalization.layer_normalization"),
    )
)
# BatchNormalization's method from its inputs and their mask to their mean and variance.
MOMENTS_METHOD = "_moments"
# With these attributes, a layer takes inputs of any shape.
NO_INPUT_CHECK = {"_input_spec": None}
# All that EarlyStopping and ReduceLROnPlateau remember, apart from the best weights.
_CALLBACK_COUNTERS = ("best", "best_epoch", "cooldown_counter", "wait")


@contextmanager
def replaced(target: Any, **attributes: Any) -> Iterator[None]:
    """Gives an object other attributes inside the block, unseen by Keras' tracking of a layer's attributes."""
    before = dict(vars(target))
    vars(target).update(attributes)
    try:
        yield
    finally:
        vars(target).clear()
        vars(target).update(before)


def set_random_seed(seed: int) -> None:
    """Keras would import TensorFlow just to seed it, which costs each JAX worker seconds."""
    with replaced(module_utils.tensorflow, _available=bool(sys.modules.get("tensorflow"))):
        keras.utils.set_random_seed(seed)


def draw_seed(seed: Any) -> Any:
    """The two numbers that Keras makes of an integer seed, or takes from a seed generator."""
    return seed_generator.draw_seed(seed)


def wrap_initializers_draws(wrap: Callable[[Any], Any]) -> None:
    """Gives Keras' random initialisers other functions to draw from. `keras.random` stays as it is."""
    functions = vars(random_initializers.random)
    wrapped = {name: wrap(functions[name]) for name in ("normal", "truncated_normal", "uniform")}
    random_initializers.random = SimpleNamespace(**functions | wrapped)


def all_layers(model: Any) -> list[Any]:
    """The model itself, and the layers in it at any depth."""
    return model._flatten_layers()


def opening_layers(model: Any) -> list[Any]:
    """Those that follow the first input in one unbranched line."""
    line = [model.inputs[0]._keras_history.operation]
    while len(nodes := line[-1]._outbound_nodes) == 1 and len(nodes[0].operation._inbound_nodes) == 1:
        line.append(nodes[0].operation)
    return line[1:]


def was_called(layer: Any) -> bool:
    """Whether it was called on symbolic inputs, and so knows its output's shape."""
    return bool(layer._inbound_nodes)


def is_functional(model: Any) -> bool:
    return type(model).__module__ == "keras.src.models.functional"


def reduction_axes(normalisation: Any) -> tuple[int, ...]:
    return tuple(normalisation._reduction_axes)


def build_variables(model: Any, batch: tuple[Any, ...]) -> None:
    """Makes the layers and variables that are still missing, as `fit` does on its first batch."""
    model._symbolic_build(data_batch=batch)


def build_layers(model: Any, inputs: Any) -> None:
    """As `build_variables`, but for the layers alone, so it needs no labels."""
    if not all(layer.built for layer in all_layers(model)):
        compute_output_spec(model, inputs, training=False)


def callback_counters(callback: Any) -> dict[str, Any]:
    return {name: vars(callback)[name] for name in _CALLBACK_COUNTERS if name in vars(callback)}


@cache
def use_logits_in_crossentropy() -> None:
    """Gives Keras on JAX the binary cross-entropy that it has on TensorFlow, where both publications trained.

    On TensorFlow, the loss of a sigmoid's output is computed from the sigmoid's input. On JAX, Keras clips the
    probability instead, so a confidently wrong sample has no gradient and a saturated network never recovers.
    """
    if keras.backend.backend() != "jax":
        return
    from keras.src.backend.jax.ops import nn

    plain_sigmoid, plain_loss = nn.sigmoid, nn.binary_crossentropy
    # JAX's arrays take no attributes, which is how Keras keeps logits on TensorFlow.
    last: dict[str, Any] = {}

    def sigmoid(x: Any) -> Any:
        last.update(logits=x, output=plain_sigmoid(x))
        return last["output"]

    def binary_crossentropy(target: Any, output: Any, from_logits: bool = False) -> Any:
        if output is last.get("output"):
            return plain_loss(target, last["logits"], from_logits=True)
        return plain_loss(target, output, from_logits)

    nn.sigmoid, nn.binary_crossentropy = sigmoid, binary_crossentropy
