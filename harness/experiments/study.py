"""One experiment, ready to run: which trials it asks for, in what order, and which point wins."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from harness.core.entries import Entry
from harness.core.errors import InputError, some
from harness.core.files import derive_seed
from harness.core.interface import Values
from harness.data.splits import SearchFold, Split, splits_by_name
from harness.metrics.scores import best_trial, objective, score_trial, track_metric
from harness.records.experiment import Experiment, Search
from harness.records.trial import Trial, TrialSpec
from harness.search.space import DynamicSpace, History, Space, list_points
from harness.tasks import get_track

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
    flop: float = 0
    default_flop: float = 0
    batch_size: int = 0
    epochs: int = 0
    patience: int | None = None
    # Each is a name, a value, and the factors by which that value changes a `TrialSize`.
    effects: list[list[Any]] = field(default_factory=list)
    widest_kernel: int = 0
    balance: bool = False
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
Evaluate = Callable[[list[tuple[Values, Split]]], list[Trial]]
# The trials of a search, and those of its winner.
SearchTrials = tuple[list[Trial], list[Trial]]


@dataclass(frozen=True)
class Study:
    experiment: Experiment
    entry: Entry
    data: str
    search_folds: list[SearchFold]
    profile: EntryProfile
    # Where shards split its grid: the places of this one's points among `known_points`.
    share: tuple[int, ...] | None = None

    def spec(self, point: Values, split: Split) -> TrialSpec:
        experiment = self.experiment
        return experiment.spec(get_track(experiment.track).task, point, self.data, split.name, split.digest)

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
        if not (self._has_one_point or all(fold.evaluation == [fold.search] for fold in self.search_folds)):
            return []
        points = self.known_points or []
        return points if self.share is None else [points[place] for place in self.share]

    def workload(self) -> list[tuple[Values | None, Split]]:
        """The point and split of each trial that it will ask for. A point that is yet to be chosen is None."""
        if self.own_points:
            return [(point, split) for split in self.scored_splits for point in self.own_points]
        trials: list[tuple[Values | None, Split]] = []
        for fold in self.search_folds:
            trials += [(point, fold.search) for point in self.known_points or []] or [(None, fold.search)] * self.budget
            trials += [(None, split) for split in fold.evaluation if split != fold.search]
        return trials

    def run_search(self, fold: SearchFold, evaluate: Evaluate, suggest: Suggest) -> SearchTrials:
        """Tries points on validation data, then scores the winner. There is none if every trial failed."""
        if self.known_points and self._has_one_point:
            return [], evaluate([(self.known_points[0], split) for split in fold.evaluation])
        tried: list[Trial] = []
        history: History = []
        track = get_track(self.experiment.track)
        metric = track_metric(track, track.objective)
        while points := self._next_points(history, fold.search, suggest):
            for trial in evaluate([(point, fold.search) for point in points]):
                tried.append(trial)
                score = objective(track, score_trial(trial, fold.search.held_out, "validation", only=metric))
                history.append((trial.spec.hyperparameters, score))
        if (winner := best_trial(tried, [score for _, score in history])) is None:
            return tried, []
        if fold.evaluation == [fold.search]:
            return tried, [winner]
        return tried, evaluate([(winner.spec.hyperparameters, split) for split in fold.evaluation])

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
