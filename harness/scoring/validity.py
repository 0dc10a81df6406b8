"""The one check of whether an experiment may be ranked and compared, for `plan`, `run`, leaderboards and `verify`."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from harness.bundle import OUTSIDE, Result
from harness.core.declarations import DECLARE_WEIGHTS
from harness.core.entries import Source, SourceFacts
from harness.core.errors import some
from harness.data.splits import SearchFold, splits_by_name
from harness.metrics.scores import best_trial
from harness.records.experiment import Experiment
from harness.records.trial import Trial
from harness.scoring.conflicts import agree
from harness.scoring.rankings import as_searched
from harness.scoring.results import ALTERED_FOLDS, CHANGED, MISSTATED, Aliases, ScoredResult, source_aliases
from harness.scoring.tracks import names_apart
from harness.search.halving import was_stopped
from harness.tasks import track_of

# For one entry on a ranked track, in each fold and seed. The paper's grid has 45.
TUNING_BUDGET = 50
MOST_SOURCE_BYTES = 200_000


@dataclass(frozen=True)
class Caveat:
    # A few words for a leaderboard's row.
    note: str
    # The rule that is broken, which fails `verify`. A run that is only labelled, such as a shortened one, has none.
    problem: str | None = None


MISDECLARED = Caveat("altered declarations", "Its declarations are not those of the entry that made it.")


@dataclass(frozen=True)
class Candidate:
    """What is known of an experiment before it trains."""

    experiment: Experiment
    data: str
    # Equal for the seeds of one variant of an entry.
    variant: str
    # The number of trials in its longest search.
    trials: int
    facts: SourceFacts | None

    @cached_property
    def budget_key(self) -> tuple[object, ...]:
        """Equal for those that share a tuning budget. A shortened or synthetic run does not use that of a full one."""
        experiment = self.experiment
        return experiment.track, experiment.entry, experiment.entry_source, *run_caveats(experiment, self.data)


def check_candidates(candidates: Sequence[Candidate]) -> list[list[Caveat]]:
    """The caveats of each. Variants of an entry are checked together, because they share its budget."""
    trials: dict[object, dict[str, int]] = defaultdict(dict)
    for candidate in sorted(candidates, key=lambda candidate: candidate.trials):
        if not candidate.experiment.origin:
            trials[candidate.budget_key][candidate.variant] = candidate.trials or 1
    found = [list(run_caveats(candidate.experiment, candidate.data)) for candidate in candidates]
    for candidate, caveats in zip(candidates, found, strict=True):
        if origin := candidate.experiment.origin:
            caveats += [Caveat(f"model's run: {note}") for note in origin.caveats]
            if origin.own_samples:
                caveats.append(Caveat(f"no outside test: {origin.own_samples:,} samples are from the model's own data"))
            caveats += undeclared_weights(candidate.facts)
        elif track_of(candidate.experiment).ranked:
            caveats += [*_over_budget(trials[candidate.budget_key].values()), *undeclared_weights(candidate.facts)]
    return found


def undeclared_weights(facts: SourceFacts | None) -> Iterator[Caveat]:
    """What an entry's files show. A trial that goes on to read such weights fails by itself."""
    # An entry that declares weights may hand them to a library through such a call.
    if facts and facts.pretrained_calls and not facts.declarations.weights:
        yield Caveat(
            "undeclared weights",
            f"It asks for undeclared pretrained weights, with {some(facts.pretrained_calls)}. {DECLARE_WEIGHTS}",
        )
    if facts and facts.weight_files:
        advice = f"Remove them. {DECLARE_WEIGHTS}"
        yield Caveat("ships weights or data", f"It ships weights or data ({some(facts.weight_files)}). {advice}")
    elif facts and facts.size > MOST_SOURCE_BYTES:
        too_large = f"files exceed {MOST_SOURCE_BYTES // 1000} kB"
        yield Caveat(f"its {too_large}", f"Its {too_large}, which is room for weights. Keep only code.")


def run_caveats(experiment: Experiment, data: str) -> Iterator[Caveat]:
    """How it falls short of a full run on the real data."""
    if experiment.synthetic:
        yield Caveat("synthetic data")
    elif data != track_of(experiment).reference_data:
        yield Caveat("partial or altered data")
    if limits := experiment.limits.model_dump(exclude_none=True):
        yield Caveat("shortened (" + ", ".join(f"{name} ≤ {cap:,}" for name, cap in limits.items()) + ")")


def _over_budget(trials_by_variant: Collection[int]) -> Iterator[Caveat]:
    if (trials := sum(trials_by_variant)) > TUNING_BUDGET:
        several = len(trials_by_variant) > 1
        subject = f"The entry's {len(trials_by_variant):,} variants together have" if several else "Its search has"
        yield Caveat(
            f"exceeds the tuning budget ({trials:,} trials, of {TUNING_BUDGET})",
            f"{subject} {trials:,} trials, which exceeds the tuning budget of {TUNING_BUDGET}.",
        )


def _reference_search_folds(scored: ScoredResult) -> Sequence[SearchFold] | None:
    return None if any(run_caveats(scored.experiment, scored.result.data)) else scored.track.fixed_search_folds


def check_results(
    results: Mapping[str, Result],
    sources: Mapping[str, Source],
    search_folds_of: Callable[[ScoredResult], Sequence[SearchFold] | None] = _reference_search_folds,
    aliases: Aliases | None = None,
) -> list[ScoredResult]:
    """Scores results and gives each its caveats. They come back in the order of their file names.

    `results` is by file name, in the order in which they were kept, and `sources` is today's code by entry.
    `search_folds_of` gives the splits that a result should have run on, or None where they are not known.
    """
    aliases = aliases or source_aliases(results.values(), sources)
    names = names_apart(result.experiment for result in results.values())
    found = [
        ScoredResult(result, file, aliases, place, names.get((result.experiment.track, result.experiment.dataset), ""))
        for place, (file, result) in enumerate(results.items())
    ]
    found.sort(key=lambda scored: scored.file)
    finished = [scored for scored in found if not scored.result.error]
    checked = dict(zip(finished, check_candidates([_candidate(scored, sources) for scored in finished]), strict=True))
    for scored in found:
        scored.search_folds = search_folds_of(scored)
        if scored.result.error:
            caveats = list(run_caveats(scored.experiment, scored.result.data))
            scored.problems.append(f"It has no score: {scored.result.error}")
        else:
            caveats = [*checked[scored], *_inconsistencies(scored)]
        caveats = list(dict.fromkeys([*caveats, *_against_source(scored, sources.get(scored.experiment.entry))]))
        scored.caveats += [caveat.note for caveat in caveats]
        scored.problems += [caveat.problem for caveat in caveats if caveat.problem]
    return found


def _candidate(scored: ScoredResult, sources: Mapping[str, Source]) -> Candidate:
    experiment, facts = scored.experiment, scored.result.source
    if facts is None and (source := sources.get(experiment.entry)) and source.hash == experiment.entry_source:
        facts = source.facts
    return Candidate(experiment, scored.result.data, scored.variant, scored.search_trials, facts)


def _against_source(scored: ScoredResult, source: Source | None) -> Iterator[Caveat]:
    """Where it differs from what today's code would give."""
    if source and source.hash != scored.experiment.entry_source:
        yield Caveat(CHANGED)
    elif source and source.declarations.identity != scored.result.declarations.identity:
        yield MISDECLARED
    if any(trial.outdated for trial in scored.trials):
        yield Caveat("training has changed since")


def _inconsistencies(scored: ScoredResult) -> Iterator[Caveat]:
    """Where a result disagrees with itself or with the folds."""
    result, track, search_folds = scored.result, scored.track, scored.search_folds
    if search_folds is not None and not _follows(scored, search_folds):
        problem = f"Its folds are not those of track {track.name}: samples or labels differ, or a fold is missing."
        yield Caveat(ALTERED_FOLDS, problem)
        return
    if misstated := list(scored.misstated().values()):
        yield Caveat(MISSTATED, f"Its stated scores are not those of its predictions: {some(misstated)}.")
    for spec in (trial.spec for trial in result.search + result.evaluation):
        expected = result.experiment.spec(track.task, spec.hyperparameters, result.data, spec.split, spec.split_digest)
        if _is_rung(result.experiment, spec.max_epochs):
            expected = expected.model_copy(update={"max_epochs": spec.max_epochs})
        if names := [name for name, value in expected if getattr(spec, name) != value]:
            yield Caveat("holds other trials", f"Its trials differ from its experiment in {some(names)}.")
            break
    if search_folds and result.experiment.entry_source != OUTSIDE and (unfair := _unfair_choice(scored, search_folds)):
        yield Caveat("not chosen on validation data", unfair)


def _is_rung(experiment: Experiment, epochs: int | None) -> bool:
    return experiment.search.method == "hyperband" and 0 < (epochs or 0) < (experiment.limits.epochs or math.inf)


def _follows(scored: ScoredResult, search_folds: Sequence[SearchFold]) -> bool:
    """Whether it trained on these splits only, has their labels, and predicts each scored one once."""
    result, splits = scored.result, splits_by_name(search_folds)
    predicted = [trial.spec.split for trial in result.evaluation if scored.track.scored in trial.predictions]
    used = {(trial.spec.split, trial.spec.split_digest) for trial in result.search + result.evaluation}
    return (
        len(predicted) == len(result.evaluation)
        and predicted == [split.name for search_fold in search_folds for split in search_fold.evaluation]
        and used <= {(name, split.digest) for name, split in splits.items()}
        and all(result.truth.get(name) == splits[name].held_out for name, _ in used)
    )


def _unfair_choice(scored: ScoredResult, search_folds: Sequence[SearchFold]) -> str | None:
    """Why the hyperparameters that it is scored with are not the winners of its searches, if they are not."""
    result = scored.result
    if any(was_stopped(result.experiment, trial) for trial in result.evaluation):
        return "It scores a trial that its search had stopped."
    if not result.search:
        alike = all(trial.spec.hyperparameters == result.evaluation[0].spec.hyperparameters for trial in result.trials)
        return None if alike else "Its folds have different hyperparameters, but it holds no search that chose them."
    for search_fold in search_folds:
        tried = [trial for trial in result.search if trial.spec.split == search_fold.search.name]
        tried = [trial for trial in tried if not was_stopped(result.experiment, trial)]
        winner = best_trial(tried, list(map(scored.objective, tried)))
        names = {split.name for split in search_fold.evaluation}
        for trial in (trial for trial in result.evaluation if trial.spec.split in names):
            is_winner = winner and winner.spec.hyperparameters == trial.spec.hyperparameters
            is_same_split = winner and winner.spec.split == trial.spec.split
            if not (winner and is_winner and (not is_same_split or _is_same_trial(winner, trial, result))):
                return "The point that it scores is not the one that won on validation data."
    return None


def _is_same_trial(searched: Trial, scored: Trial, result: Result) -> bool:
    return searched.spec == scored.spec and agree(as_searched(searched, result), as_searched(scored, result))
