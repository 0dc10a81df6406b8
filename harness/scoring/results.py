"""A result with its scores."""

import copy
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Self, TypeAlias

from harness.bundle import Result
from harness.core.entries import Source, entry_folders
from harness.core.files import BENCHMARKS, digest
from harness.core.interface import Array
from harness.data.splits import SearchFold
from harness.metrics.bootstrap import Estimate, patient_weights, resampled, weights_of
from harness.metrics.scores import Scores, mean, objective, score_trial, track_metric
from harness.records.dataset import Dataset
from harness.records.experiment import Experiment
from harness.records.store import DamagedRecordError
from harness.records.trial import Part, Trial
from harness.tasks import track_of
from harness.tasks.base import Track
from harness.tasks.transfer import for_kept_model

IN_CONFLICT, CHANGED = "in conflict", "the entry has changed since"
ALTERED_FOLDS, MISSTATED = "altered folds", "its stated scores are not those of its predictions"
_DECIMALS = 6

# Today's hash of an entry's source, by the entry's name and the hash that an earlier release gave it.
Aliases: TypeAlias = Mapping[tuple[str, str], str]


class ScoredResult:
    """A result with its track, its caveats and its scores. Each score is computed once, however often it is shown."""

    def __init__(
        self, result: Result, file: str = "", aliases: Aliases | None = None, place: int = 0, name: str = ""
    ) -> None:
        # `place` is its position in the order in which the results were kept, and `name` another one for its track.
        self.result, self.file, self.place = result, file or result.file_name, place
        require_track_classes(result, self.file)
        stored, self.trials = result.experiment, result.trials
        if name:
            stored = stored.model_copy(update={"track": name, "id": name + stored.id.removeprefix(stored.track)})
        self.track = _scored_track(stored, result.dataset)
        source = (aliases or {}).get((stored.entry, stored.entry_source), stored.entry_source)
        # With today's hash of its source, so that the results of all releases can be set side by side.
        self.experiment = stored.model_copy(update={"entry_source": source})
        # `check_results` fills in the splits that it should have run on, if they are known, why it may be neither
        # ranked nor compared, and why it fails verification.
        self.search_folds: Sequence[SearchFold] | None = None
        self.caveats: list[str] = []
        self.problems: list[str] = []
        # `join_repeats` fills these in.
        self.repeats: list[ScoredResult] = []
        self.is_repeat = False
        self._scores: dict[tuple[int, Part], Scores] = {}

    @property
    def key(self) -> str:
        """Equal for the results of one experiment and seed."""
        return digest(self.experiment.identity(), self.result.data, self.result.precision)

    @property
    def variant(self) -> str:
        """Equal for the same code and settings, under any name and seed."""
        return self.experiment.variant(self.result.precision)

    @property
    def competes(self) -> bool:
        """Whether it counts for its entry's rank."""
        return self.track.ranked and not (self.caveats or self.result.error)

    @cached_property
    def value(self) -> float | None:
        """The track's metric, which is quicker to get than all of `mean_scores`."""
        metric, trials = self.track.metric, [] if self.result.error else self.result.evaluation
        return mean([self._only(metric, trial, self.track.scored) for trial in trials]).get(metric)

    def trial_key(self, trial: Trial) -> str:
        return trial.spec.model_copy(update={"entry_source": self.experiment.entry_source}).key_in(trial.precision)

    @property
    def search_trials(self) -> int:
        """The number of points in its longest search. One that Hyperband has continued counts once."""
        search = self.result.search
        if self.experiment.search.method == "hyperband":
            search = list({digest(trial.spec.split, trial.spec.hyperparameters): trial for trial in search}.values())
        return max(Counter(trial.spec.split for trial in search).values(), default=0)

    def on_folds(self, folds: Collection[str]) -> Self:
        """The same result, scored on some of its folds only."""
        return self.scored_on([trial for trial in self.result.evaluation if trial.spec.split in folds])

    def scored_on(self, trials: list[Trial]) -> Self:
        """The same result, scored on these trials of its splits in place of its own."""
        other = copy.copy(self)
        other.result = self.result.model_copy(update={"evaluation": trials})
        vars(other).pop("value", None)
        return other

    def on_classes(self, classes: Collection[str]) -> Self:
        """The same result, scored on some of its classes only."""
        columns, part = [place for place, name in enumerate(self.track.classes) if name in classes], self.track.scored
        trials, truth = [], {}
        for trial in self.result.evaluation:
            values, split = trial.predictions[part], trial.spec.split
            trials.append(trial.model_copy(update={"predictions": {part: values.of(values.array()[:, columns])}}))
            truth[split] = {part: self.result.truth[split][part].on_columns(columns)}
        other = self.scored_on(trials)
        other.result, other._scores = other.result.model_copy(update={"truth": truth}), {}
        other.track = for_kept_model(self.track, tuple(self.track.classes[place] for place in columns))
        return other

    def scores(self, trial: Trial, part: Part) -> Scores:
        if (id(trial), part) not in self._scores:
            self._scores[id(trial), part] = score_trial(trial, self.result.truth.get(trial.spec.split, {}), part)
        return self._scores[id(trial), part]

    def objective(self, trial: Trial) -> float | None:
        return objective(self.track, self._only(self.track.objective, trial, "validation"))

    def _only(self, metric: str, trial: Trial, part: Part) -> Scores:
        """Scores that include this metric, if it is defined. The others are not computed for its sake."""
        if (id(trial), part) in self._scores:
            return self._scores[id(trial), part]
        return score_trial(trial, self.result.truth.get(trial.spec.split, {}), part, track_metric(self.track, metric))

    def mean_scores(self, trials: Sequence[Trial] | None = None) -> Scores:
        """The mean over the scored part of these trials' folds, or else of the winner's."""
        return mean(self._fold_scores(trials))

    def _fold_scores(self, trials: Sequence[Trial] | None = None) -> list[Scores]:
        chosen = trials or ([] if self.result.error else self.result.evaluation)
        return [self.scores(trial, self.track.scored) for trial in chosen]

    def arrays(self, trial: Trial) -> tuple[Array, Array]:
        """The labels and probabilities of the part that the track scores."""
        part = self.track.scored
        return self.result.truth[trial.spec.split][part].array(), trial.predictions[part].array()

    def weights(self, trial: Trial) -> Array:
        """How often each resample draws each sample of `arrays`."""
        track, split = self.track, trial.spec.split
        samples = self.result.truth[split][track.scored]
        is_fixed = not track.version and samples == track.scored_samples.get(split)
        return weights_of(track.name, split) if is_fixed else patient_weights(track.task, samples.patients)

    def estimate(self, metric: str, trial: Trial) -> Estimate:
        """One fold's score with its resamples."""
        draws = resampled(metric, *self.arrays(trial), self.weights(trial))
        return Estimate(self.scores(trial, self.track.scored)[metric], draws, track_metric(self.track, metric).bounds)

    def misstated(self) -> dict[str, str]:
        """Describes each stated score that is not that of the predictions, by the metric's key."""
        folds, found = self._fold_scores(), {}
        for key, stated in (self.result.scores or {}).items():
            # Earlier releases stated a mean even where some folds lacked the metric.
            actual = fmean([scores[key] for scores in folds if key in scores] or [math.nan])
            if not abs(stated - actual) <= 10**-_DECIMALS:
                found[key] = f"{key} {stated} against {actual:.6f}"
        return found


def _scored_track(experiment: Experiment, dataset: Dataset | None) -> Track:
    """For a kept model that was evaluated, the track has only the classes that they share."""
    track, origin = track_of(experiment, dataset), experiment.origin
    return for_kept_model(track, origin.classes, origin.every_sample) if origin else track


def require_track_classes(result: Result, file: str) -> None:
    track = _scored_track(result.experiment, result.dataset)
    classes = len(track.classes)
    trials = result.search + result.evaluation
    if any(values.columns != classes for trial in trials for values in trial.predictions.values()):
        raise DamagedRecordError(f"{file} does not predict the {classes} classes of track {track.name}.")


def with_scores(result: Result) -> Result:
    """A copy that states its mean scores."""
    scores = {name: round(value, _DECIMALS) for name, value in ScoredResult(result).mean_scores().items()}
    return result.model_copy(update={"scores": scores})


def current_sources(home: Path = BENCHMARKS, only: Collection[str] | None = None) -> dict[str, Source]:
    """The source of each built-in entry and of each in `home`/entries, by name."""
    return {name: Source.of(folder) for name, folder in entry_folders(home).items() if only is None or name in only}


def source_aliases(results: Iterable[Result], sources: Mapping[str, Source]) -> Aliases:
    """Learns earlier hashes from the results that state them, and from the entries' files, which take precedence."""
    aliases = {
        (result.experiment.entry, result.source.bytes_hash): result.experiment.entry_source
        for result in results
        if result.source and result.source.bytes_hash
    }
    for name, source in sources.items():
        aliases |= {(name, known): source.hash for known in (source.facts.bytes_hash, source.hash) if known}
    return aliases
