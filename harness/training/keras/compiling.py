"""Compiles a Keras model as its recipe says, and refuses the settings that training would ignore."""

import inspect
from typing import Any

import keras

from harness.core.errors import some, unknown
from harness.core.interface import Recipe
from harness.training.keras.callbacks import own_callbacks

# The fields of a recipe that `compile` takes.
COMPILED = ("optimizer", "learning_rate", "loss")
_SET_THE_RATE = (keras.callbacks.ReduceLROnPlateau, keras.callbacks.LearningRateScheduler)


def given(recipe: Recipe, *fields: str) -> list[str]:
    """Those of the fields that are not at their defaults."""
    return [name for name in fields if getattr(recipe, name) != getattr(Recipe, name)]


def compile_model(model: Any, recipe: Recipe) -> None:
    model.compile(optimizer=_optimizer(recipe), loss="binary_crossentropy" if recipe.loss is None else recipe.loss)


def check(model: Any, recipe: Recipe) -> None:
    if recipe.schedule is not None:
        raise TypeError(
            "The recipe's schedule is for PyTorch. For Keras, give a schedule as learning_rate, or put a "
            "LearningRateScheduler among the callbacks."
        )
    if model.compiled and (ignored := given(recipe, *COMPILED)):
        raise TypeError(
            f"build compiles the model, so the recipe's {some(ignored)} would be ignored. Set it in one place."
        )
    setters = [type(callback).__name__ for callback in own_callbacks(recipe) if isinstance(callback, _SET_THE_RATE)]
    if setters := ["plateau"] * bool(recipe.plateau) + setters:
        optimizer = model.optimizer if model.compiled else _optimizer(recipe)
        # Only a rate that is a plain number is kept in a variable.
        if optimizer and not any(variable.name == "learning_rate" for variable in optimizer.variables):
            raise TypeError(
                f"The learning rate follows a schedule, so {setters[0]} cannot change it. Keep one of them."
            )


def _optimizer(recipe: Recipe) -> Any:
    kind, rate = recipe.optimizer, recipe.learning_rate
    if isinstance(kind, keras.Optimizer):
        if given(recipe, "learning_rate"):
            raise TypeError("The recipe's optimizer has its own rate, so learning_rate would be ignored. Set it there.")
        return kind
    if isinstance(kind, str):
        kinds = {name.lower(): value for name, value in inspect.getmembers(keras.optimizers, inspect.isclass)}
        if kind.lower() not in kinds:
            raise ValueError(unknown("optimizer", kind, kinds))
        kind = kinds[kind.lower()]
    if not _is_optimizer_class(kind):
        raise TypeError("For a Keras model, the recipe's optimizer is a name, or an object such as AdamW(0.001).")
    if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule):
        return kind(learning_rate=rate)
    if callable(rate):
        raise TypeError(
            "The recipe's learning_rate is a number or a schedule of keras.optimizers.schedules. "
            "For a function of the epoch, use callbacks=[LearningRateScheduler(function)]."
        )
    return kind(learning_rate=float(rate))


def last_activation(model: Any) -> str | None:
    """The name of the activation that a model ends with, where its layers tell."""
    last = model.layers[-1] if isinstance(model, keras.Function | keras.Sequential) else None
    return getattr(getattr(last, "activation", None), "__name__", None)


def gives_logits(model: Any) -> bool:
    """Whether it leaves the sigmoid to its loss, as with BinaryCrossentropy(from_logits=True)."""
    binary = keras.losses.BinaryCrossentropy | keras.losses.BinaryFocalCrossentropy
    return isinstance(model.loss, binary) and model.loss.from_logits and last_activation(model) == "linear"


def _is_optimizer_class(kind: Any) -> bool:
    return inspect.isclass(kind) and issubclass(kind, keras.Optimizer)
