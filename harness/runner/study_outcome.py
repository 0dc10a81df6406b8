"""Gathers a study's trials as its batches end, and makes its result of them, or else its partial result."""

from dataclasses import replace

from harness.bundle import Result
from harness.core.errors import CallFailedError
from harness.core.interface import Values
from harness.data.splits import Split
from harness.experiments.order import Batch
from harness.experiments.plan import StoredTrials
from harness.experiments.profiles import build_log
from harness.experiments.study import Evaluate, SearchTrials, Study, Suggest
from harness.records.trial import Trial
from harness.scoring.partial import PartialResult, concluded
from harness.search.halving import WHOLE, Rung
from harness.tasks import dataset_of, track_of


class StudyOutcome:
    """Its batches may run in several threads."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._trials: dict[str, Trial] = {}
        # By the name of the search's split.
        self._searches: dict[str, SearchTrials] = {}
        self._search_failure: str | None = None

    def run(self, batch: Batch, evaluate: Evaluate, suggest: Suggest) -> None:
        def evaluate_and_note(wanted: list[tuple[Values, Split]], rung: Rung = WHOLE) -> list[Trial]:
            trials = evaluate(wanted, rung)
            self._trials.update({trial.spec.key: trial for trial in trials})
            return trials

        if batch.search is None:
            evaluate_and_note([(point, split) for point in batch.points for split in self._study.scored_splits])
        elif not self._search_failure:  # An oracle that has failed in one fold would fail in the others.
            try:
                self._searches[batch.search.search.name] = self._study.run_search(
                    batch.search, evaluate_and_note, suggest
                )
            except CallFailedError as failure:
                self._search_failure = str(failure)

    def tried(self, batch: Batch) -> list[Trial]:
        """By the batch's search, once that has ended."""
        return self._searches.get(batch.search.search.name, ([], []))[0] if batch.search else []

    @property
    def failure(self) -> str | None:
        """A sentence on why it has no score, where that is no trial's fault."""
        experiment = self._study.experiment
        if error := self._study.profile.error:
            return f"{experiment.id} cannot be built. {error} See {build_log(experiment)}."
        return self._search_failure and f"{experiment.id}: the search failed. {self._search_failure}"

    @property
    def has_ended(self) -> bool:
        """Whether this run has done all its share."""
        study = self._study
        if self.failure:
            return True
        return (
            len(self._trials) == len(study.workload())
            if study.own_points
            else len(self._searches) == len(study.searches)
        )

    def result(self) -> Result | None:
        """None unless this run has done the whole experiment."""
        study = self._study
        if error := study.profile.error:
            return concluded(self._holding([], error), [])
        if not self.has_ended:
            return None
        if study.own_points:
            return self._partial(list(self._trials.values())).whole()
        searches = [self._searches[name] for fold in study.searches if (name := fold.search.name) in self._searches]
        trials = [trial for tried, scored in searches for trial in tried + scored]
        failure = self._search_failure and f"The search failed. {self._search_failure}"
        return concluded(self._holding(trials, failure), searches)

    def partial(self, stored: StoredTrials) -> PartialResult | None:
        """With all that the run's folder has of the experiment, from other shards too. None if that is nothing."""
        in_store = stored.of_study(replace(self._study, share=None))
        trials = self._trials | {trial.spec.key: trial for trial in in_store}
        return self._partial([trials[key] for key in sorted(trials)]) if trials else None

    def _partial(self, trials: list[Trial]) -> PartialResult:
        whole = replace(self._study, share=None)
        splits = [split.name for split in whole.scored_splits if whole.own_points]
        finished = self._holding(trials)
        return PartialResult(finished=finished, trials=len(whole.workload()), points=whole.own_points, splits=splits)

    def _holding(self, trials: list[Trial], error: str | None = None) -> Result:
        study, used = self._study, {trial.spec.split for trial in trials}
        return Result(
            experiment=study.experiment,
            source=study.entry.facts,
            credit=study.entry.card.credit,
            description=study.entry.card.description,
            data=study.data,
            truth={name: split.held_out for name, split in study.splits.items() if name in used},
            search=[],
            evaluation=trials,
            error=error,
            dataset=dataset_of(track_of(study.experiment)),
        )
