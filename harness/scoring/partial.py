"""The finished trials of an unfinished experiment: of a run that was stopped, or one shard's share of a grid.

They are kept in a folder of their own inside a bundle, so whatever reads results never takes them for one.
"""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, Self

from harness.bundle import UNFINISHED, Result, result_files
from harness.core.entries import Source
from harness.core.files import digest
from harness.core.interface import Values
from harness.data.splits import splits_by_name
from harness.metrics.scores import best_trial
from harness.records.trial import Record, Trial
from harness.scoring.rankings import as_searched
from harness.scoring.results import ALTERED_FOLDS, ScoredResult, with_scores
from harness.scoring.unfinished import Unfinished
from harness.scoring.validity import check_results


class PartialResult(Record):
    format: Literal[1] = 1
    # Its `evaluation` has every finished trial, since none has won yet. It has no `search` and no `scores`.
    finished: Result
    # How many trials the whole experiment has.
    trials: int
    # The whole experiment trains each of these points on each of these splits. Both are empty if that is not known.
    points: list[Values]
    splits: list[str]

    @property
    def file_name(self) -> str:
        """Within a bundle. It differs between shards, so that their bundles can be copied into one."""
        return f"{UNFINISHED}/{self.finished.file_name.removesuffix('.json')}-{self.finished.seal[:8]}.json"

    @property
    def progress(self) -> Unfinished:
        result = self.finished
        return Unfinished.of(result.experiment, self.trials, list(filter(_has_run, result.evaluation)), result.truth)

    def joined(self, other: Self) -> Self:
        """Where both have a trial, this one's stays unless it failed. Scores play no part in that."""
        first, second = self.finished, other.finished
        trials: dict[str, Trial] = {}
        for trial in sorted(first.evaluation + second.evaluation, key=_has_run, reverse=True):
            trials.setdefault(trial.spec.key, trial)
        both = {"evaluation": [trials[key] for key in sorted(trials)], "truth": second.truth | first.truth}
        return self.model_copy(update={"finished": first.model_copy(update=both)})

    def whole(self) -> Result | None:
        """The result that one undisturbed run gives, if every trial is here."""
        scored = ScoredResult(self.finished)
        found = {digest(trial.spec.hyperparameters, trial.spec.split): trial for trial in self.finished.evaluation}
        by_split = [[found.get(digest(point, split)) for point in self.points] for split in self.splits]
        if not (self.points and self.splits and all(map(all, by_split))):
            return None
        searches: list[tuple[list[Trial], list[Trial]]] = []
        for tried in (list(filter(None, trials)) for trials in by_split):
            winner = best_trial(tried, list(map(scored.objective, tried)))
            searches.append((tried, [winner] if winner else []) if len(tried) > 1 else ([], tried))
        truth = {split: self.finished.truth[split] for split in self.splits if split in self.finished.truth}
        return concluded(self.finished.model_copy(update={"truth": truth}), searches)

    def is_within(self, result: Result) -> bool:
        """Whether the result holds these very trials, so that this adds nothing to it."""
        held = {as_searched(trial, result).model_dump_json() for trial in result.trials}
        trials = filter(_has_run, self.finished.evaluation)
        return all(as_searched(trial, self.finished).model_dump_json() in held for trial in trials)


def concluded(result: Result, searches: Sequence[tuple[list[Trial], list[Trial]]]) -> Result:
    """A copy with its scores, and with these trials: of each search those that it tried, and those of its winner."""
    errors = (trial.error for tried, scored in searches for trial in scored or tried if trial.error)
    trials = {
        "search": [as_searched(trial, result) for tried, _ in searches for trial in tried],
        "evaluation": [trial for _, scored in searches for trial in scored],
    }
    return with_scores(result.model_copy(update=trials | {"error": result.error or next(errors, None)}))


def partial_files(bundle: Path) -> list[Path]:
    return result_files(bundle / UNFINISHED)


def join(partials: Iterable[PartialResult]) -> list[PartialResult]:
    """One for each experiment, with the trials of all its parts."""
    joined: dict[str, PartialResult] = {}
    for partial in partials:
        name = partial.finished.file_name
        joined[name] = joined.get(name, partial).joined(partial)
    return [joined[name] for name in sorted(joined)]


def completed(partials: Iterable[PartialResult]) -> list[Result]:
    """The results of those experiments whose parts are all here."""
    return [result for partial in join(partials) if (result := partial.whole())]


def still_needed(partials: Sequence[PartialResult], results: Collection[Result]) -> list[PartialResult]:
    """Those that wait for other parts, and hold a trial that these results lack."""
    done, by_name = {result.file_name for result in completed(partials)}, defaultdict(list)
    for result in results:
        by_name[result.file_name].append(result)
    return [
        partial
        for partial in partials
        if (name := partial.finished.file_name) not in done and not any(map(partial.is_within, by_name[name]))
    ]


def without_result(partials: Iterable[PartialResult], results: Collection[Result]) -> list[PartialResult]:
    """One for each experiment that has no whole result among these."""
    whole = {result.file_name for result in results if not result.error}
    return [partial for partial in join(partials) if partial.finished.file_name not in whole]


def for_claims(partials: Sequence[PartialResult], sources: Mapping[str, Source]) -> list[ScoredResult]:
    """Their trials with the caveats that a result would have, to be matched with published rows and nothing else."""
    found = check_results({partial.file_name: partial.finished for partial in partials}, sources, lambda _: None)
    for scored in found:
        scored.place = sys.maxsize  # Where a result holds the same trial, that one counts.
        splits = splits_by_name(scored.track.fixed_search_folds)
        for name, split_digest in {(trial.spec.split, trial.spec.split_digest) for trial in scored.trials}:
            split = splits.get(name)
            if not (split and (split.digest, split.held_out) == (split_digest, scored.result.truth.get(name))):
                scored.caveats.append(ALTERED_FOLDS)
    return found


def _has_run(trial: Trial) -> bool:
    return trial.status != "failed"
