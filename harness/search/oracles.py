"""Asks a fresh, seeded Keras Tuner oracle for the next points, after replaying the scores so far."""

import tempfile
from copy import deepcopy
from typing import Any

import keras_tuner
from keras_tuner.engine.trial import Trial

from harness.interface import Values
from harness.search.space import History, Space
from harness.search.tpe import TpeOracle

_OBJECTIVE = keras_tuner.Objective("score", "max")


class _Unrepeating(keras_tuner.Oracle):
    """Adaptive oracles return to points they have tried. A random untried one teaches them more."""

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        answer: dict[str, Any] = super().populate_space(trial_id)
        if answer["values"] is not None and self._duplicate(answer["values"]):
            answer["values"] = self._random_values()
            answer["status"] = "STOPPED" if answer["values"] is None else "RUNNING"
        return answer


class _Bayesian(_Unrepeating, keras_tuner.oracles.BayesianOptimizationOracle):
    def __init__(self, **settings: Any) -> None:
        # The caller runs the random start itself, so the model takes over as soon as it has a score.
        super().__init__(num_initial_points=1, **settings)


class _Tpe(_Unrepeating, TpeOracle):
    pass


_ORACLES = {"random": keras_tuner.oracles.RandomSearchOracle, "bayesian": _Bayesian, "tpe": _Tpe}


def suggest(method: str, space: Space, seed: int, history: History, count: int) -> list[Values]:
    """Fewer than `count` points come back once the space runs out."""
    # Copied because Keras Tuner rewrites the configurations that it reads.
    declared = [{"class_name": one.kind, "config": deepcopy(one.config)} for one in space.dimensions]
    hp = keras_tuner.HyperParameters.from_config({"space": declared, "values": {}})
    oracle = _ORACLES[method](objective=_OBJECTIVE, max_trials=len(history) + count, hyperparameters=hp, seed=seed)
    oracle.verbose = 0
    # The default of 20 gives up on a small space while it still has untried points.
    oracle._max_collisions = 10_000
    for number, (values, score) in enumerate(history):
        trial = Trial(hp.copy(), f"replayed-{number}", "FAILED" if score is None else "COMPLETED")
        trial.hyperparameters.values, trial.score = dict(values), score
        oracle.trials[trial.trial_id] = trial
        oracle._record_values(trial)
    with tempfile.TemporaryDirectory() as scratch:
        oracle._set_project_dir(scratch, "oracle")
        asked = [oracle.create_trial(f"slot-{slot}") for slot in range(count)]
    # Oracles return NumPy numbers, and 0 or 1 for a choice between booleans.
    kinds = {one.name: one.value_type for one in space.dimensions}
    return [
        {name: kinds[name](value) for name, value in trial.hyperparameters.values.items()}
        for trial in asked
        if trial.status == "RUNNING"
    ]
