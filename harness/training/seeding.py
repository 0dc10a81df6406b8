"""The global random generators of Python, NumPy and the libraries that have a trainer."""

import pkgutil
import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import numpy as np

from harness import training
from harness.training.trainer import trainers


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds each library now, or else as soon as the block has imported it, before anything can draw from it."""
    # Keras Tuner has imported Keras, whose `reset` also seeds Python and NumPy.
    for kind in trainers():
        kind.reset(seed)
    sys.meta_path.insert(0, finder := _SeedOnImport(seed))
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


class _SeedOnImport:
    def __init__(self, seed: int) -> None:
        self._seed, self._seeded = seed, set(trainers())
        self._libraries = {module.name for module in pkgutil.iter_modules(training.__path__)}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._libraries or not (spec := PathFinder.find_spec(name, path)) or not spec.loader:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_seed(module: ModuleType) -> None:
            del loader.exec_module
            execute(module)
            for kind in set(trainers()) - self._seeded:
                kind.reset(self._seed)
                self._seeded.add(kind)

        loader.exec_module = execute_and_seed
        return spec


def random_state() -> dict[str, Any]:
    state: dict[str, Any] = {"python": random.getstate(), "numpy": np.random.get_state()}  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        state["torch"] = torch.get_rng_state()
        state["cuda"] = torch.cuda.get_rng_state_all()[:1] if torch.cuda.is_initialized() else []
    return state


def set_random_state(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])  # noqa: NPY002
    if "torch" in state:
        torch = sys.modules["torch"]
        torch.set_rng_state(state["torch"])
        torch.cuda.set_rng_state_all(state["cuda"])
