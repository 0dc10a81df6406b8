"""Runs an entry's model.py, and explains the mistakes that would otherwise pass unnoticed."""

import difflib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import keras

from harness.entries import source_hash
from harness.interface import Recipe, TaskInfo, Value, Values

_FUNCTIONS = ("build", "recipe", "prepare", "augment", "predict")


@contextmanager
def loaded(folder: Path, source: str) -> Iterator[ModuleType]:
    """A fresh copy of the module, with its folder importable, so that no trial sees another's state."""
    if source_hash(folder) != source:
        raise RuntimeError("The entry's folder changed during the run: it was edited, or its code writes there.")
    for path in folder.glob("*.py"):
        if path.stem in sys.modules and path.stem != "__main__":
            raise ImportError(f"{path.name} has the name of a module that is already in use. Rename it.")
    spec = importlib.util.spec_from_file_location("model", folder / "model.py")
    assert spec and spec.loader
    before = set(sys.modules)
    module = sys.modules["model"] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(folder))
    try:
        spec.loader.exec_module(module)
        _check_spelling(module)
        yield module
    finally:
        for name in [name for name in set(sys.modules) - before if _comes_from(folder, sys.modules[name])]:
            del sys.modules[name]
        sys.path.remove(str(folder))


def build(module: ModuleType, hp: Any, task: TaskInfo) -> tuple[Any, Recipe]:
    if not hasattr(module, "build"):
        raise TypeError("model.py must define build(hp, task).")
    model = module.build(hp, task)
    if not (isinstance(model, keras.Model) or hasattr(model, "fit")):
        raise TypeError(f"build must return a Keras model or a scikit-learn estimator, not {type(model).__name__}.")
    recipe = module.recipe(hp, task) if hasattr(module, "recipe") else Recipe()
    if not isinstance(recipe, Recipe):
        raise TypeError(f"recipe must return a harness.Recipe, not {type(recipe).__name__}.")
    if not isinstance(model, keras.Model):
        if hasattr(module, "augment"):
            raise TypeError("augment acts on Keras batches, so it would do nothing for an estimator. Remove it.")
    elif model.compiled and (recipe.optimizer, recipe.learning_rate) != (Recipe.optimizer, Recipe.learning_rate):
        raise TypeError("build compiles the model, so the recipe's optimiser would be ignored. Set it in one place.")
    return model, recipe


def hook(module: ModuleType, name: str, values: Values, task: TaskInfo) -> Callable[..., Any] | None:
    """One of the optional functions, with its last two arguments, `hp` and `task`, filled in."""
    if not hasattr(module, name):
        return None
    return lambda *arguments: getattr(module, name)(*arguments, _Chosen(values), task)


class _Chosen(dict[str, Value]):
    """The `hp` of hooks. They run after the search has chosen, so what they declared would never be tuned."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"hp.{name} works in build and recipe only. Declare it there and read hp['name'] here.")


def _comes_from(folder: Path, module: ModuleType | None) -> bool:
    # A package without __init__.py has a path but no file.
    attributes = getattr(module, "__dict__", {})
    places = [attributes.get("__file__") or "", *(attributes.get("__path__") or [])]
    return any(Path(place).is_relative_to(folder) for place in places)


def _check_spelling(module: ModuleType) -> None:
    absent = [name for name in _FUNCTIONS if not hasattr(module, name)]
    for name, function in inspect.getmembers(module, inspect.isfunction):
        ours = function.__module__ == module.__name__ and not name.startswith("_")
        if ours and (meant := difflib.get_close_matches(name, absent, n=1, cutoff=0.9)):
            raise NameError(f"model.py defines {name}. Did you mean {meant[0]}? If not, call it _{name}.")
