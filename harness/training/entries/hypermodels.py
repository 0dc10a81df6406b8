"""Builds the model of an entry that is written for Keras Tuner: with `build(hp)`, or as a `HyperModel`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from types import ModuleType
from typing import Any

import keras
from keras_tuner import HyperModel

from harness.core.errors import some
from harness.core.interface import TaskInfo

# A Keras model's attribute, which names the HyperModel that built it and has a `fit` for it.
_FITTED_BY = "__harness_fitted_by__"


@dataclass(frozen=True)
class OwnFit:
    """A Keras model, with the HyperModel whose `fit` trains it."""

    hypermodel: Any
    hp: Any
    model: Any


def arguments(function: Callable[..., Any], hp: Any, task: Any) -> list[Any]:
    """Those of `build` or `recipe`. Neither `build(hp)` nor `build(hp, width=64)` takes the task."""
    signature = inspect.signature(function)
    try:
        *_, name = signature.bind(hp, task).arguments
    except TypeError:
        return [hp]
    default = signature.parameters[name].default
    return [hp, task] if name == "task" or default is None or default is inspect.Parameter.empty else [hp]


def build(module: ModuleType, hp: Any, task: TaskInfo) -> Any:
    """The model, or an `OwnFit`."""
    made = getattr(module, "build", None) or _only_hypermodel(module)
    if inspect.ismethod(made) and isinstance(made.__self__, HyperModel):
        made = made.__self__
    if callable(made) and not _is_hypermodel_class(made):
        made = made(*arguments(made, hp, task))
    if _is_hypermodel_class(made):
        made = _instance(made)
    if not isinstance(made, HyperModel):
        if name := getattr(made, _FITTED_BY, None) if isinstance(made, keras.Model) else None:
            raise TypeError(f"build returns only the model of {name}, so its fit would be ignored. Return {name}(...).")
        return made
    hp.used_by_hypermodel = True
    made.declare_hyperparameters(hp)
    model = made.build(hp)
    if not _has_own_fit(made):
        return model
    if not isinstance(model, keras.Model):
        raise TypeError(f"{type(made).__name__} has its own fit, so it must build a Keras model. Remove that fit.")
    return OwnFit(made, hp, model)


def _only_hypermodel(module: ModuleType) -> Any:
    """The one that the module makes, or else the one class of them that nothing there derives from."""
    values = list({id(value): value for value in vars(module).values()}.values())
    classes = [value for value in values if _is_hypermodel_class(value) and value is not HyperModel]
    found = [value for value in values if isinstance(value, HyperModel)]
    found = found or [kind for kind in classes if not any(kind in other.__mro__[1:] for other in classes)]
    if not found:
        raise TypeError("model.py must define build(hp, task), or one keras_tuner.HyperModel.")
    if len(found) > 1:
        names = [getattr(value, "__name__", type(value).__name__) for value in found]
        raise TypeError(f"model.py has several HyperModels: {some(names)}. Have build(hp, task) return one of them.")
    return found[0]


def _instance(kind: type) -> Any:
    try:
        inspect.signature(kind).bind()
    except TypeError:
        raise TypeError(f"{kind.__name__} takes arguments. Have build(hp, task) return {kind.__name__}(...).") from None
    return kind()


def _is_hypermodel_class(value: Any) -> bool:
    return inspect.isclass(value) and issubclass(value, HyperModel)


def _has_own_fit(hypermodel: Any) -> bool:
    return getattr(hypermodel.fit, "__func__", None) is not HyperModel.fit


def _mark_models_of(kind: Any) -> None:
    """A model does not know what built it, and Keras Tuner has no hook that every subclass passes through."""
    unmarked = kind.build

    @wraps(unmarked)
    def build(self: Any, *args: Any, **kwargs: Any) -> Any:
        model = unmarked(self, *args, **kwargs)
        if isinstance(model, keras.Model) and _has_own_fit(self):
            vars(model)[_FITTED_BY] = type(self).__name__
        return model

    kind.build = build


HyperModel.__init_subclass__ = classmethod(_mark_models_of)
