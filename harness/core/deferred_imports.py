"""Puts off imports that a library makes for features that are seldom used."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any


@contextmanager
def deferred(names: Sequence[str]) -> Iterator[None]:
    """Inside the block, importing one of these modules gives a stand-in, which imports it when it is first used."""

    class StandIn(ModuleType):
        def __getattr__(self, attribute: str) -> Any:
            if attribute.startswith("__"):  # The import system looks for these.
                raise AttributeError(attribute)
            if submodule := stand_ins.get(f"{self.__name__}.{attribute}"):
                return submodule
            withdraw()
            return getattr(import_module(self.__name__), attribute)

    def withdraw() -> None:
        while stand_ins:
            del sys.modules[stand_ins.popitem()[0]]

    stand_ins = {name: StandIn(name) for name in names if name not in sys.modules}
    sys.modules.update(stand_ins)
    try:
        yield
    finally:
        withdraw()
