"""What each Hyperband search stopped, and when."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from harness.core.files import digest
from harness.metrics.scores import metric_name, track_metric
from harness.records.trial import Trial
from harness.report.markdown import Line, number, point, table, text
from harness.report.rows import ScoredRow
from harness.scoring.results import ScoredResult
from harness.search.halving import was_stopped

_MOST_POINTS = 50


def halving_section(rows: Sequence[ScoredRow]) -> Iterator[str]:
    alone = [variant for row in rows for variant in row.variants or [row]]
    searched = [row for row in alone if row.seeds[0].experiment.search.method == "hyperband"]
    if searched := [row for row in searched if row.seeds[0].result.search]:
        yield "## What Hyperband stopped"
        yield (
            "Each point trains for a few epochs, and only the best third go on. These are the points of each entry's "
            "first search. trials.csv has those of every fold and seed."
        )
    for row in searched:
        scored = row.seeds[0]
        split = scored.result.search[0].spec.split
        lines = _lines(scored, split)
        yield f"**{text(row.row.name)}**, seed {scored.experiment.seed}, split {text(split)}:"
        yield table(lines[:_MOST_POINTS])
        if len(lines) > _MOST_POINTS:
            yield f"The other {len(lines) - _MOST_POINTS:,} points are in trials.csv."


def _lines(scored: ScoredResult, split: str) -> list[Line]:
    """The points that came furthest are first."""
    track, by_point = scored.track, defaultdict[str, list[Trial]](list)
    metric = track_metric(track, track.objective)
    for trial in scored.result.search:
        if trial.spec.split == split:
            by_point[digest(trial.spec.hyperparameters)].append(trial)
    won = [trial.spec.hyperparameters for trial in scored.result.evaluation[:1]]

    def outcome(last: Trial) -> str:
        if was_stopped(scored.experiment, last):
            return f"stopped after epoch {last.spec.max_epochs}"
        return "**won**" if last.spec.hyperparameters in won else "finished" if last.status == "done" else last.status

    def score(trial: Trial) -> str:
        value = number(scored.scores(trial, "validation").get(metric.key)) or "–"
        return f"{value} ({trial.epochs or trial.spec.max_epochs or 'last'})"

    ordered = sorted(by_point.values(), key=lambda trials: (len(trials), scored.objective(trials[-1]) or 0))
    return [
        {
            "Hyperparameters": point(trials[0].spec.hyperparameters),
            f"Validation {metric_name(track.name, metric.key)} (epoch)": ", ".join(map(score, trials)),
            "Outcome": outcome(trials[-1]),
        }
        for trials in reversed(ordered)
    ]
