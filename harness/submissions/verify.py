"""Verifies results: scores their predictions against the fixed folds, and may train their winners again."""

import logging
import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from harness.bundle import OUTSIDE, Result
from harness.core.entries import entry_folders, load_entry
from harness.core.errors import InputError
from harness.data.splits import SearchFold, splits_by_name
from harness.data.weights import fetch_weights
from harness.execution.scheduler import train_uncached
from harness.execution.workers import Workers
from harness.experiments.data import TrackData, track_opener
from harness.experiments.profiles import profile_entry
from harness.records.store import DamagedRecordError, read_record
from harness.scoring.merging import in_order
from harness.scoring.repeats import Repeat, join_repeats, repeats_in
from harness.scoring.results import ScoredResult, require_track_classes
from harness.scoring.validity import MISDECLARED, check_results
from harness.submissions.verifications import Status, Verification
from harness.tasks import find_track, get_task
from harness.tasks.own.description import DATASET_FILE
from harness.training.engines import NO_GPU, choose_engine
from harness.training.job import jobs_to_repeat

_LACKS_A_PACKAGE = re.compile("ModuleNotFoundError|pip install")

log = logging.getLogger(__name__)


@dataclass
class VerifyReport:
    file: str
    # None if it fails.
    status: Status | None = None
    seal: str | None = None
    value: float | None = None
    retrained: float | None = None
    problems: list[str] = field(default_factory=list)
    # Whether it got as far as training. If it then fails, the fault is the result's, not that of missing code or data.
    attempted: bool = False
    # How training it again came out.
    retraining: Repeat | None = None
    # How it compares with the result that it repeats, if it repeats one.
    repeat: Repeat | None = None

    def verification(self) -> Verification | None:
        """What a leaderboard records. A fault that shows without training is left out, as every rebuild finds it."""
        status = self.status or ("failed" if self.attempted else None)
        return Verification(status=status, retrained=self.retrained) if status else None


class Verifier:
    """Verifies result files. `home` holds entries/, and it and `data` are needed only to retrain."""

    def __init__(self, retrain: bool, home: Path, data: Path | None) -> None:
        self.retrain, self.home = retrain, home
        # Results on a user's own data set carry its labels and folds. Given its folder, they must be those there.
        self._own = find_track(data) if data and (data / DATASET_FILE).is_file() else None
        self._data_of = {synthetic: track_opener(synthetic, data, may_read=True) for synthetic in (False, True)}

    def verify(self, paths: Sequence[Path], order: Sequence[str] = ()) -> list[VerifyReport]:
        """One report a file. They are checked together, since the variants of an entry share its tuning budget.

        `order` is their folder's record of the order in which they were kept.
        """
        results, reports = {}, {}
        for path in paths:
            try:
                require_track_classes(result := read_record(path, Result), path.name)
                results[path.name] = result
            except DamagedRecordError as error:
                reports[path.name] = VerifyReport(path.name, problems=[str(error)])
        checked = check_results(in_order(results, order), {}, self._search_folds)
        reports |= {scored.file: self._verify(scored) for scored in checked}
        for repeat in repeats_in(join_repeats(checked)):
            reports[repeat.file].repeat = repeat
        return [reports[path.name] for path in paths]

    def _search_folds(self, scored: ScoredResult) -> list[SearchFold] | None:
        track, experiment = scored.track, scored.experiment
        reference = TrackData(track.reference_data, track.fixed_search_folds)
        data = self._data_of[True](track) if experiment.synthetic else reference
        return data.limited(experiment.limits) if data.fingerprint == scored.result.data else None

    def _verify(self, scored: ScoredResult) -> VerifyReport:
        report = VerifyReport(scored.file, seal=scored.result.seal, value=scored.value, problems=list(scored.problems))
        if scored.search_folds is None:
            report.problems = ["It was made on partial or altered data, not on the reference data set."]
        elif self._own and scored.experiment.dataset not in ("", self._own.version):
            report.problems = [f"It was made on other records, labels or folds than {self._own.name} has now."]
        elif self.retrain and scored.experiment.entry_source == OUTSIDE:
            log.info("%s was trained outside the harness, so it cannot be trained again.", scored.experiment.id)
        elif self.retrain and (origin := scored.experiment.origin):
            log.info("%s holds no training. To train its model again, verify %s.", scored.experiment.id, origin.id)
        elif self.retrain and not report.problems:
            report.problems += self._retrain(scored, scored.search_folds, report)
        if not report.problems:
            report.status = "re-scored" if report.retrained is None else "re-trained"
        return report

    def _retrain(self, scored: ScoredResult, search_folds: Sequence[SearchFold], report: VerifyReport) -> list[str]:
        """Trains the winners again, notes that and the new score in `report`, and returns the problems."""
        experiment, winners = scored.experiment, scored.result.evaluation
        folder = entry_folders(self.home).get(experiment.entry)
        entry = load_entry(folder) if folder else None
        if entry is None or experiment.entry_source not in (entry.source, entry.facts.bytes_hash):
            place = self.home / "entries" / experiment.entry
            return [f"{place} does not hold the code that made it. Give --in the folder that does."]
        if entry.card.identity != scored.result.declarations.identity:
            report.attempted = True
            return [str(MISDECLARED.problem)]
        try:
            fetch_weights(entry.name, entry.card)
        except InputError as error:  # The other results may need no download.
            return [str(error)]
        if experiment.dataset and not self._own:
            return ["It cannot be trained again without its records. Give --data that data set's folder."]
        if self._data_of[experiment.synthetic](scored.track).fingerprint != scored.result.data:
            return ["It cannot be trained again on the data here. Give --data the whole data set."]
        log.info("Training %s again, with seed %d.", experiment.id, experiment.seed)
        engine, logs = choose_engine(None, None, None).like(winners), get_task(scored.track.task).cache / "verify"
        source, report.attempted = {"entry_source": entry.source}, True
        with closing(Workers(NO_GPU)) as workers:
            profile = profile_entry(experiment.model_copy(update=source), entry, workers.call, engine)
        jobs = jobs_to_repeat(winners, entry, splits_by_name(search_folds))
        trials = train_uncached(jobs, engine, profile.widest_kernel, logs)
        if errors := [trial.error for trial in trials if trial.error]:
            report.attempted = not _LACKS_A_PACKAGE.search(errors[0])
            return [f"Training it again failed. {errors[0]} See {logs}."]
        repeat = report.retraining = Repeat.of(scored, scored.scored_on(trials))
        report.retrained = round(repeat.value, 6)
        problems = [] if repeat.agrees else [f"Trained again, {repeat.summary}"]
        if [trial.parameters for trial in trials] != [trial.parameters for trial in winners]:
            problems.append("Its stated number of parameters is not that of its model.")
        return problems
