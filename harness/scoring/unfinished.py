"""How far an experiment had come when its run was stopped, or its shard had done its share."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Self

from harness.core.interface import Values
from harness.metrics.scores import metric_name, objective, score_trial, track_metric
from harness.records.experiment import Experiment
from harness.records.trial import LabelledIds, Part, Trial
from harness.tasks import get_track, track_of


@dataclass(frozen=True)
class Unfinished:
    id: str
    seed: int
    synthetic: bool
    finished: int = 0
    # None if the run stopped before it had planned them.
    trials: int | None = None
    # The track's objective on validation data: the best in each fold that has begun, averaged over those folds.
    best: float | None = None
    # Empty where the folds have different ones.
    best_hyperparameters: Values = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        experiment: Experiment,
        planned: int,
        finished: Sequence[Trial],
        truth: Mapping[str, dict[Part, LabelledIds]],
    ) -> Self:
        track, by_fold = track_of(experiment), defaultdict(list)
        metric = track_metric(track, track.objective)
        for trial in finished:
            scores = score_trial(trial, truth.get(trial.spec.split, {}), "validation", only=metric)
            if (value := objective(track, scores)) is not None:
                by_fold[trial.spec.split].append((value, trial.spec.hyperparameters))
        leaders = [max(pairs, key=lambda pair: pair[0]) for pairs in by_fold.values()]
        best = metric.sign * fmean(value for value, _ in leaders) if leaders else None
        point = leaders[0][1] if leaders and all(point == leaders[0][1] for _, point in leaders) else {}
        return cls(experiment.id, experiment.seed, experiment.synthetic, len(finished), planned, best, point)

    @property
    def progress(self) -> str:
        return f"{self.finished}" + ("" if self.trials is None else f" of {self.trials}")

    @property
    def summary(self) -> str:
        best = f", and the best so far has {self.best_score}" if self.best_score else ""
        return f"{self.id}, seed {self.seed}: {self.progress} trials have finished{best}."

    @property
    def best_score(self) -> str:
        track = get_track(self.id.partition("/")[0])
        return "" if self.best is None else f"validation {metric_name(track.name, track.objective)} {self.best:.3f}"
