"""One experiment, ready to run: which trials it asks for, in what order, and which point wins."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from harness.core.entries import Entry
from harness.core.errors import InputError, some
from harness.core.files import derive_seed
from harness.core.interface import Values
from harness.data.splits import SearchFold, Split, splits_by_name
from harness.metrics.scores import best_trial, objective, score_trial, track_metric
from harness.records.experiment import Experiment, Search
from harness.records.trial import Trial, TrialSpec
from harness.search import halving
from harness.search.halving import WHOLE, Rung
from harness.search.space import DynamicSpace, History, Space, list_points
from harness.tasks import track_of

MOST_TRIALS_PER_SEARCH = 10_000
_TOO_MANY = f"search: it passes the limit of {MOST_TRIALS_PER_SEARCH:,} trials. Narrow it."


def most_points(search: Search) -> int:
    """A space with no more points than this is tried whole."""
    if (search.trials or 0) > MOST_TRIALS_PER_SEARCH:
        raise InputError(_TOO_MANY)
    return 0 if search.method == "none" else search.trials or MOST_TRIALS_PER_SEARCH


class TrialSize(NamedTuple):
    # To train on one sample.
    flop: float
    batch_size: float
    epochs: float


@dataclass(frozen=True)
class EntryProfile:
    """What building the entry showed. With an `error` it could not be built at all."""

    space: Space
    # To train on one sample: the mean over the points built, and at the first, which the recipe's values are of too.
    # 0 stands for unknown, as for any estimator.
    flop: float = 0
    default_flop: float = 0
    batch_size: int = 0
    epochs: int = 0
    patience: int | None = None
    # Each is a name, a value, and the factors by which that value changes a `TrialSize`.
    effects: list[list[Any]] = field(default_factory=list)
    widest_kernel: int = 0
    balance: bool = False
    # Of its weights on disk. 0 stands for unknown.
    model_bytes: int = 0
    error: str | None = None

    def size_at(self, point: Values | None) -> TrialSize:
        """An estimate from the points that were built. None stands for any point."""
        size = TrialSize(self.flop if point is None else self.default_flop, self.batch_size, self.epochs)
        for name, value, *factors in self.effects:
            if point and point.get(name) == value:
                size = TrialSize(*(old * factor for old, factor in zip(size, factors, strict=True)))
        return size


# An oracle: from a method, a space, a seed and the history, so many points to try next.
Suggest = Callable[[str, Space, int, History, int], list[Values]]
# The trials of a search, and those of its winner.
SearchTrials = tuple[list[Trial], list[Trial]]


class Evaluate(Protocol):
    def __call__(self, wanted: list[tuple[Values, Split]], rung: Rung = WHOLE, /) -> list[Trial]:
        """A trial for each point and split."""


class PlannedTrial(NamedTuple):
    # None if it is yet to be chosen.
    point: Values | None
    split: Split
    rung: Rung = WHOLE


@dataclass(frozen=True)
class Study:
    experiment: Experiment
    entry: Entry
    data: str
    search_folds: list[SearchFold]
    profile: EntryProfile
    # Where shards split its grid: the places of this one's points among `known_points`.
    share: tuple[int, ...] | None = None

    def spec(self, point: Values, split: Split, epochs: int | None = None) -> TrialSpec:
        """With `epochs`, that of a trial which Hyperband stops after so many."""
        experiment = self.experiment
        spec = experiment.spec(track_of(experiment).task, point, self.data, split.name, split.digest)
        return spec.model_copy(update={"max_epochs": epochs}) if epochs else spec

    def objective(self, trial: Trial) -> float | None:
        track, truth = track_of(self.experiment), self.splits[trial.spec.split].held_out
        return objective(track, score_trial(trial, truth, "validation", only=track_metric(track, track.objective)))

    @cached_property
    def known_points(self) -> list[Values] | None:
        """All the points to try, unless an oracle must choose among more than the budget."""
        experiment, space = self.experiment, self.profile.space
        search = experiment.search
        if search.method == "none":
            if listed := [name for name, values in experiment.hyperparameters.items() if len(values) > 1]:
                raise InputError(f"search: {some(listed)} has several values. Add `search: grid` to try them.")
            if idle := sorted(experiment.hyperparameters.keys() - space.defaults().keys()):
                raise InputError(f"hyperparameters: {some(idle)} is inactive. Set the one it is conditional on too.")
            return [space.defaults()]
        listing = space.listing if isinstance(space, DynamicSpace) else list_points(space.trace, most_points(search))
        if search.method == "grid" and listing.continuous:
            raise InputError(
                f"hyperparameters: a grid needs a list of values for {some(listing.continuous)} of {experiment.entry}."
            )
        if search.method == "grid" and listing.points is None:
            raise InputError(_TOO_MANY)
        return listing.points

    @property
    def budget(self) -> int:
        return len(self.known_points) if self.known_points else self.experiment.search.trials or 0

    @property
    def _has_one_point(self) -> bool:
        return len(self.known_points or []) == 1

    @cached_property
    def rungs(self) -> list[tuple[Rung, int]]:
        """Of each search, with the most points that train in each. Only Hyperband has more than one."""
        if self.experiment.search.method != "hyperband":
            return [(WHOLE, self.budget)]
        return halving.rungs(
            self.budget, min(self.profile.epochs, self.experiment.limits.epochs or self.profile.epochs)
        )

    @property
    def searches(self) -> list[SearchFold]:
        """Its search folds. With nothing to choose they are one, so that all folds can be trained together."""
        if not self._has_one_point:
            return self.search_folds
        return [SearchFold(self.search_folds[0].search, self.scored_splits)]

    @cached_property
    def splits(self) -> dict[str, Split]:
        return splits_by_name(self.search_folds)

    @property
    def scored_splits(self) -> list[Split]:
        return [split for fold in self.search_folds for split in fold.evaluation]

    @cached_property
    def own_points(self) -> list[Values]:
        """The points to train on every scored split, in any order. There are none if one trial decides on another."""
        all_scored = all(fold.evaluation == [fold.search] for fold in self.search_folds)
        if len(self.rungs) > 1 or not (self._has_one_point or all_scored):
            return []
        points = self.known_points or []
        return points if self.share is None else [points[place] for place in self.share]

    def workload(self) -> list[PlannedTrial]:
        """Each trial that it will ask for. Hyperband asks for fewer if some points end before they are stopped."""
        if self.own_points:
            return [PlannedTrial(point, split) for split in self.scored_splits for point in self.own_points]
        trials = []
        for fold in self.search_folds:
            if self.known_points and len(self.rungs) == 1:
                trials += [PlannedTrial(point, fold.search) for point in self.known_points]
            else:
                trials += [PlannedTrial(None, fold.search, rung) for rung, count in self.rungs for _ in range(count)]
            trials += [PlannedTrial(None, split) for split in fold.evaluation if split != fold.search]
        return trials

    def run_search(self, fold: SearchFold, evaluate: Evaluate, suggest: Suggest) -> SearchTrials:
        """Tries points on validation data, then scores the winner. There is none if every trial failed."""
        if self.known_points and self._has_one_point:
            return [], evaluate([(self.known_points[0], split) for split in fold.evaluation])
        search = self._halve if len(self.rungs) > 1 else self._try_whole
        tried = search(fold.search, evaluate, suggest)
        ended = [trial for trial in tried if not halving.was_stopped(self.experiment, trial)]
        if (winner := best_trial(ended, list(map(self.objective, ended)))) is None:
            return tried, []
        if fold.evaluation == [fold.search]:
            return tried, [winner]
        return tried, evaluate([(winner.spec.hyperparameters, split) for split in fold.evaluation])

    def _try_whole(self, split: Split, evaluate: Evaluate, suggest: Suggest) -> list[Trial]:
        tried: list[Trial] = []
        history: History = []
        while points := self._next_points(history, split, suggest):
            tried += (trials := evaluate([(point, split) for point in points]))
            history += [(trial.spec.hyperparameters, self.objective(trial)) for trial in trials]
        return tried

    def _halve(self, split: Split, evaluate: Evaluate, suggest: Suggest) -> list[Trial]:
        """It starts from the points of a random search with the same seed. Each rung ends before the next begins."""
        points, tried = self._next_points([], split, suggest), list[Trial]()
        for (rung, _), promoted in zip(self.rungs, [*(count for _, count in self.rungs[1:]), 0], strict=True):
            tried += (trials := evaluate([(point, split) for point in points], rung))
            best = halving.best(trials, list(map(self.objective, trials)), promoted)
            points = [trial.spec.hyperparameters for trial in best if halving.was_stopped(self.experiment, trial)]
        return tried

    @property
    def oracle_calls(self) -> int:
        """In each of its searches."""
        if self.known_points:
            return 0
        return 1 + math.ceil(max(self.budget - self._first_points, 0) / self.experiment.search.batch)

    @property
    def _first_points(self) -> int:
        search = self.experiment.search
        return search.initial or max(2, self.budget // 3) if search.adaptive else self.budget

    def _next_points(self, history: History, split: Split, suggest: Suggest) -> list[Values]:
        if len(history) >= self.budget:
            return []
        if self.known_points:
            return self.known_points
        search, space = self.experiment.search, self.profile.space
        seed = derive_seed(self.experiment.seed, split.name, len(history))
        method, count = (search.method, search.batch) if history else ("random", self._first_points)
        return suggest(method, space, seed, list(history), min(count, self.budget - len(history)))
