"""Runs an entry's model.py, and explains the mistakes that would otherwise pass unnoticed."""

import difflib
import importlib.util
import inspect
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import keras_tuner

from harness.core.entries import Source, unchanged_source
from harness.core.errors import BrokenRuleError
from harness.core.imports import SHARED, is_local, search_path
from harness.core.interface import Recipe, TaskInfo, Value, Values
from harness.training.entries import hypermodels
from harness.training.trainer import forget_trainers, trainer_for

_FUNCTIONS = ("build", "recipe", "prepare", "augment", "predict")
_IMPORTS = "__harness_imports__"


class HyperParameters(keras_tuner.HyperParameters):
    """The `hp` of `build` and `recipe`, which gives them the values of one point."""

    # Then the source of `build` does not show what is declared.
    used_by_hypermodel = False

    def __init__(self, point: Values) -> None:
        super().__init__()
        self.values = dict(point)

    def Choice(self, name: str, values: Any, *args: Any, **kwargs: Any) -> Any:
        # Keras Tuner turns a choice between booleans into 1 and 0, which scikit-learn refuses.
        value = super().Choice(name, values, *args, **kwargs)
        return bool(value) if value is not None and isinstance(values[0], bool) else value


@contextmanager
def loaded(folder: Path, source: str) -> Iterator[ModuleType]:
    """A fresh copy of the module, with its folder importable, so that no trial sees another's state."""
    if not (known := unchanged_source(folder, source)):
        raise RuntimeError("The entry's source changed during the run: it was edited, or its code writes there.")
    for path in (path for home in search_path(folder) for path in home.glob("*.py")):
        if path.stem in sys.modules and path.stem != "__main__" and path in known.files.values():
            raise ImportError(f"{path.name} has the name of a module that is already in use. Rename it.")
    spec = importlib.util.spec_from_file_location("model", folder / "model.py")
    assert spec and spec.loader
    imports, paths = _Imports(known), list(sys.path)
    module = sys.modules["model"] = importlib.util.module_from_spec(spec)
    vars(module)[_IMPORTS] = imports
    sys.path[:0] = map(str, search_path(folder))
    try:
        try:
            spec.loader.exec_module(module)
        except FileNotFoundError as error:
            raise ImportError(
                f"Importing the entry reads a missing file ({error}). The harness gives an entry its data, so put the "
                'lines that load data or train under `if __name__ == "__main__":`.'
            ) from error
        _check_spelling(module)
        require_known_imports(module)
        yield module
    finally:
        for name, files in imports.local().items():
            if files[0].suffix != ".so":  # Compiled code cannot be loaded twice.
                del sys.modules[name]
                forget_trainers(name)
        # Packages add their own folders as they are imported, and they stay imported.
        sys.path[:] = [*paths, *(path for path in sys.path if path not in paths and not is_local(Path(path)))]


def require_known_imports(module: ModuleType) -> None:
    """Code that the source's hash does not cover could change, and stored trials would still be reused."""
    if unknown := vars(module)[_IMPORTS].unknown():
        raise BrokenRuleError(
            f"It imports {unknown[0].name} in a way that cannot be followed, so edits to that file would go unnoticed. "
            f"Move it into the entry's folder or into entries/{SHARED}/, and import it by name."
        )


def modules_of(module: ModuleType) -> list[ModuleType]:
    """The entry's model.py, and the local modules that it has imported."""
    return [sys.modules[name] for name in vars(module)[_IMPORTS].local()]


class _Imports:
    """The local modules that have been imported since this was made."""

    def __init__(self, source: Source) -> None:
        self._known = {path.resolve() for path in source.files.values()}
        self._before, self._started = set(sys.modules), time.time()

    def local(self) -> dict[str, list[Path]]:
        """With their files. A package without __init__.py has a folder instead."""
        found = {}
        for name in set(sys.modules) - self._before:
            attributes = getattr(sys.modules[name], "__dict__", {})
            places = [attributes["__file__"]] if attributes.get("__file__") else attributes.get("__path__") or []
            paths = [Path(place).resolve() for place in places if is_local(Path(place))]
            if paths := list(filter(self._existed_before, paths)):
                found[name] = paths
        return found

    def unknown(self) -> list[Path]:
        paths = {path for paths in self.local().values() for path in paths}
        return sorted(path for path in paths - self._known if path.is_file())

    def _existed_before(self, path: Path) -> bool:
        """Libraries also import code that they have just generated."""
        return path in self._known or path.is_dir() or (path.is_file() and path.stat().st_mtime < self._started)


def build(module: ModuleType, hp: Any, task: TaskInfo) -> tuple[Any, Recipe]:
    model = hypermodels.build(module, hp, task)
    trainer = trainer_for(model)
    recipe = module.recipe(*hypermodels.arguments(module.recipe, hp, task)) if hasattr(module, "recipe") else Recipe()
    if not isinstance(recipe, Recipe):
        raise TypeError(f"recipe must return a harness.Recipe, not {type(recipe).__name__}.")
    if recipe.preprocess is not None and not hasattr(recipe.preprocess, "transform"):
        raise TypeError("The recipe's preprocess must be a scikit-learn transformer, such as StandardScaler().")
    trainer.check(model, recipe, augments=hasattr(module, "augment"))
    return model, recipe


def hook(module: ModuleType, name: str, values: Values, task: TaskInfo) -> Callable[..., Any] | None:
    """One of the optional functions, with its last two arguments, `hp` and `task`, filled in."""
    if not hasattr(module, name):
        return None
    return lambda *arguments, **named: getattr(module, name)(*arguments, _ChosenValues(values), task, **named)


class _ChosenValues(dict[str, Value]):
    """The `hp` of hooks. They run after the search has chosen, so what they declared would never be tuned."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"hp.{name} works in build and recipe only. Declare it there and read hp['name'] here.")


def _check_spelling(module: ModuleType) -> None:
    absent = [name for name in _FUNCTIONS if not hasattr(module, name)]
    for name, function in inspect.getmembers(module, inspect.isfunction):
        is_public = function.__module__ == module.__name__ and not name.startswith("_")
        if is_public and (meant := difflib.get_close_matches(name, absent, n=1, cutoff=0.9)):
            raise NameError(f"model.py defines {name}. Did you mean {meant[0]}? If not, call it _{name}.")
