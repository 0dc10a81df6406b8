"""Finds results that cannot both be right: different code under one name. Those are all kept, and none counts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harness.records.trial import Rankings, Trial
from harness.scoring.results import CHANGED, IN_CONFLICT, ScoredResult

# An estimator's predictions differ this little between machines; a network's differ far more.
ROUNDING = 1e-5


@dataclass(frozen=True)
class Conflict:
    reason: str
    files: list[str]


def mark_conflicts(results: Sequence[ScoredResult]) -> list[Conflict]:
    """Gives each result in a conflict a caveat. A result that has a caveat or an error already is in no conflict.

    Nor is that of a kept model, which is only outdated if its entry has since been trained with other code.
    """
    by_entry, conflicts = defaultdict(list), []
    for scored in results:
        if not (scored.caveats or scored.result.error or scored.experiment.origin):
            by_entry[scored.experiment.entry].append(scored)
    for entry, of_entry in sorted(by_entry.items()):
        if len({scored.experiment.entry_source for scored in of_entry}) > 1:
            conflicts.append(Conflict(f"Different code has the name {entry}", [scored.file for scored in of_entry]))
            for scored in of_entry:
                scored.caveats.append(IN_CONFLICT)
    for scored in (scored for scored in results if scored.experiment.origin and CHANGED not in scored.caveats):
        sources = {trained.experiment.entry_source for trained in by_entry[scored.experiment.entry]}
        if sources and scored.experiment.entry_source not in sources:
            scored.caveats.append(CHANGED)
    return conflicts


def agree(first: Trial, second: Trial, within: float = ROUNDING) -> bool:
    """Whether two trials have the same predictions, in the parts that both predict."""
    if any(isinstance(values, Rankings) for trial in (first, second) for values in trial.predictions.values()):
        within = 0
    shared = first.predictions.keys() & second.predictions.keys()
    pairs = [(first.predictions[part].array(), second.predictions[part].array()) for part in shared]
    return all(left.shape == right.shape and np.abs(left - right).max() <= within for left, right in pairs)
