"""An entry's hyperparameters as plain data, so that planning needs no Keras."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self, TypeAlias

from harness.errors import InputError, unknown
from harness.interface import Value, Values

# The points tried so far, each with its score, or None if it failed.
History: TypeAlias = list[tuple[Values, float | None]]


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
        return float if self.kind == "Float" else type(self.default)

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

    def _typed(self, value: Value) -> Value:
        kind = self.value_type
        if kind is str and self.kind != "Fixed" and value not in (self.values or []):
            raise InputError(f"hyperparameters.{self.name}: {unknown('value', value, self.values or [])}")
        if type(value) is kind or (kind is float and type(value) is int) or value in (self.values or []):
            return kind(value)
        wanted = {bool: "true or false", int: "a whole number", float: "a number", str: "a word"}[kind]
        given = f"the text {value!r}" if isinstance(value, str) else value
        raise InputError(f"hyperparameters.{self.name}: expected {wanted}, not {given}.")


@dataclass(frozen=True)
class Space:
    dimensions: list[Dimension]

    def narrowed(self, overrides: dict[str, list[Value]]) -> Self:
        return type(self)(
            [one.narrowed(overrides[one.name]) if one.name in overrides else one for one in self.dimensions]
        )

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(dimension.name for dimension in self.dimensions))

    @property
    def continuous(self) -> list[str]:
        return [dimension.name for dimension in self.dimensions if dimension.values is None]

    def defaults(self) -> Values:
        point: Values = {}
        for dimension in self.dimensions:
            if dimension.is_active(point):
                point.setdefault(dimension.name, dimension.default)
        return point

    def grid(self, most: int) -> list[Values] | None:
        """Every point, in order of declaration; None if there are more than `most`."""
        points = list(islice(self._walk({}, 0), most + 1)) if not self.continuous else None
        return points if points is not None and len(points) <= most else None

    def _walk(self, point: Values, depth: int) -> Iterator[Values]:
        if depth == len(self.dimensions):
            yield point
            return
        dimension = self.dimensions[depth]
        if dimension.name in point or not dimension.is_active(point):
            yield from self._walk(point, depth + 1)
            return
        for value in dimension.values or []:
            yield from self._walk(point | {dimension.name: value}, depth + 1)
