"""Hyperband's successive halving: all points train for a few epochs, and the best third of them go on, repeatedly.

A stopped trial is an ordinary trial with an epoch limit. Going on from its checkpoint only saves time.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from harness.metrics.scores import merit
from harness.records.experiment import Experiment
from harness.records.trial import Trial

_FACTOR = 3


class Rung(NamedTuple):
    """A stretch of training."""

    # The epochs that came before it.
    start: int = 0
    # The epoch after which it stops. None trains to the end.
    stop: int | None = None


WHOLE = Rung()


def rungs(points: int, epochs: int) -> list[tuple[Rung, int]]:
    """Each rung, with the most points that train in it. They stop after a ninth and a third of the epochs.

    From 81 points on, earlier rungs are added, so that about three points reach the last.
    """
    halvings = 2
    while points >= _FACTOR ** (halvings + 2):
        halvings += 1
    found, start = [], 0
    for power in range(halvings, 0, -1):
        if points > 1 and start < (stop := max(round(epochs / _FACTOR**power), 1)) < epochs:
            found.append((Rung(start, stop), points))
            start, points = stop, math.ceil(points / _FACTOR)
    return [*found, (Rung(start), points)]


def was_stopped(experiment: Experiment, trial: Trial) -> bool:
    """Whether a rung ended it, and not its recipe or a failure. Such a trial cannot win."""
    is_rung = experiment.search.method == "hyperband" and trial.spec.max_epochs != experiment.limits.epochs
    return is_rung and trial.reached_epoch_limit


def best(trials: Sequence[Trial], objectives: Sequence[float | None], count: int) -> list[Trial]:
    """In their given order, which also settles a tie."""
    rows = [row for row, trial in enumerate(trials) if trial.status != "failed"]
    rows.sort(key=lambda row: merit(trials[row], objectives[row]), reverse=True)
    return [trials[row] for row in sorted(rows[:count])]
