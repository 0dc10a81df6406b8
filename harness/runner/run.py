"""Runs a matrix: trains what the store lacks, and writes each experiment's result to the bundle."""

import logging
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from harness.bundle import Result, write_result
from harness.interface import Values
from harness.runner.plan import StudyPlan, plan_study
from harness.runner.progress import Tracker
from harness.runner.study import Study
from harness.runner.workers import CallFailedError
from harness.runner.workspace import Request, Workspace
from harness.tasks.splits import Split
from harness.training.backends import environment
from harness.training.job import Job
from harness.trial import Trial, TrialSpec
from harness.units import duration

log = logging.getLogger(__name__)


@dataclass
class Outcome:
    out: Path
    trained: int = 0
    reused: int = 0
    failed: int = 0

    @property
    def bundle(self) -> Path:
        return self.out / "bundle"


def run(request: Request) -> Outcome:
    with closing(Workspace(request)) as workspace:
        studies = workspace.studies(may_read_data=True)
        plans = {index: plan_study(study, workspace) for index, study in enumerate(studies) if not study.survey.error}
        runner = _Runner(workspace, Tracker(list(plans.values())))
        bundle = runner.outcome.bundle
        bundle.mkdir(parents=True, exist_ok=True)
        trials = sum(plan.trials for plan in plans.values())
        if runner.tracker.to_train:
            log.info("Trials to train with %s: %d of %d", workspace.backend, runner.tracker.to_train, trials)
        written = set()
        with runner.tracker.bars:
            for index, study in enumerate(studies):
                result = runner.conduct(study, plans[index]) if index in plans else runner.unbuildable(study)
                write_result(bundle, result)
                written.add(result.file_name)
        # The bundle shows the matrix as it is now. What leaves it is still in the store.
        skipped = {cell.experiment.stem for cell in workspace.cells} - {one.cell.experiment.stem for one in studies}
        for path in bundle.glob("*_seed*_*_*.json"):
            if path.name not in written and path.name.rpartition("_")[0] not in skipped:
                log.info("%s leaves the leaderboard: the matrix, its entry or the data has changed.", path.stem)
                path.unlink()
        return runner.outcome


class _Runner:
    def __init__(self, workspace: Workspace, tracker: Tracker) -> None:
        self.workspace, self.tracker, self.outcome = workspace, tracker, Outcome(workspace.out)

    def conduct(self, study: Study, plan: StudyPlan) -> Result:
        def evaluate(wanted: list[tuple[Values, Split]]) -> list[Trial]:
            return [self._obtain(study, plan, study.spec(point, split), split) for point, split in wanted]

        searched: list[Trial] = []
        evaluated: list[Trial] = []
        errors = []
        for round_ in study.rounds:
            try:
                tried, scored = study.conduct(round_, evaluate, self.workspace.suggest)
            except CallFailedError as failure:
                self.outcome.failed += 1
                log.error("%s: the search failed. %s", study.cell.experiment.id, failure)
                return _result(study, searched, evaluated, f"The search failed. {failure}")
            searched += tried
            evaluated += scored
            errors += [trial.error for trial in scored or tried if trial.error]
        return _result(study, searched, evaluated, errors[0] if errors else None)

    def unbuildable(self, study: Study) -> Result:
        self.outcome.failed += 1
        build_log = self.workspace.build_log(study.cell)
        log.error("%s cannot be built. %s See %s.", study.cell.experiment.id, study.survey.error, build_log)
        return _result(study, [], [], study.survey.error)

    def _obtain(self, study: Study, plan: StudyPlan, spec: TrialSpec, split: Split) -> Trial:
        if trial := self.workspace.store.get(spec):
            self.outcome.reused += 1
            return trial
        label = f"{study.cell.experiment.id} {split.name}"
        job = Job.of(spec, study.cell.entry.folder, split)
        settings = environment(self.workspace.backend, study.survey.widest_kernel)
        trial_log = self.workspace.out / "logs" / f"{spec.key}.log"
        with self.tracker.trial(label, plan) as advance:
            try:
                trial = self.workspace.workers.call(
                    settings, "harness.training.train:train", (job,), trial_log, advance
                )
            except CallFailedError as failure:
                trial = Trial(spec=spec, status="failed", error=str(failure))
        assert trial
        self.workspace.store.put(trial)
        if trial.provenance:
            self.outcome.trained += 1
            self.tracker.say(f"{label}: {trial.status} in {duration(trial.seconds)} on {trial.provenance.device}")
        else:
            self.outcome.failed += 1
            self.tracker.say(f"{label}: failed. {trial.error} See {trial_log}.")
        return trial


def _result(study: Study, searched: list[Trial], evaluated: list[Trial], error: str | None) -> Result:
    used = {trial.spec.split for trial in searched + evaluated}
    splits = [split for round_ in study.rounds for split in (round_.search, *round_.evaluation)]
    return Result(
        experiment=study.cell.experiment,
        credit=study.cell.entry.card.credit,
        description=study.cell.entry.card.description,
        data=study.data,
        truth={split.name: split.held_out for split in splits if split.name in used},
        search=[_without_test(trial) for trial in searched],
        evaluation=evaluated,
        error=error,
    )


def _without_test(trial: Trial) -> Trial:
    """Test scores of the points that lost would only tempt a choice by them."""
    kept = {part: values for part, values in trial.predictions.items() if part != "test"}
    return trial.model_copy(update={"predictions": kept})
