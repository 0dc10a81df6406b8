"""What a trial costs, in floating-point operations. It follows from the entry and the split, on any machine alike."""

import math
from typing import NamedTuple

import numpy as np

from harness.core.interface import Values
from harness.data.splits import Split
from harness.experiments.study import EntryProfile, Study, TrialSize
from harness.search.halving import WHOLE, Rung

# Moving a sample about costs this much, however little a model computes with it.
_FLOP_TO_HANDLE_A_SAMPLE = 2e6
# A step costs as much as this many more samples would. Costs are relative to a batch of 128.
_SAMPLES_A_STEP, _USUAL_BATCH = 8, 128


class Work(NamedTuple):
    """What one trial is likely to do."""

    # Whole numbers add up alike in every version of Python.
    cost: int
    epochs: float
    # In all parts of its split.
    samples: int


def trial_work(study: Study, point: Values | None, split: Split, rung: Rung = WHOLE) -> Work:
    """`point` is None where a search has yet to choose it."""
    size = study.profile.size_at(point)
    epochs = max(min(likely_epochs(study, size, split), rung.stop or math.inf) - rung.start, 1)
    return Work(round(epoch_cost(study.profile, size, split) * epochs), epochs, samples_in(split))


def samples_in(split: Split) -> int:
    return sum(len(part.ids) for part in split.parts.values())


def epoch_cost(profile: EntryProfile, size: TrialSize, split: Split) -> float:
    """Validating a sample costs a third of training on it."""
    validation = split.held_out.get("validation")
    samples = training_samples(profile, split) + len(validation.ids if validation else []) / 3
    for_steps = (1 + _SAMPLES_A_STEP / size.batch_size) / (1 + _SAMPLES_A_STEP / _USUAL_BATCH)
    return (size.flop + _FLOP_TO_HANDLE_A_SAMPLE) * samples * for_steps


def likely_epochs(study: Study, size: TrialSize, split: Split) -> float:
    """With early stopping, the geometric mean of the fewest and the most, which is off by the least factor at worst."""
    most, patience = min(size.epochs, study.experiment.limits.epochs or size.epochs), study.profile.patience
    if patience is None or "validation" not in split.held_out:
        return most
    return math.sqrt(most * min(most, patience + 1))


def training_samples(profile: EntryProfile, split: Split) -> int:
    if profile.balance and split.copies:
        return int(np.take(split.copies, split.train.array()[:, 0].astype(int)).sum())
    return len(split.train.ids)


def work_of(study: Study) -> list[Work]:
    """Of each trial of its workload."""
    known: dict[tuple[TrialSize, str, Rung], Work] = {}
    found = []
    for point, split, rung in study.workload():
        if (key := (study.profile.size_at(point), split.name, rung)) not in known:
            known[key] = trial_work(study, point, split, rung)
        found.append(known[key])
    return found


def costs(study: Study) -> list[int]:
    return [work.cost for work in work_of(study)]


def point_costs(study: Study) -> list[int]:
    """Of each of `own_points`, on all its splits."""
    of_trials, points = costs(study), len(study.own_points)
    return [sum(of_trials[index::points]) for index in range(points)]
