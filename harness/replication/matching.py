"""Matches stored trials to the rows of a published table, and compares the table as a whole."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from harness.core.files import digest
from harness.core.interface import Values
from harness.experiments.published import Publication, published_rows
from harness.metrics.bootstrap import Estimate
from harness.metrics.scores import Scores, mean
from harness.records.trial import FULL_PRECISION, Trial
from harness.scoring.results import ScoredResult
from harness.search.halving import was_stopped
from harness.tasks.base import Track


@dataclass
class MatchedRuns:
    """The runs that repeat one published row."""

    # The comparable ones, by seed. Each has one trial a fold.
    runs: dict[int, list[tuple[ScoredResult, list[Trial]]]] = field(default_factory=lambda: defaultdict(list))
    # Whether there is a run that is not comparable.
    attempted: bool = False

    def keep_one_precision(self) -> None:
        """Runs in reduced precision count only where there is none in full precision."""
        full = {
            seed: [run for run in runs if run[0].result.precision == FULL_PRECISION] for seed, runs in self.runs.items()
        }
        self.runs = {seed: runs for seed, runs in full.items() if runs} or self.runs

    def by_seed(self) -> dict[int, Scores]:
        return {seed: mean([scored.mean_scores(trials) for scored, trials in runs]) for seed, runs in self.runs.items()}

    def estimate(self, metric: str) -> Estimate:
        def of_run(scored: ScoredResult, trials: list[Trial]) -> Estimate:
            return Estimate.mean([scored.estimate(metric, trial) for trial in trials])

        return Estimate.mean([Estimate.mean([of_run(*run) for run in runs]) for runs in self.runs.values()])

    def first_trial(self) -> Trial | None:
        """Of the lowest seed."""
        return self.runs[min(self.runs)][0][1][0] if self.runs else None


@dataclass(frozen=True)
class Topology:
    # The parameters of the published layers, as built here.
    parameters: int | None
    # What a search like the published one chose, with the lowest seed.
    winner: Values | None


@dataclass(frozen=True)
class Reproduction:
    # Spearman's, between the published and measured values of the track's metric.
    rank_correlation: float | None
    rows_measured: int
    topologies: dict[str, Topology]


def match_runs(track: Track, about: Publication, results: Sequence[ScoredResult]) -> dict[str, MatchedRuns]:
    """By the row's name, with /searched after it for the winner of a search like the published one.

    `results` are in the order in which they were kept.
    """
    matched: dict[str, MatchedRuns] = defaultdict(MatchedRuns)
    rows, splits = published_rows(track.name), track.scored_splits
    by_setting = {digest(row.entry, row.axes, row.hyperparameters): row.name for row in rows}
    counted = set()
    for scored in results:
        experiment = scored.experiment
        runs: dict[str, list[Trial]] = defaultdict(list)
        for trial in scored.trials:
            subject = by_setting.get(digest(experiment.entry, experiment.axes, trial.spec.hyperparameters))
            if subject and trial.spec.split in splits and not was_stopped(experiment, trial):
                runs[subject].append(trial)
        for row in rows if about.search_trials and scored.result.search else []:
            if (row.entry, row.axes) == (experiment.entry, experiment.axes):
                if _searched_as_published(scored, about):
                    runs[f"{row.name}/searched"] = scored.result.evaluation
                else:
                    matched[f"{row.name}/searched"].attempted = True
        for subject, trials in runs.items():
            if scored.caveats:
                matched[subject].attempted = True
            elif not scored.result.error and sum(track.scored in trial.predictions for trial in trials) == len(splits):
                # Experiments can share trials, as a grid does with its published winner. Those kept first count.
                settings = scored.variant if subject.endswith("/searched") else scored.result.precision
                if (subject, experiment.seed, settings) not in counted:
                    counted.add((subject, experiment.seed, settings))
                    matched[subject].runs[experiment.seed].append((scored, trials))
    for row_runs in matched.values():
        row_runs.keep_one_precision()
    return matched


def reproduction(track: Track, about: Publication, matched: Mapping[str, MatchedRuns]) -> Reproduction:
    rows = published_rows(track.name)
    measured = [mean(list(matched[row.name].by_seed().values())).get(track.metric) for row in rows]
    table = pd.DataFrame({"published": [row.scores[track.metric] for row in rows], "measured": measured}).dropna()
    correlation = table.corr("spearman", min_periods=3).to_numpy()[0, 1]
    topologies = {}
    for row in rows if about.topologies else []:
        built, chosen = matched[row.name].first_trial(), matched[f"{row.name}/searched"].first_trial()
        topologies[row.name] = Topology(
            built.parameters if built else None, chosen.spec.hyperparameters if chosen else None
        )
    return Reproduction(None if pd.isna(correlation) else round(float(correlation), 6), len(table), topologies)


def _searched_as_published(scored: ScoredResult, about: Publication) -> bool:
    finished = sum(trial.status != "failed" for trial in scored.result.search)
    adaptive = scored.experiment.search.adaptive
    return adaptive and finished == about.search_trials and not scored.experiment.hyperparameters
