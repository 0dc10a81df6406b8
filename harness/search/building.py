"""Builds an entry in a worker, without real data, to learn its hyperparameters, its cost and its space's points."""

import random
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import lru_cache, partial
from statistics import fmean
from types import ModuleType
from typing import Any

import keras

from harness.core.errors import InputError, some, summary
from harness.core.files import digest
from harness.core.interface import Recipe, TaskInfo, Value, Values
from harness.search.compat import ChoosingHyperParameters, describe, value_at
from harness.search.declarations import declares_statically
from harness.search.space import (
    Choose,
    ConfiguredEntry,
    Dimension,
    Listing,
    Space,
    Trace,
    list_points,
    point_of,
    starting_with,
)
from harness.tasks.base import Task
from harness.training.entries import entry_code
from harness.training.entries.entry_model import example_batch
from harness.training.entries.hypermodels import OwnFit
from harness.training.entries.undeclared import refusing_undeclared_weights
from harness.training.keras.rehearsal import discover
from harness.training.trainer import trainer_for

# Random points at which to look for a name or value of the matrix before it is called unknown.
_MOST_RANDOM_BUILDS = 300
# The arithmetic to train on one sample, the batch size and the epochs.
_Size = tuple[float, int, int]


@dataclass
class _Tree:
    """What builds have shown so far, so that no point is built twice."""

    # What the entry declares after these values; None where it declares no more.
    following: dict[tuple[Value, ...], Dimension | None] = field(default_factory=dict)
    failed: set[tuple[Value, ...]] = field(default_factory=set)
    # The declarations as the entry made them, before the matrix narrowed them.
    declared: dict[str, Dimension] = field(default_factory=dict)


class Builder:
    def __init__(self, source: ConfiguredEntry, module: ModuleType) -> None:
        self._source, self._module = source, module
        self._tree = _tree(digest(*source.identity))

    @property
    def declared(self) -> list[Dimension]:
        return list(self._tree.declared.values())

    def trace(self, choose: Choose) -> Trace:
        """Where the build fails, the trace ends. Its trial will fail there too, and say why."""
        trace: Trace = []
        while (path := _path(trace)) in self._tree.following:
            if (dimension := self._tree.following[path]) is None:
                return trace
            trace.append((dimension, choose(dimension)))
        return self._build(starting_with(list(path), choose))

    def fails(self, trace: Trace) -> bool:
        return _path(trace) in self._tree.failed

    def _build(self, choose: Choose) -> Trace:
        trace: Trace = []

        def answer(description: dict[str, Any]) -> Value:
            dimension = self._tree.declared.setdefault(repr(description["config"]), Dimension(**description))
            if given := self._source.overrides.get(dimension.name):
                dimension = _narrowed(dimension, given, trace)
            self._tree.following[_path(trace)] = dimension
            trace.append((dimension, choose(dimension)))
            return trace[-1][1]

        try:
            _declare_all(self._module, ChoosingHyperParameters(answer), self._source.task)
        except _MatrixError:
            raise
        except Exception:
            traceback.print_exc()
            self._tree.failed.add(_path(trace))
        keras.backend.clear_session(free_memory=False)
        self._tree.following[_path(trace)] = None
        return trace


def _declare_all(module: ModuleType, hp: Any, task: TaskInfo) -> tuple[Any, Recipe]:
    """Builds the entry, and rehearses the `fit` of a HyperModel, which may declare more."""
    model, recipe = entry_code.build(module, hp, task)
    if isinstance(model, OwnFit):
        return model, discover(model, recipe, task, hasattr(module, "prepare") or recipe.preprocess is not None)
    return model, recipe


@contextmanager
def builder_of(source: ConfiguredEntry) -> Iterator[Builder]:
    with entry_code.loaded(source.folder, source.entry_source) as module:
        yield Builder(source, module)


def explore(source: ConfiguredEntry, profiled: Space, most: int) -> dict[str, Any]:
    """The default point, the names, and the points if there are at most `most`; or why the matrix is refused."""
    try:
        with builder_of(source) as builder:
            defaults = point_of(builder.trace(lambda dimension: dimension.default))
            listing = list_points(builder.trace, most) if most else Listing(None, [])
            rng = random.Random(0)
            for _ in range(_MOST_RANDOM_BUILDS if most and listing.points is None else 0):
                if not _unmatched_overrides(source, profiled.dimensions + builder.declared):
                    break
                builder.trace(lambda dimension: value_at(dimension, rng.random()))
            declared = Space(profiled.dimensions + builder.declared)
        # This raises what is wrong with a value. The caller tells of an unknown name.
        declared.narrowed(_unmatched_overrides(source, declared.dimensions))
    except InputError as error:
        return {"refused": str(error)}
    return {"defaults": defaults, "names": declared.names, "listing": asdict(_in_order(listing, profiled, source))}


class _MatrixError(InputError):
    """A mistake in the matrix, and not in the entry that it passes through."""


@lru_cache(maxsize=16)
def _tree(source_digest: str) -> _Tree:
    return _Tree()


def _path(trace: Trace) -> tuple[Value, ...]:
    return tuple(value for _, value in trace)


def _narrowed(dimension: Dimension, given: list[Value], before: Trace) -> Dimension:
    try:
        return dimension.narrowed(dimension.fitting(given) or given)
    except InputError as error:
        chosen = [f"{name} is {value}" for name, value in point_of(before).items()]
        raise _MatrixError(f"{error} That is where {some(chosen)}." if chosen else str(error)) from error


def _unmatched_overrides(source: ConfiguredEntry, declared: list[Dimension]) -> dict[str, list[Value]]:
    """The matrix's values that no declaration can take."""
    unmatched: dict[str, list[Value]] = {}
    for name, values in source.overrides.items():
        for value in values:
            if not any(dimension.name == name and dimension.fitting([value]) for dimension in declared):
                unmatched.setdefault(name, []).append(value)
    return unmatched


def _in_order(listing: Listing, profiled: Space, source: ConfiguredEntry) -> Listing:
    """The first point wins a tie, so a space that proves to be static is listed as a static one is."""
    if listing.points is None:
        return listing
    static = list_points(profiled.narrowed_where_possible(source.overrides).trace, len(listing.points))
    return static if set(map(digest, static.points or [])) == set(map(digest, listing.points)) else listing


def profile(source: ConfiguredEntry, task: Task) -> dict[str, Any]:
    """Varies one hyperparameter at a time, because each value may lead `build` to declare others."""
    dimensions: dict[str, dict[str, Any]] = {}
    varied, declarations, costs, errors = set(), set(), [], []
    # Each point, with the size of the one that it differs from, and the name that it differs in.
    first: Values = {name: values[0] for name, values in source.overrides.items()}
    points: list[tuple[Values, _Size | None, str]] = [(first, None, "")]
    effects, has_hypermodel = [], False
    entry = source.folder, source.entry_source
    with refusing_undeclared_weights(*entry), entry_code.loaded(*entry) as module:
        for point, other_size, changed in points:
            hp, size = entry_code.HyperParameters(point), None
            try:
                model, recipe = _declare_all(module, hp, source.task)
                example = partial(example_batch, module, hp.values, task, source.task)
                costs.append((*trainer_for(model).cost(model, example), recipe))
                size = costs[-1][0], recipe.batch_size, recipe.epochs
                del model  # Or two networks would be in memory at once.
                declarations.add(repr(hp.get_config()["space"]))
            except Exception as error:  # One bad point is a failed trial, not a failed entry.
                traceback.print_exc()
                errors.append(summary(error))
            has_hypermodel |= hp.used_by_hypermodel
            if size and other_size and size != other_size:
                ratios = [round(new / old, 4) if old else 1 for new, old in zip(size, other_size, strict=True)]
                effects.append([changed, point[changed], *ratios])
            for declared in hp.space:
                identity = f"{declared.name} {declared.get_config()['conditions']}"
                dimension = dimensions.setdefault(identity, describe(declared))
                if hp.is_active(declared) and identity not in varied:
                    varied.add(identity)
                    others = source.overrides.get(declared.name) or _probes(declared, dimension["values"])
                    name = declared.name
                    points += [(point | {name: value}, size, name) for value in others if value != hp.values[name]]
            keras.backend.clear_session(free_memory=False)
        # Keras Tuner's oracles lost values of a name with two scopes, so what they once suggested needs checking.
        names_differ = len({dimension["name"] for dimension in dimensions.values()}) == len(dimensions)
        static = len(declarations) == 1 and names_differ and not has_hypermodel and declares_statically(module)
    if not costs:
        return {"dimensions": list(dimensions.values()), "error": errors[0]}
    flop, widths, model_bytes, recipes = zip(*costs, strict=True)
    return {
        "dimensions": list(dimensions.values()),
        "static": static,
        "flop": fmean(flop),
        "default_flop": flop[0],
        "batch_size": recipes[0].batch_size,
        "widest_kernel": max(widths),
        "model_bytes": max(model_bytes),
        "epochs": recipes[0].epochs,
        "patience": recipes[0].patience,
        "effects": effects,
        "balance": any(recipe.balance for recipe in recipes),
    }


def _probes(declared: Any, values: list[Value] | None) -> list[Value]:
    """Every choice, but only the ends of a long range."""
    if values is not None and (len(values) <= 8 or not hasattr(declared, "max_value")):
        return values
    return [values[0], values[-1]] if values else [declared.min_value, declared.max_value]
