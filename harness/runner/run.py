"""Runs a matrix: trains what the store lacks, and writes each experiment's result to the bundle."""

import logging
import math
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from harness.bundle import Result
from harness.core.errors import InputError
from harness.core.generated import require_folders
from harness.execution.checkpoints import Checkpoints
from harness.execution.executor import Executor, LocalExecutor
from harness.execution.scheduler import Scheduler
from harness.experiments.cost import trial_work
from harness.experiments.order import Batch, in_order
from harness.experiments.plan import plan_studies
from harness.experiments.study import Study
from harness.records.trial import Trial
from harness.runner.cache import TrialCache
from harness.runner.context import RunConfig, RunContext
from harness.runner.models import ModelKeeper
from harness.runner.progress import RunProgress
from harness.runner.run_bundle import RunBundle
from harness.runner.study_outcome import StudyOutcome
from harness.runner.turns import Turn, Turns
from harness.scoring.unfinished import Unfinished
from harness.training.job import SavedModel, jobs_to_repeat

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    out: Path
    bundle: Path
    trained: int
    reused: int
    failed: int
    # Experiments that `max_time` cut short, or left unstarted.
    unfinished: list[Unfinished]
    # The folders of the kept models.
    models: list[Path]


def run(config: RunConfig, check_folder: Callable[[Path, set[str]], None] | None = None) -> Outcome:
    """Before any work, `check_folder` gets the run's folder and the tracks that its bundle will hold. It may raise."""
    with closing(RunContext(config)) as context, ExitStack() as running:
        out = context.out
        require_folders(out, *(out / name for name in ("bundle", "trials", "checkpoints", "logs", "models")))
        bundle = RunBundle(out)
        if check_folder:
            check_folder(out, {resolved.experiment.track for resolved in context.experiments} | bundle.other_tracks)
        # A trial that exceeds its time limit should have something to go on from.
        interval = min(config.checkpoint_every, (config.time_limit or math.inf) / 4)
        checkpoints, executor = Checkpoints(out / "checkpoints", interval), _executor(context)
        scheduler_on = partial(Scheduler, engine=context.engine, logs=out / "logs", checkpoints=checkpoints)

        halted = threading.Event()

        def halt() -> None:
            halted.set()
            executor.close()
            context.close()

        running.callback(halt)
        if config.max_time:
            timer = threading.Timer(config.max_time, halt)
            running.callback(timer.cancel)
            timer.start()

        studies = []
        with suppress(CancelledError):
            if context.engine.device == "gpu":
                executor.devices()  # A missing GPU is told before the data is read, which may be a long download.
            studies = context.studies(may_read_data=True)
            context.check_rules(studies)
        buildable = [study for study in studies if not study.profile.error]
        plans = plan_studies(buildable, context.stored, context.engine)
        progress, capacity = RunProgress(list(plans.values())), 1
        bundle.open()
        keeper = ModelKeeper(out / "models", buildable, _seeds(context)) if config.models else None
        cache = running.enter_context(closing(TrialCache(context, executor, scheduler_on, progress, keeper)))
        if config.retrain_winners:
            with suppress(CancelledError):
                capacity = executor.capacity()
        if progress.to_train:
            checkpoints.sweep()
            with suppress(CancelledError):
                capacity, trials = executor.capacity(), sum(plan.trials for plan in plans.values())
                left = {stem for stem, plan in plans.items() if plan.stored < plan.trials}
                folders = {study.entry.folder for study in buildable if study.experiment.stem in left}
                way = scheduler_on(executor).describe(folders)
                log.info("Training %d of %d trials %s.", progress.to_train, trials, way)
                if any(study.experiment.search.method != "none" for study in buildable):
                    scheduler_on(executor).start_workers(min(capacity, progress.to_train))

        # More batches run than workers, so that none idles while an oracle thinks.
        threads = ThreadPoolExecutor(2 * capacity - 1)
        running.callback(threads.shutdown, cancel_futures=True)
        # Called first on the way out: threads end only once the workers that they wait for are gone.
        running.callback(halt)
        running.enter_context(progress.bars)

        turns, batches = Turns(executor, capacity), in_order(buildable)
        outcomes = {study.experiment.stem: StudyOutcome(study) for study in studies}

        def train(batch: Batch, turn: Turn) -> None:
            turns.begin(turn)
            stem = batch.study.experiment.stem
            outcomes[stem].run(batch, partial(cache.obtain, batch.study, plans[stem], turn), context.suggest)
            checkpoints.discard(*(trial.spec.key for trial in outcomes[stem].tried(batch) if trial.reached_epoch_limit))

        def retrain(keeper: ModelKeeper, study: Study, result: Result, winners: list[Trial]) -> None:
            scheduler = scheduler_on(executor, engine=context.engine.like(winners))
            with suppress(CancelledError):
                _retrain(keeper, study, winners, scheduler, partial(cache.count, "failed"))
                keeper.keep(study, result)

        def start(batch: Batch) -> Future[None]:
            study, point = batch.study, batch.points[0] if batch.points else None
            turn = turns.add(trial_work(study, point, study.scored_splits[0]).cost, searches=batch.search is not None)
            future = threads.submit(train, batch, turn)
            future.add_done_callback(lambda _: turns.end(turn))
            return future

        finished, ended, retraining = set(), set(), []
        for study in _as_they_end(studies, batches, start):
            if halted.is_set():
                executor.close()  # It waits for the trials that are on their way to the store.
            outcome = outcomes[stem := study.experiment.stem]
            if failure := outcome.failure:
                cache.count("failed")
                log.error("%s", failure)
            if result := outcome.result() or bundle.add_partial(outcome.partial(context.stored), context.engine):
                bundle.add(result)
                finished.add(stem)
                if keeper and (lacking := keeper.keep(study, result)) and config.retrain_winners:
                    retraining.append(threads.submit(retrain, keeper, study, result, lacking))
            if result or outcome.has_ended:
                ended.add(stem)
        for future in retraining:
            future.result()
        not_run = [resolved for resolved in context.experiments if resolved.experiment.stem not in finished]
        bundle.prune({stem for resolved in not_run for stem in resolved.stems})
        counts = {name: cache.counts[name] for name in ("trained", "reused", "failed")}
        unfinished, models = list(_unfinished(context, buildable, ended)), keeper.finish() if keeper else []
        return Outcome(out, bundle.path, **counts, unfinished=unfinished, models=models)


def _seeds(context: RunContext) -> dict[str, set[int]]:
    seeds = defaultdict(set)
    for resolved in context.experiments:
        seeds[resolved.experiment.id].add(resolved.experiment.seed)
    return seeds


def _retrain(
    keeper: ModelKeeper, study: Study, winners: list[Trial], scheduler: Scheduler, on_failure: Callable[[], None]
) -> None:
    """For their models alone: the stored trials stay as they are."""
    name, stored = study.experiment.id, {trial.spec.key: trial for trial in winners}
    log.info("Training the winner of %s again, with seed %d, for its model.", name, study.experiment.seed)

    def offer(trial: Trial, saved: SavedModel) -> None:
        keeper.offer(study, trial, saved, stored[trial.spec.key])

    saving = [replace(job, saves_model=True) for job in jobs_to_repeat(winners, study.entry, study.splits)]
    for trial in scheduler.train(saving, study.profile.widest_kernel, on_model=offer):
        if trial.error:
            on_failure()
            log.error("Training %s again failed. %s See %s.", name, trial.error, scheduler.log_of(trial.spec.key))


def _executor(context: RunContext) -> Executor:
    settings = context.engine, context.out / "logs", context.config.time_limit
    if context.config.ray is None:
        return LocalExecutor(*settings)
    try:
        from harness.execution.ray_executor import RayExecutor
    except ModuleNotFoundError:
        raise InputError("--ray needs the extra of that name: pip install '.[ray]' in the checkout.") from None
    return RayExecutor(context.config.ray, *settings)


def _as_they_end(studies: list[Study], batches: list[Batch], start: Callable[[Batch], Future[None]]) -> Iterator[Study]:
    """Starts all batches, and yields each study when its last one ends. A fault such as a full disk is raised."""
    yield from (study for study in studies if study.profile.error)
    study_of = {start(batch): batch.study for batch in batches}
    left = Counter(id(study) for study in study_of.values())
    for ended in as_completed(study_of):
        with suppress(CancelledError):
            ended.result()
        left[id(study := study_of[ended])] -= 1
        if not left[id(study)]:
            yield study


def _unfinished(context: RunContext, studies: list[Study], ended: set[str]) -> Iterator[Unfinished]:
    planned = {study.experiment.stem: study for study in studies}
    for experiment in (resolved.experiment for resolved in context.selected):
        if experiment.stem in ended:
            continue
        if study := planned.get(experiment.stem):
            truth = {name: split.held_out for name, split in study.splits.items()}
            yield Unfinished.of(experiment, len(study.workload()), context.stored.of_study(study), truth)
        else:
            yield Unfinished(experiment.id, experiment.seed, experiment.synthetic)
