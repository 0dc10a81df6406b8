"""Calls an entry's hook again from the state that it had before, and leaves no trace of that."""

import copy
import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

import keras
import numpy as np


class EntryState:
    """The global variables of an entry's modules as they are now, such as a scaler or a cache that a hook fills."""

    def __init__(self, modules: Iterable[ModuleType]) -> None:
        self._saved: list[tuple[dict[str, Any], str, Any]] = []
        copies: dict[int, Any] = {}
        for variables in map(vars, modules):
            for name, value in variables.items():
                if not (name.startswith("__") or isinstance(value, ModuleType | keras.Operation)):
                    # What cannot be copied, such as a pool of processes, is shared.
                    with suppress(Exception):
                        self._saved.append((variables, name, copy.deepcopy(value, copies)))

    @contextmanager
    def restored(self) -> Iterator[None]:
        current = [variables.get(name) for variables, name, _ in self._saved]
        self._assign(copy.deepcopy([value for _, _, value in self._saved]))
        try:
            yield
        finally:
            self._assign(current)

    def _assign(self, values: list[Any]) -> None:
        for (variables, name, _), value in zip(self._saved, values, strict=True):
            variables[name] = value


@contextmanager
def same_random_numbers_afterwards() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    yield
    random.setstate(python)
    np.random.set_state(numpy)  # noqa: NPY002
