"""Runs an entry's model.py."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import keras

from harness.entries import source_hash
from harness.interface import Recipe, TaskInfo


@contextmanager
def loaded(folder: Path, source: str) -> Iterator[ModuleType]:
    """A fresh copy of the module, with its folder importable, so that no trial sees another's state."""
    if source_hash(folder) != source:
        raise RuntimeError("The entry's files changed during the run. Run again.")
    spec = importlib.util.spec_from_file_location("model", folder / "model.py")
    assert spec and spec.loader
    before = set(sys.modules)
    module = sys.modules["model"] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(folder))
    try:
        spec.loader.exec_module(module)
        yield module
    finally:
        sys.path.remove(str(folder))
        for name in set(sys.modules) - before:
            if Path(vars(sys.modules[name]).get("__file__") or "").is_relative_to(folder):
                del sys.modules[name]


def build(module: ModuleType, hp: Any, task: TaskInfo) -> tuple[Any, Recipe]:
    if not hasattr(module, "build"):
        raise TypeError("model.py must define build(hp, task).")
    model = module.build(hp, task)
    if not (isinstance(model, keras.Model) or hasattr(model, "fit")):
        raise TypeError(f"build must return a Keras model or a scikit-learn estimator, not {type(model).__name__}.")
    recipe = module.recipe(hp, task) if hasattr(module, "recipe") else Recipe()
    if not isinstance(recipe, Recipe):
        raise TypeError(f"recipe must return a harness.Recipe, not {type(recipe).__name__}.")
    return model, recipe
