"""Writes and reads a fitted scikit-learn object with skops.

A file names the classes and functions that it is made of. It may name only scikit-learn's own, and those that the entry
holds: what its code defines, and what it has put into the unfitted object. So a forged file brings no code of its own.
"""

import inspect
import pkgutil
import sys
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, cast

import numpy as np
from sklearn.utils import all_estimators

from harness.core.errors import some
from harness.training.entries.entry_code import modules_of

# Where a lambda, or a class made inside a function, is found by its place in the unfitted object.
_UNNAMED = "harness_unnamed"
# What fitting adds from outside scikit-learn's packages of estimators.
_FITTED_PARTS = {
    *("builtins.NoneType", "builtins.frozenset", "builtins.range", "functools.partial", "numpy.dtype"),
    *("scipy.interpolate._bsplines.BSpline", "scipy.interpolate._interpolate.interp1d"),
    *("scipy._lib.array_api_compat.numpy._aliases.asarray", "scipy.sparse._csr.csr_matrix"),
    *(f"sklearn.utils._metadata_requests.{name}" for name in ("MetadataRequest", "MethodMetadataRequest")),
    *("sklearn.utils._bunch.Bunch", "sklearn.utils.validation.check_array"),
}
_WITH_SCORE_FUNCTIONS = ("feature_selection", "metrics")


class EstimatorFile:
    """Make it before the object is fitted, and use it while the entry is loaded."""

    def __init__(self, name: str, unfitted: Any) -> None:
        self._name, self._code = name, _code_in(unfitted)

    def save(self, fitted: Any, folder: Path) -> None:
        with self._naming_all_code():
            _skops().dump(fitted, folder / self._name, compression=zipfile.ZIP_DEFLATED, compresslevel=1)
            self._trusted_names(folder)  # A file that could not be read is of no use.

    def load(self, folder: Path) -> Any:
        with self._naming_all_code():
            return _skops().load(folder / self._name, trusted=self._trusted_names(folder))

    def _trusted_names(self, folder: Path) -> list[str]:
        names, held = _skops().get_untrusted_types(file=folder / self._name), set(map(_name, self._code))
        if others := [name for name in names if not (name in held or _is_entrys(name) or _is_librarys(name))]:
            raise ValueError(
                f"{self._name} needs {some(others)}, which is neither scikit-learn's nor the entry's. If the entry "
                "makes it while it fits, define it at the top of its file, or pass it in as a parameter."
            )
        return names

    @contextmanager
    def _naming_all_code(self) -> Iterator[None]:
        """skops finds code by its module and name, which not all code has."""
        unnamed = [code for code in self._code if "<" in getattr(code, "__qualname__", "") or _is_nested(code)]
        module = sys.modules[_UNNAMED] = ModuleType(_UNNAMED)
        with ExitStack() as undo:
            undo.callback(sys.modules.pop, _UNNAMED)
            for place, code in enumerate(code for code in unnamed if not inspect.ismethod(code)):
                for attribute, value in (("__module__", _UNNAMED), ("__name__", f"code{place}")):
                    undo.callback(setattr, code, attribute, getattr(code, attribute))
                    setattr(code, attribute, value)
                setattr(module, code.__name__, code)
            yield


@cache
def _skops() -> Any:
    with _without_torch():
        return import_module("skops.io")


@contextmanager
def _without_torch() -> Iterator[None]:
    """Listing the estimators imports each of scikit-learn's packages that it can. This one takes seconds."""
    name, modules = "sklearn.externals.array_api_compat.torch", cast(dict[str, Any], sys.modules)
    try:
        modules.setdefault(name, None)
        yield
    finally:
        if modules[name] is None:
            del modules[name]


def _code_in(root: Any) -> list[Any]:
    """The classes and functions that an object is made of, in an order that depends only on how it was built."""
    found, parts, seen = {}, [root], {id(root)}
    for part in parts:
        is_code = inspect.isclass(part) or inspect.isroutine(part) or isinstance(part, np.ufunc | type(np.mean))
        code = part if is_code else type(part)
        found[id(code)] = code
        for inner in [] if is_code and not inspect.ismethod(part) else _parts_of(part):
            if id(inner) not in seen and not isinstance(inner, ModuleType):
                seen.add(id(inner))
                parts.append(inner)
    return list(found.values())


def _parts_of(value: Any) -> list[Any]:
    if inspect.ismethod(value):
        return [value.__self__]
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, Mapping):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple) else list(getattr(value, "__dict__", {}).values())


def _is_nested(code: Any) -> bool:
    """As a static method is, or a class in another."""
    return (inspect.isfunction(code) or inspect.isclass(code)) and "." in code.__qualname__


def _name(code: Any) -> str:
    """As skops has it."""
    if inspect.ismethod(code):
        return f"{_name(type(code.__self__))}.{code.__name__}"
    return f"{getattr(code, '__module__', None)}.{getattr(code, '__name__', None)}"


def _is_entrys(name: str) -> bool:
    """What the entry has only imported does not count."""
    module, _, attribute = name.rpartition(".")
    entry = [own for own in modules_of(sys.modules["model"]) if own.__name__ == module]
    return any(getattr(vars(own).get(attribute), "__module__", None) == module for own in entry)


def _is_librarys(name: str) -> bool:
    """The classes of scikit-learn's packages of estimators, and its score functions.

    A forged tree among them could crash `predict`, since nothing checks its indices.
    """
    library, package, *rest = name.split(".")
    if library == "sklearn" and package in _packages() and "tests" not in rest:
        with suppress(ImportError, AttributeError, ValueError):
            code = pkgutil.resolve_name(name)
            return _name(code) == name and (inspect.isclass(code) or package in _WITH_SCORE_FUNCTIONS)
    return name in _FITTED_PARTS


@cache
def _packages() -> set[str]:
    with _without_torch():
        estimators = all_estimators()
    modules = [*(kind.__module__ for _, kind in estimators), "sklearn._loss", "sklearn.metrics"]
    return {module.split(".")[1] for module in modules}
