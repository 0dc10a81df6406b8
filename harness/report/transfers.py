"""Sets a kept model's score on another track beside its score at home, both on the classes that they share."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.metrics.bootstrap import Estimate, Interval
from harness.metrics.scores import mean
from harness.records.model import trial_name
from harness.report.rows import ScoredRow
from harness.scoring.results import ScoredResult


@dataclass(frozen=True)
class Transfer:
    """The row of an evaluated model, with what its own run scored. That is None if the run's results are not here."""

    id: str
    # The id of the model's own experiment.
    model: str
    metric: str
    classes: list[str]
    samples: int
    value: float | None
    home: float | None
    # `value` less `home`.
    difference: float | None
    # By the names of those three. A row that has caveats has none.
    intervals: dict[str, Interval]
    # The AUC of each class.
    by_class: dict[str, float | None]
    home_by_class: dict[str, float | None]
    # Those of the model's own results that its row does not have.
    home_caveats: list[str]


def transfer_of(scored: ScoredRow, results: Sequence[ScoredResult]) -> Transfer:
    """The model's own trials are looked for among `results`, which may be repeats."""
    row, track, origin = scored.row, scored.seeds[0].track, scored.seeds[0].experiment.origin
    assert origin
    away = [seed.scored_on([trial]) for seed in scored.seeds for trial in seed.result.evaluation]
    home = _own_trials(scored, origin.id, results)
    shared = [trial.on_classes(origin.classes) for trial in home]
    before, intervals = _mean(shared, row.metric), {}
    if scored.is_comparable:
        estimates = {"value": scored.estimate(row.metric)}
        if before is not None:
            estimates["home"] = Estimate.mean([own.estimate(row.metric, *own.result.evaluation) for own in shared])
            estimates["difference"] = estimates["value"] - estimates["home"]
        intervals = {name: estimate.interval for name, estimate in estimates.items()}
    by_class, home_by_class = (
        {name: _mean([trial.on_classes([name]) for trial in side], "auc") for name in origin.classes}
        for side in (away, shared)
    )
    return Transfer(
        id=row.id,
        model=origin.id,
        metric=row.metric,
        classes=list(origin.classes),
        samples=sum(len(truth[track.scored].ids) for truth in scored.seeds[0].result.truth.values()),
        value=row.value,
        home=before,
        difference=None if before is None or row.value is None else round(row.value - before, 9),
        intervals=intervals,
        by_class=by_class,
        home_by_class=home_by_class,
        home_caveats=sorted({note for own in home for note in own.caveats} - {*origin.caveats, *row.caveats}),
    )


def _own_trials(scored: ScoredRow, model: str, results: Sequence[ScoredResult]) -> list[ScoredResult]:
    """The stored trial of each of the model's members, each as a result of its own. It is empty if any is missing."""
    stored = {
        trial_name(trial): own.scored_on([trial])
        for own in results
        if own.result.experiment.id.split("/")[:2] == model.split("/")[:2] and not own.experiment.origin
        for trial in own.result.evaluation
    }
    names = [name for seed in scored.seeds for name in seed.result.members]
    return [stored[name] for name in names] if stored.keys() >= set(names) else []


def _mean(trials: Sequence[ScoredResult], metric: str) -> float | None:
    return mean([trial.mean_scores() for trial in trials]).get(metric)
