"""An entry's hyperparameters as plain data, and the listing of their points. Planning therefore needs no Keras."""

import math
import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

from harness.core.errors import InputError, unknown
from harness.core.interface import TaskInfo, Value, Values

# The points tried so far, each with its score, or None if it failed.
History: TypeAlias = list[tuple[Values, float | None]]
# A listing that has come this far checks whether going on is hopeless.
_LONG_LISTING = 64


@dataclass(frozen=True)
class Dimension:
    name: str
    # Keras Tuner's class name and configuration.
    kind: str
    config: dict[str, Any]
    default: Value
    # None for a continuous range.
    values: list[Value] | None

    @property
    def value_type(self) -> type[Value]:
        return {"Float": float, "Int": int}.get(self.kind) or type((self.values or [self.default])[0])

    @property
    def is_range(self) -> bool:
        return self.kind in ("Float", "Int")

    def offers(self, value: object) -> bool:
        """Whether it is one of the values, but for a rounding error."""
        if type(value) is not self.value_type:
            return False
        if not (self.is_range and isinstance(value, int | float)):
            return value in (self.values or [])
        low, high = self.config["min_value"], self.config["max_value"]
        if self.values is None and low <= value <= high:
            return True
        return any(math.isclose(value, float(known), abs_tol=1e-15) for known in self.values or (low, high))

    def is_active(self, point: Values) -> bool:
        parents = (condition["config"] for condition in self.config["conditions"])
        return all(point.get(parent["name"]) in parent["values"] for parent in parents)

    def narrowed(self, given: list[Value]) -> Self:
        """Numbers may lie outside the declared range, as some of the thesis' do; words may not."""
        values = list(dict.fromkeys(self._typed(value) for value in given))
        shared = {"name": self.name, "conditions": self.config["conditions"]}
        if len(values) == 1:
            return replace(self, kind="Fixed", config=shared | {"value": values[0]}, default=values[0], values=values)
        default = self.default if self.default in values else values[0]
        return replace(self, kind="Choice", config=shared | {"values": values}, default=default, values=values)

    def fitting(self, given: list[Value]) -> list[Value]:
        """Those that it can take. Another declaration of its name may take the rest."""
        values = []
        for value in given:
            with suppress(InputError):
                values.append(self._typed(value))
        return values

    def _typed(self, value: Value) -> Value:
        kind = self.value_type
        if kind is str and self.kind != "Fixed" and value not in (self.values or []):
            raise InputError(f"hyperparameters.{self.name}: {unknown('value', value, self.values or [])}")
        if type(value) is kind or (kind is float and type(value) is int) or value in (self.values or []):
            return kind(value)
        wanted = {bool: "true or false", int: "a whole number", float: "a number", str: "a word"}[kind]
        given = f"the text {value!r}" if isinstance(value, str) else value
        raise InputError(f"hyperparameters.{self.name}: expected {wanted}, not {given}.")


Choose: TypeAlias = Callable[[Dimension], Value]
# What an entry asked for at one point, in order, and the values that it got.
Trace: TypeAlias = list[tuple[Dimension, Value]]
# Goes through an entry's declarations, and has each one's value chosen.
Tracer: TypeAlias = Callable[[Choose], Trace]


def point_of(trace: Trace) -> Values:
    return {dimension.name: value for dimension, value in trace}


@dataclass(frozen=True)
class ConfiguredEntry:
    """What a worker needs to build an entry as a matrix configures it."""

    folder: Path
    entry_source: str
    task: TaskInfo
    overrides: dict[str, list[Value]]

    @property
    def identity(self) -> tuple[object, ...]:
        """For stored keys. The task's targets and weights follow from the source."""
        task = {name: getattr(self.task, name) for name in ("name", "classes", "input_shape", "axes")}
        return self.entry_source, task, self.overrides


@dataclass(frozen=True)
class Listing:
    """A space's points, up to some number of them."""

    # None if there are more.
    points: list[Values] | None
    # The names of the continuous ranges that were met.
    continuous: list[str]


@dataclass(frozen=True)
class Space:
    """A static space: its dimensions and their conditions describe it whole."""

    dimensions: list[Dimension]

    def narrowed(self, overrides: dict[str, list[Value]]) -> "Space":
        return Space([old.narrowed(overrides[old.name]) if old.name in overrides else old for old in self.dimensions])

    def narrowed_where_possible(self, overrides: dict[str, list[Value]]) -> "Space":
        """Each dimension gets those of its name's values that it can take, if there are any."""
        fitting = [(old, old.fitting(overrides.get(old.name, []))) for old in self.dimensions]
        return Space([old.narrowed(values) if values else old for old, values in fitting])

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(dimension.name for dimension in self.dimensions))

    def defaults(self) -> Values:
        return point_of(self.trace(lambda dimension: dimension.default))

    def trace(self, choose: Choose) -> Trace:
        trace: Trace = []
        point: Values = {}
        for dimension in self.dimensions:
            if dimension.name not in point and dimension.is_active(point):
                point[dimension.name] = choose(dimension)
                trace.append((dimension, point[dimension.name]))
        return trace


@dataclass(frozen=True)
class DynamicSpace(Space):
    """What the entry declares may depend on the values that it gets, so each point is found by building it.

    `dimensions` holds only the first declaration that was seen of each name in each scope.
    """

    source: ConfiguredEntry
    default_point: Values
    known_names: list[str]
    # Of as many points as the experiment's search may try.
    listing: Listing

    @property
    def names(self) -> list[str]:
        return self.known_names

    def defaults(self) -> Values:
        return dict(self.default_point)


def list_points(tracer: Tracer, most: int) -> Listing:
    """In order of declaration. It stops as soon as it is clear that there are more than `most`."""
    points = []
    for trace, pending in walk(tracer, lambda dimension: dimension.default):
        points.append(point_of(trace))
        continuous = [dimension.name for dimension, _ in trace if dimension.values is None]
        if continuous or len(points) + pending > most:
            return Listing(None, continuous)
        if len(points) == _LONG_LISTING and _is_far_larger(tracer, most):
            return Listing(None, [])
    return Listing(points, [])


def walk(tracer: Tracer, choose_continuous: Choose) -> Iterator[tuple[Trace, int]]:
    """Every point, with the number of branches still to follow. A continuous range gets one value in each."""
    # A branch is the first values of an earlier point, and then another value.
    pending: list[list[Value]] = [[]]
    while pending:
        start = pending.pop()
        trace = tracer(starting_with(start, lambda d: d.values[0] if d.values else choose_continuous(d)))
        chosen = [value for _, value in trace]
        for depth, (dimension, _) in list(enumerate(trace))[len(start) :]:
            pending += [[*chosen[:depth], value] for value in reversed((dimension.values or [])[1:])]
        yield trace, len(pending)


def starting_with(values: list[Value], choose: Choose) -> Choose:
    """Gives these values first, and then what `choose` gives."""
    remaining = values[::-1]
    return lambda dimension: remaining.pop() if remaining else choose(dimension)


def _is_far_larger(tracer: Tracer, most: int) -> bool:
    """Knuth's estimate: the product of the numbers of values along a random path has the space's size as its mean.

    A space of `most` points gives more than twice that at most every other time, so 32 times running as good as never.
    """
    rng = random.Random(0)

    def choose(dimension: Dimension) -> Value:
        return rng.choice(dimension.values or [dimension.default])

    sizes = (math.prod(len(dimension.values or [0]) for dimension, _ in tracer(choose)) for _ in range(32))
    return all(size > 2 * most for size in sizes)
