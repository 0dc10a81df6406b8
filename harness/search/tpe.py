"""The tree-structured Parzen estimator, the thesis' search method, as a Keras Tuner oracle."""

from typing import Any

import keras_tuner
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.study import StudyDirection


class TpeOracle(keras_tuner.Oracle):
    """Optuna's sampler does the modelling. Ranges are handed to it as Keras Tuner's unit interval,
    which carries their steps and logarithmic scales."""

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        sampler = optuna.samplers.TPESampler(seed=self.seed + len(self.trials), n_startup_trials=1)
        direction = StudyDirection.MAXIMIZE if self.objective.direction == "max" else StudyDirection.MINIMIZE
        study = optuna.create_study(sampler=sampler, direction=direction)
        study.add_trials([self._told(trial) for trial in self.trials.values() if trial.status == "COMPLETED"])
        asked = study.ask()
        point = keras_tuner.HyperParameters()
        for index, hp in enumerate(self.hyperparameters.space):
            point.merge([hp])
            if point.is_active(hp):
                point.values[hp.name] = (
                    hp.prob_to_value(asked.suggest_float(str(index), 0, 1))
                    if _is_range(hp)
                    else asked.suggest_categorical(str(index), list(hp.values))
                )
        return {"status": "RUNNING", "values": point.values}

    def _told(self, trial: Any) -> optuna.trial.FrozenTrial:
        params: dict[str, Any] = {}
        distributions: dict[str, BaseDistribution] = {}
        # Keyed by position, because conditional hyperparameters may share a name.
        for index, hp in enumerate(self.hyperparameters.space):
            if trial.hyperparameters.is_active(hp):
                value = trial.hyperparameters.values[hp.name]
                params[str(index)], distributions[str(index)] = (
                    (min(max(hp.value_to_prob(value), 0), 1), FloatDistribution(0, 1))
                    if _is_range(hp)
                    else (value, CategoricalDistribution(list(hp.values)))
                )
        return optuna.trial.create_trial(params=params, distributions=distributions, value=trial.score)


def _is_range(hp: Any) -> bool:
    return hasattr(hp, "max_value")
