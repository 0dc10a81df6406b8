"""What planning and running share: a matrix's studies, its output folder and its workers."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.core.errors import InputError
from harness.core.files import cache_folder, cache_get, cache_put
from harness.core.interface import Values
from harness.core.units import CHECKPOINT_EVERY, seconds_in
from harness.execution.workers import Workers
from harness.experiments.data import TrackData, reference_opener, track_opener
from harness.experiments.expand import ResolvedExperiment, expand, find_matrix, located, read_matrix, select
from harness.experiments.plan import StoredTrials, suggestion_key
from harness.experiments.profiles import profile_entry
from harness.experiments.shards import Shard, Share, deal
from harness.experiments.study import Study
from harness.records.store import Store
from harness.records.trial import FULL_PRECISION
from harness.scoring.validity import Candidate, check_candidates
from harness.search.space import DynamicSpace, History, Space
from harness.tasks import track_of
from harness.tasks.base import Track
from harness.training.engines import NO_GPU, choose_engine, environment

MOST_TRIALS = 100_000
# Oracles need Keras but no device, and it starts sooner on JAX.
_ORACLE = {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunConfig:
    """The arguments of `harness plan` and `harness run`."""

    matrix: str
    only: Sequence[str] = ()
    out: Path | None = None
    data: Path | None = None
    backend: str | None = None
    # None takes the fast one, and reuses what any engine has stored.
    engine: str | None = None
    precision: str | None = None
    device: str = "auto"
    workers: int | None = None
    # "I/N".
    shard: str | None = None
    ray: str | None = None
    # In seconds: of the run, of one trial, and between a trial's checkpoints.
    max_time: float | None = None
    time_limit: float | None = None
    checkpoint_every: float = seconds_in(CHECKPOINT_EVERY, "--checkpoint-every")
    models: bool = True
    retrain_winners: bool = False


class RunContext:
    """Its `workers` build entries and run oracles. Trials have workers of their own."""

    def __init__(self, config: RunConfig) -> None:
        self.config = config
        path = find_matrix(config.matrix)
        self.matrix = read_matrix(path)
        self.experiments = expand(self.matrix, path)
        self._matching = select(self.experiments, config.only)
        self._shard = None if config.shard is None else Shard.parse(config.shard)
        # `studies` narrows them to the shard's.
        self.selected = self._matching
        self.engine = choose_engine(config.engine, config.backend, config.precision, config.device, config.workers)
        self.out = config.out or Path("runs") / path.stem
        for entry in {resolved.entry.folder for resolved in self.experiments}:
            if self.out.resolve().is_relative_to(entry.resolve()):
                raise InputError(f"{self.out} lies in an entry's folder, all of which is source. Give --out elsewhere.")
        self.store = Store(self.out / "trials")
        self.stored = StoredTrials(self.store, self.engine)
        # A GPU that is busy or lost must not make an entry look unbuildable.
        self.workers = Workers(NO_GPU, config.time_limit)

    def close(self) -> None:
        self.workers.close()

    def studies(self, may_read_data: bool) -> list[Study]:
        """Of the selected experiments. Every mistake in the matrix is found here, before anything trains."""
        share: Share = {}
        if self._shard:
            everything = list(self._studies(self._matching, reference_opener(self.matrix.synthetic), {}))
            share = deal(everything, self._shard.total)[self._shard.number - 1]
            self.selected = [resolved for resolved in self._matching if resolved.experiment.stem in share]
        data_of = track_opener(self.matrix.synthetic, self.config.data, may_read_data)
        studies, trials = [], 0
        for study, resolved in zip(self._studies(self.selected, data_of, share), self.selected, strict=True):
            if not study.profile.error and (trials := trials + len(study.workload())) > MOST_TRIALS:
                too_many = f"the run passes the limit of {MOST_TRIALS:,} trials"
                raise InputError(f"{resolved.place}search: {too_many}. Split the matrix.")
            studies.append(study)
        return studies

    def _studies(
        self, experiments: Sequence[ResolvedExperiment], data_of: Callable[[Track], TrackData], share: Share
    ) -> Iterator[Study]:
        for resolved in experiments:
            experiment, entry = resolved.experiment, resolved.entry
            data = data_of(track_of(experiment))
            with located(resolved.place):
                profile = profile_entry(experiment, entry, self.workers.call, self.engine)
                search_folds = data.limited(experiment.limits)
                study = Study(experiment, entry, data.fingerprint, search_folds, profile, share.get(experiment.stem))
                if not profile.error:
                    study.workload()  # It raises what is wrong with the search.
            yield study
        self.workers.stop()  # Trials need their memory.

    def check_rules(self, studies: list[Study]) -> dict[str, list[str]]:
        """Warns of each broken rule, and returns the caveats by the experiment's stem.

        The variants of these entries that other shards run on a ranked track count too: they share the tuning budget.
        """
        ranked = [resolved.experiment for resolved in self.selected if track_of(resolved.experiment).ranked]
        entries = {(experiment.track, experiment.entry) for experiment in ranked}
        known = {experiment.id for experiment in ranked}
        others = {
            resolved.experiment.id: resolved
            for resolved in self._matching
            if (resolved.experiment.track, resolved.experiment.entry) in entries and resolved.experiment.id not in known
        }
        data_of = track_opener(self.matrix.synthetic, self.config.data, may_read=False)
        candidates = [
            Candidate(study.experiment, study.data, study.experiment.variant(FULL_PRECISION), study.budget, facts)
            for study in [*studies, *self._studies(list(others.values()), data_of, {})]
            if not study.profile.error and (facts := study.entry.facts)
        ]
        checked = list(zip((found.experiment for found in candidates), check_candidates(candidates), strict=True))
        problems = [(run.track, run.entry, caveat.problem) for run, caveats in checked for caveat in caveats]
        for track, entry, problem in dict.fromkeys(problems):
            if problem:
                log.warning("%s/%s will not be ranked. %s", track, entry, problem)
        return {experiment.stem: [caveat.note for caveat in caveats] for experiment, caveats in checked}

    def suggest(self, method: str, space: Space, seed: int, history: History, count: int) -> list[Values]:
        """An oracle's next points. They are stored, so that a resumed search retraces its steps on any machine."""
        question = method, space, seed, history, count
        if (stored := cache_get(self.stored.suggestions, key := suggestion_key(*question))) is not None:
            return stored
        points = self.ask_oracle(*question, self.stored.suggestion(*question))
        cache_put(self.stored.suggestions, key, points)
        return points

    def ask_oracle(
        self, method: str, space: Space, seed: int, history: History, count: int, earlier: list[Values] | None = None
    ) -> list[Values]:
        settings = _ORACLE
        if isinstance(space, DynamicSpace):
            # Building an entry needs its backend.
            settings = environment(self.engine.for_entry(space.source.folder).backend)
        arguments, output = (method, space, seed, history, count, earlier), cache_folder() / "oracle.log"
        return self.workers.call(settings, "harness.search.oracles:suggest", arguments, output, trials=0)
