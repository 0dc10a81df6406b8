"""Finds how much of a study a run's folder holds, and estimates the time for the rest. It runs no entry."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from harness.core.files import cache_get, digest
from harness.core.interface import Values
from harness.data.splits import Split
from harness.data.weights import cached_weights
from harness.experiments.cost import Work, trial_work, work_of
from harness.experiments.study import Study
from harness.experiments.throughput import Throughput, point_key, throughput_of
from harness.records.store import Store
from harness.records.trial import Trial, TrialSpec
from harness.search.halving import WHOLE, Rung
from harness.search.space import DynamicSpace, History, Space
from harness.training.engines import Engine
from harness.training.kept.seen import seen_bytes


class _NotStoredError(Exception):
    """What a search asks for next depends on a trial that has not run."""


class StoredTrials:
    """The stored trials that an engine may reuse, and the oracles' suggestions that led to them."""

    def __init__(self, store: Store, engine: Engine) -> None:
        self._store, self._engine = store, engine
        self.suggestions = store.folder / "suggestions"

    def get(self, spec: TrialSpec) -> Trial | None:
        return self._store.get(spec, self._engine.accepts, prefer=self._engine.trainer)

    def of_earlier_release(self, study: Study, spec: TrialSpec) -> Trial | None:
        """Releases up to 0.3.0 hashed an entry's bytes, so their trials lie under other keys."""
        bytes_hash = study.entry.facts.bytes_hash
        if bytes_hash in (None, spec.entry_source):
            return None
        trial = self.get(spec.model_copy(update={"entry_source": bytes_hash}))
        return trial.model_copy(update={"spec": spec}) if trial else None

    def suggestion(self, method: str, space: Space, seed: int, history: History, count: int) -> list[Values] | None:
        """Release 0.3 took every space for a static one, so the oracle checks such an answer before it is used."""
        keys = [suggestion_key(method, view, seed, history, count) for view in (space, Space(space.dimensions))]
        return cache_get(self.suggestions, keys[0]) or cache_get(self.suggestions, keys[1])

    def of_study(self, study: Study) -> list[Trial]:
        """Those that its searches will ask for, as far as that can be told without training."""
        stored: list[Trial] = []

        def look_up(wanted: list[tuple[Values, Split]], rung: Rung = WHOLE) -> list[Trial]:
            specs = [study.spec(point, split, rung.stop) for point, split in wanted]
            found = [trial for spec in specs if (trial := self.get(spec) or self.of_earlier_release(study, spec))]
            stored.extend(found)
            if len(found) < len(wanted):
                raise _NotStoredError
            return found

        def suggest(method: str, space: Space, seed: int, history: History, count: int) -> list[Values]:
            if (points := self.suggestion(method, space, seed, history, count)) is None:
                raise _NotStoredError
            return points

        with suppress(_NotStoredError):
            look_up([(point, split) for split in study.scored_splits for point in study.own_points])
        for search_fold in [] if study.own_points else study.searches:
            with suppress(_NotStoredError):
                study.run_search(search_fold, look_up, suggest)
        return stored


def suggestion_key(method: str, space: Space, seed: int, history: History, count: int) -> str:
    key = digest(method, [(dimension.kind, dimension.config) for dimension in space.dimensions], seed, history, count)
    if isinstance(space, DynamicSpace):
        return digest(key, *space.source.identity)
    return key


@dataclass(frozen=True)
class StudyPlan:
    id: str
    seed: int
    trials: int
    stored: int
    # For the trials that are not stored.
    seconds: float
    # Where that comes from: "stored trials", "assumed", or "measured on" a device.
    basis: str
    # The disk space of its kept models, and the most that its search needs beside them.
    model_bytes: int = 0
    temporary_bytes: int = 0
    # Where one of these is False, that figure leaves out the model's own part, which cannot be told from building it.
    seconds_known: bool = True
    model_bytes_known: bool = True
    # Why it will be neither ranked nor compared.
    caveats: list[str] = field(default_factory=list)

    @property
    def seconds_per_trial(self) -> float:
        return self.seconds / max(self.trials - self.stored, 1)


@dataclass(frozen=True)
class _Estimate:
    """Its plan has the machine's time for it while all workers are busy."""

    plan: StudyPlan
    # However many workers there are, it takes this long, since some trials wait for others.
    shortest: float = 0.0
    # The one oracle answers the searches of all studies in turn.
    oracle: float = 0.0
    start_up: float = 0.0


def plan_studies(studies: Sequence[Study], stored_trials: StoredTrials, engine: Engine) -> dict[str, StudyPlan]:
    """By the experiment's stem. Their times add up to that of the run, with its start-up and its idle workers."""
    # An experiment's seeds share one folder of models.
    first = {study.experiment.id: study for study in reversed(studies)}
    estimates = {
        study.experiment.stem: _estimate(study, stored_trials, engine, first[study.experiment.id] is study)
        for study in studies
    }
    found = estimates.values()
    if not (work := sum(estimate.plan.seconds for estimate in found)):
        return {stem: estimate.plan for stem, estimate in estimates.items()}
    total = max(work, sum(estimate.oracle for estimate in found), *(estimate.shortest for estimate in found))
    total += max(estimate.start_up for estimate in found)
    return {
        stem: replace(estimate.plan, seconds=round(estimate.plan.seconds * total / work, 1))
        for stem, estimate in estimates.items()
    }


def _estimate(study: Study, stored_trials: StoredTrials, engine: Engine, is_first_seed: bool) -> _Estimate:
    experiment, workload = study.experiment, study.workload()
    stored, throughput = stored_trials.of_study(study), throughput_of(study, engine)
    left = list(_not_stored(study, stored))
    basis = "assumed"
    if throughput.device:
        stand_in = throughput.synthetic and not experiment.synthetic
        basis = f"measured on {throughput.device}" + (", with synthetic data" if stand_in else "")
    work = side_by_side = sum(throughput.busy.seconds(trial.work) for trial in left)
    a_round = max((throughput.alone.seconds(trial.work) for trial in left), default=0)
    # Only the folds of one point are sure to be stepped together.
    if throughput.together and len(study.own_points) == 1 and len(left) > 1:
        a_round = sum(throughput.together.seconds(trial.work) for trial in left)
        work = min(work, a_round)

    # Each new point is compiled once, whether it is known already or an oracle will choose it.
    new_points = {point_key(study, point) for point, _, _ in left if point is not None} - {throughput.timed_point}
    searched = {fold.search.name for fold in study.searches if study.oracle_calls}
    share_to_search = sum(split.name in searched for _, split, _ in left) / max(study.budget * len(searched), 1)
    compiling = throughput.seconds_to_compile * (len(new_points) + share_to_search * study.budget)
    rounds = share_to_search * study.oracle_calls
    to_suggest = throughput.oracle_seconds.get(experiment.search.method, 0)
    oracle = rounds * len(searched) * to_suggest
    shortest = max(rounds, 1) * (a_round + min(compiling, throughput.seconds_to_compile)) + rounds * to_suggest
    work += (compiling + oracle) / throughput.workers

    if comparable := [trial for trial in stored if _is_like_the_next(trial, engine, throughput)]:
        # They say how soon this study's trials stop, and how its points differ from the one that was timed.
        expected = sum(throughput.busy.seconds(_work_of_stored(study, trial)) for trial in comparable)
        actual = sum(trial.seconds for trial in comparable) / throughput.devices
        work = side_by_side * actual / max(expected, 1e-9)
        shortest, basis = 0, "stored trials"
    plan = StudyPlan(
        *(experiment.id, experiment.seed, len(workload), len(stored), work, basis),
        *_disk(study, is_first_seed),
        seconds_known=bool(study.profile.flop or basis != "assumed" or not left),
        model_bytes_known=bool(study.profile.model_bytes),
    )
    # The run's own imports and its leaderboard take about as long as starting a worker.
    return _Estimate(plan, shortest, oracle, 2 * throughput.seconds_to_start_a_worker)


def _work_of_stored(study: Study, trial: Trial) -> Work:
    rung = next((rung for rung, _ in study.rungs if rung.stop == trial.spec.max_epochs), study.rungs[-1][0])
    return trial_work(study, trial.spec.hyperparameters, study.splits[trial.spec.split], rung)


def _disk(study: Study, with_entry: bool) -> tuple[int, int]:
    """A stopped trial's checkpoint holds its weights, its best weights, and an optimiser's two averages."""
    size, entry = study.profile.model_bytes, study.entry
    kept = sum(size + seen_bytes(split) for split in study.scored_splits)
    if with_entry:
        kept += entry.facts.size + sum(path.stat().st_size for path in set(cached_weights(entry.card).values()))
    return kept, 4 * size * study.budget * (len(study.rungs) > 1)


class _TrialLeft(NamedTuple):
    point: Values | None
    split: Split
    work: Work


def _not_stored(study: Study, stored: list[Trial]) -> Iterator[_TrialLeft]:
    known = {digest(trial.spec.hyperparameters, trial.spec.split) for trial in stored}
    chosen = Counter(trial.spec.split for trial in stored)
    for (point, split, _), work in zip(study.workload(), work_of(study), strict=True):
        if point is None and chosen[split.name]:
            chosen[split.name] -= 1
        elif not (known and digest(point, split.name) in known):
            yield _TrialLeft(point, split, work)


def _is_like_the_next(trial: Trial, engine: Engine, throughput: Throughput) -> bool:
    """Whether its time tells that of the trials to come. One from another device says less than a measurement here."""
    origin = trial.provenance
    return origin is not None and throughput.device in (None, origin.device) and engine.would_train_as(origin)
