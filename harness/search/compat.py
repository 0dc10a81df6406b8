"""Keras Tuner's hyperparameters, with their rounding errors corrected and mapped to the unit interval.

Every private name of Keras Tuner that the harness uses is here. tests/search/test_compat.py tells when one moves.
"""

import json
import math
from collections.abc import Callable
from itertools import islice
from typing import Any

from keras_tuner.engine import hyperparameters as kinds
from keras_tuner.engine.trial import Trial

from harness.core.interface import Value
from harness.search.space import Dimension
from harness.training.entries.entry_code import HyperParameters

# A range with more steps than this is as good as continuous.
_MOST_VALUES = 10_000


class ChoosingHyperParameters(HyperParameters):
    """An `hp` that has `choose` pick each value as the entry declares it, from the declaration's description."""

    def __init__(self, choose: Callable[[dict[str, Any]], Value]) -> None:
        super().__init__({})
        self._choose = choose

    def _retrieve(self, hp: Any) -> Any:
        if hp.name not in self.values and self.is_active(hp):
            self._validate_name(hp.name)
            self.values[hp.name] = self._choose(describe(hp))
        return super()._retrieve(hp)


class _Float(kinds.Float):
    """Keras Tuner's `Float(0, 0.5, step=0.1)` holds 0.30000000000000004 and stops at 0.4."""

    def _get_n_values(self) -> int:
        if self.sampling != "linear":
            return int(super()._get_n_values())
        return int((self.max_value - self.min_value) / self.step + 1e-8) + 1

    def _get_value_by_index(self, index: int) -> float:
        value: float = super()._get_value_by_index(index)
        scale = value if self.sampling == "log" else max(abs(self.min_value), abs(self.max_value), self.step)
        for tidy in (self.min_value, self.max_value, round(value, 11 - math.floor(math.log10(scale)))):
            # Only a rounding error is removed: a step of 1/3 keeps all its digits.
            if abs(tidy - value) <= 16 * math.ulp(scale):
                return float(tidy) + 0.0
        return value

    def _to_prob_with_step(self, value: float) -> float:
        if self.sampling != "linear":
            return float(super()._to_prob_with_step(value))
        return float(round((value - self.min_value) / self.step) + 0.5) / self._get_n_values()


class _Int(kinds.Int):
    """Keras Tuner's `Int` yields floats on a logarithmic scale."""

    def _get_value_by_index(self, index: int) -> int:
        return round(float(super()._get_value_by_index(index)))


def restore(kind: str, config: dict[str, Any]) -> Any:
    """The Keras Tuner hyperparameter of a description, corrected and without its conditions."""
    return ({"Float": _Float, "Int": _Int}.get(kind) or getattr(kinds, kind))(**config | {"conditions": []})


def describe(declared: Any) -> dict[str, Any]:
    """A Keras Tuner hyperparameter as plain data: the fields of `harness.search.space.Dimension`."""
    kind, config = type(declared).__name__, declared.get_config()
    values = list(dict.fromkeys(islice(_values(kind, restore(kind, config)), _MOST_VALUES + 1)))
    description = {
        "name": declared.name,
        "kind": kind,
        "config": config,
        "default": declared.default,
        "values": values if 0 < len(values) <= _MOST_VALUES else None,
    }
    # As it will be once it is cached: a list made by NumPy holds NumPy's floats.
    return dict(json.loads(json.dumps(description)))


def _values(kind: str, declared: Any) -> Any:
    if kind == "Int" and declared.step is None:
        return range(declared.min_value, declared.max_value + 1)
    if kind == "Float" and declared.step is None:
        return [declared.min_value] if declared.min_value == declared.max_value else []
    return declared.values


def value_at(dimension: Dimension, position: float) -> Value:
    """Positions run from 0 to 1, and carry a dimension's steps and its scale."""
    value = restore(dimension.kind, dimension.config).prob_to_value(position)
    # Keras Tuner gives NumPy numbers, and 0 or 1 for a choice between booleans.
    return dimension.value_type(_within(dimension, value))


def position_of(dimension: Dimension, value: Value) -> float:
    position = restore(dimension.kind, dimension.config).value_to_prob(_within(dimension, value))
    return min(max(float(position), 0), 1)


def _within(dimension: Dimension, value: Value) -> Value:
    """At position 1, Keras Tuner's logarithmic ranges pass their upper end."""
    if not dimension.is_range:
        return value
    bounded: Value = min(max(value, dimension.config["min_value"]), dimension.config["max_value"])
    return bounded


def add_trial(oracle: Any, hyperparameters: Any, score: float | None) -> None:
    """Tells an oracle of a point without the files that its own methods write. With no score, the point is running."""
    trial = Trial(hyperparameters, str(len(oracle.trials)), "RUNNING" if score is None else "COMPLETED")
    trial.score, oracle.trials[trial.trial_id] = score, trial
    if score is None:
        oracle.ongoing_trials[trial.trial_id] = trial
