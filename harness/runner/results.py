"""Takes a study from its trials to its result, and keeps a run's bundle current."""

import logging
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from harness.bundle import OUTSIDE, Result, write_result
from harness.runner.folder import publishing
from harness.runner.plan import StudyPlan
from harness.runner.study import Study
from harness.runner.supply import Supply
from harness.runner.surveys import build_log
from harness.runner.workers import CallFailedError
from harness.runner.workspace import Workspace
from harness.scoring.assessment import with_scores
from harness.store import read_record
from harness.tasks.splits import Round
from harness.trial import Trial

log = logging.getLogger(__name__)


def conduct(
    workspace: Workspace, supply: Supply, searches: ThreadPoolExecutor, study: Study, plan: StudyPlan | None
) -> Result:
    name = study.cell.experiment.id
    if plan is None:
        supply.count("failed")
        log.error("%s cannot be built. %s See %s.", name, study.survey.error, build_log(study.cell))
        return _result(study, [], [], study.survey.error)

    def search(round_: Round) -> tuple[list[Trial], list[Trial]]:
        return study.conduct(round_, partial(supply.obtain, study, plan), workspace.suggest)

    searched: list[Trial] = []
    evaluated: list[Trial] = []
    errors = []
    try:
        for tried, scored in searches.map(search, study.searches):
            searched += tried
            evaluated += scored
            errors += [trial.error for trial in scored or tried if trial.error]
    except CallFailedError as failure:
        supply.count("failed")
        log.error("%s: the search failed. %s", name, failure)
        errors = [f"The search failed. {failure}"]
    return _result(study, searched, evaluated, errors[0] if errors else None)


def _result(study: Study, searched: list[Trial], evaluated: list[Trial], error: str | None) -> Result:
    used = {trial.spec.split for trial in searched + evaluated}
    splits = [split for round_ in study.rounds for split in (round_.search, *round_.evaluation)]
    result = Result(
        experiment=study.cell.experiment,
        credit=study.cell.entry.card.credit,
        description=study.cell.entry.card.description,
        data=study.data,
        truth={split.name: split.held_out for split in splits if split.name in used},
        search=[_without_test(trial) for trial in searched],
        evaluation=evaluated,
        error=error,
    )
    return with_scores(result)


def _without_test(trial: Trial) -> Trial:
    """Test scores of the points that lost would only tempt a choice by them."""
    kept = {part: values for part, values in trial.predictions.items() if part != "test"}
    return trial.model_copy(update={"predictions": kept})


def settle(bundle: Path, results: list[Result], in_matrix: set[str]) -> None:
    """Makes the bundle show the matrix, given by its stems, as it is now. What leaves it is still in the store."""
    written = {result.file_name: result for result in results}
    untouched = in_matrix - {result.experiment.stem for result in results}
    with publishing(bundle.parent):
        present = {path.name: path for path in bundle.glob("*_seed*_*_*.json")}
        # Another matrix that shares the folder may have removed some.
        for name in written.keys() - present.keys():
            write_result(bundle, written[name])
        for name, path in present.items():
            stale = name not in written and name.rpartition("_")[0] not in untouched
            # No store holds a result that `harness score` has put there.
            if stale and read_record(path, Result).experiment.entry_source != OUTSIDE:
                log.info("%s leaves the leaderboard: this matrix lacks it, or its entry or data has changed.", name)
                path.unlink()
