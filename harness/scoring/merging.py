"""Merges results into those that are kept. Their order matters, because the first of an experiment holds its row."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from harness.bundle import Result
from harness.core.files import digest
from harness.metrics.scores import track_metric
from harness.scoring.conflicts import agree
from harness.scoring.results import ScoredResult, source_aliases


def in_order(results: Mapping[str, Result], seals: Sequence[str] = ()) -> dict[str, Result]:
    """One folder's results, by file name, in the order in which they were kept. `seals` is its record of that order.

    Those without a record come last. Among them, the first of an experiment is the one that got its usual file name.
    """
    places = {seal: place for place, seal in enumerate(dict.fromkeys(seals))}

    def order(file: str) -> tuple[int, bool, float, str]:
        result = results[file]
        place = places.get(result.seal) if places else None
        merit = _merit(ScoredResult(result, file)) if place is None else 0
        return len(places) if place is None else place, file != result.file_name, merit, file

    return {file: results[file] for file in sorted(results, key=order)}


def worst_first(results: Iterable[Result]) -> list[Result]:
    """The order of results that arrive together, so that neither more reruns nor their order can raise a score."""
    return sorted(results, key=lambda result: (_merit(ScoredResult(result)), digest(result.model_dump())))


def merge(kept: Mapping[str, Result], added: Iterable[Result]) -> dict[str, Result]:
    """By file name, in the order given. A copy is left out, and a finished result replaces a failed one."""
    merged: dict[str, Result] = {}
    files_of: dict[str, list[str]] = defaultdict(list)
    given = [*kept.items(), *((None, result) for result in added)]
    aliases = source_aliases((result for _, result in given), {})
    for file, result in given:
        same_key = files_of[ScoredResult(result, aliases=aliases).key]
        for name in same_key:
            if _predicts_the_same(merged[name], result):
                merged[name] = merged[name].model_copy(update=wording(result, merged[name]))
        if any(is_copy(merged[name], result) for name in same_key):
            continue
        if failed := next((name for name in same_key if _is_superseded(merged[name])), None):
            del merged[failed]  # It gives up its file name, but not an early place in the order.
            merged[failed] = result
        elif not (same_key and _is_superseded(result)):
            if file is None:
                taken = result.file_name in merged or result.file_name in kept
                ending = f"_{digest(result.model_dump())[:8]}.json" if taken else ".json"
                file = result.file_name.removesuffix(".json") + ending
            merged[file] = result
            same_key.append(file)
    return merged


def wording(new: Result, known: Result) -> dict[str, str]:
    """The credit and the description of a newer result, or else those that are known."""
    return {"credit": new.credit or known.credit, "description": new.description or known.description}


def is_copy(known: Result, new: Result) -> bool:
    """Whether both come from one training. Training again takes other times, even where it predicts the same."""
    first, second = ([(trial.seconds, trial.provenance) for trial in result.trials] for result in (known, new))
    return first == second and _predicts_the_same(known, new)


def _merit(scored: ScoredResult) -> float:
    return -math.inf if scored.value is None else track_metric(scored.track, scored.track.metric).sign * scored.value


def _is_superseded(result: Result) -> bool:
    """Whether it failed or is outdated, so that any other run of its experiment replaces it."""
    return bool(result.error) or any(trial.outdated for trial in result.evaluation)


def _predicts_the_same(known: Result, new: Result) -> bool:
    trials = known.search + known.evaluation, new.search + new.evaluation
    return all(map(agree, *trials)) and _without_predictions(known) == _without_predictions(new)


def _without_predictions(result: Result) -> tuple[object, ...]:
    """What a copy must share with the original, so that an edited one is never merged with it."""
    # Releases hash one source differently, so only the sources that differ from the experiment's are compared.
    other_sources = {trial.spec.entry_source for trial in result.trials} - {result.experiment.entry_source}
    trials = [
        (trial.spec.identity() | {"entry_source": None}, trial.predictions.keys())
        for trial in result.search + result.evaluation
    ]
    misstated = ScoredResult(result).misstated().keys()
    declared = result.declarations.identity
    return trials, other_sources, result.truth, result.error, _is_superseded(result), misstated, declared
