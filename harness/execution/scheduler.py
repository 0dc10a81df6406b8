"""Runs trials on an executor. One that fails in a group is retried alone, then in the engine's next stage."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from harness.core.errors import CallFailedError
from harness.core.files import digest
from harness.execution.checkpoints import Checkpoints
from harness.execution.executor import Executor, LocalExecutor
from harness.execution.workers import (
    ATTEMPTS,
    Call,
    EvictedError,
    FinalError,
    GpuLostError,
    KilledError,
    LostError,
    NoGpuError,
    OutOfMemoryError,
)
from harness.records.trial import Trial
from harness.training.engines import Engine, Stage, imports_keras
from harness.training.job import Checkpoint, Job, SavedModel, Shape, WorkerEvent

START, _TRAIN, _SHAPE = (f"harness.training.worker:{name}" for name in ("start", "train", "shape"))

log = logging.getLogger(__name__)


@dataclass
class _Attempt:
    """A call that trains some jobs, and what has happened to them so far."""

    # The unfinished ones, by key.
    jobs: dict[str, Job]
    # How many are stepped at a time.
    width: int
    # The current one, and those that are left.
    stages: list[Stage]
    # Why the stage before did not train them.
    fallback: str | None
    # A retry keeps it, and with it its place in the queue.
    priority: int
    on_trial: Callable[[Trial], None]
    on_progress: Callable[[Job, float], None]
    on_model: Callable[[Trial, SavedModel], None] | None
    free_memory: bool = False
    kills: int = 0
    # Machines lost since its last checkpoint or finished trial.
    losses: int = 0

    @property
    def whole_device(self) -> bool:
        return self.free_memory or self.stages[0].whole_device


class Scheduler:
    """Threads may share it. To stop it, close its executor."""

    def __init__(self, executor: Executor, engine: Engine, logs: Path, checkpoints: Checkpoints | None = None) -> None:
        self.executor, self._engine, self._logs = executor, engine, logs
        self._checkpoints = checkpoints or Checkpoints(logs)
        self._engine_for, self._priorities = cache(engine.for_entry), count()

    def describe(self, entry_folders: Iterable[Path]) -> str:
        """How these entries will train, as in "with the fast engine in float32 on 2 CPU cores"."""
        devices = Counter(device.name for device in self.executor.devices())
        place = "on " + ", ".join(f"{n} × {name}" if n > 1 else name for name, n in devices.items())
        return f"with {self._engine} {place}" if any(map(imports_keras, entry_folders)) else place

    def train(
        self,
        jobs: list[Job],
        widest_kernel: int,
        on_trial: Callable[[Trial], None] = lambda trial: None,
        on_progress: Callable[[Job, float], None] = lambda job, done: None,
        on_model: Callable[[Trial, SavedModel], None] | None = None,
    ) -> list[Trial]:
        """Trains jobs of one entry. An entry's failure gives a failed trial; any other, such as a full disk, is raised.

        `on_trial` gets each trial as it ends, and `on_progress` the share of a job's steps that is done.
        `on_model` gets the model of a job that `saves_model`, before `on_trial` gets its trial.
        """
        engine = self._engine_for(jobs[0].entry_folder)
        stages, trials = engine.stages(widest_kernel), dict[str, Trial]()

        def collect(trial: Trial) -> None:
            on_trial(trial)
            trials[trial.spec.key] = trial

        attempts = [
            _Attempt(group, width, stages, engine.fallback, next(self._priorities), collect, on_progress, on_model)
            for group, width in self._groups(jobs, stages)
        ]
        running, ended = dict[Future[Any], _Attempt](), SimpleQueue[Future[Any]]()
        while attempts or running:
            for attempt in attempts:
                running[future := self._submit(attempt)] = attempt
                future.add_done_callback(ended.put)
            attempt = running.pop(future := ended.get())
            attempts = self._retries(attempt, failure) if (failure := future.exception()) else []
        return [trials[job.spec.key] for job in jobs]

    def start_workers(self, count: int) -> None:
        """Has them import Keras while a search's oracle does, rather than afterwards. It does not wait for them."""
        # The plain engine's environment depends on the entry.
        if not (stage := self._engine.stages()[0]).whole_device:
            for _ in range(count):
                self.executor.submit(Call(START, (), stage.environment, self._logs / "harness-device.log", trials=0))

    def log_of(self, key: str) -> Path:
        return self._logs / f"{key}.log"

    def _groups(self, jobs: list[Job], stages: list[Stage]) -> list[tuple[dict[str, Job], int]]:
        """The jobs of each call, and how many of them to step at a time. One trial fills a CPU by itself."""
        devices = self.executor.devices()
        may_group = stages[0].groups and devices[0].gpu and len(jobs) > 1
        by_shape: dict[Shape | None, list[Job]] = defaultdict(list)
        for job, shape in zip(jobs, self._shapes(jobs, stages) if may_group else [None] * len(jobs), strict=True):
            by_shape[shape].append(job)
        groups = []
        for shape, alike in by_shape.items():
            # Where there are more GPUs than shapes, a shape is spread over several.
            parts = min(math.ceil(len(devices) / len(by_shape)), len(alike))
            for part in (alike[start::parts] for start in range(parts)):
                width = min(device.width(shape, len(part)) for device in devices) if shape else 1
                groups += [(part, width)] if width > 1 else [([job], 1) for job in part]
        return [({job.spec.key: job for job in group}, width) for group, width in groups]

    def _shapes(self, jobs: list[Job], stages: list[Stage]) -> list[Shape | None]:
        """A job whose shape cannot be found trains alone, which shows what is wrong with it."""
        stage, priority = stages[0], next(self._priorities)

        def submit(job: Job) -> Future[Any]:
            call = Call(_SHAPE, (job, stage), stage.environment, self._log(job, stages), priority=priority)
            return self.executor.submit(call)

        # The folds of one point build one model.
        points = [digest(job.spec.hyperparameters, job.spec.axes, job.spec.seed) for job in jobs]
        by_point = {point: submit(job) for point, job in dict(zip(points, jobs, strict=True)).items()}
        futures = [by_point[point] for point in points]
        failed = (CallFailedError, LostError)
        return [None if isinstance(future.exception(), failed) else future.result() for future in futures]

    def _submit(self, attempt: _Attempt) -> Future[Any]:
        stage = attempt.stages[0]
        jobs = [
            replace(self._checkpoints.attach(job, stage.name), output_folder=self._logs.absolute())
            for job in attempt.jobs.values()
        ]
        earlier_seconds = {job.spec.key: job.resume.seconds for job in jobs if job.resume}
        models: dict[str, SavedModel] = {}

        def on_event(event: WorkerEvent, device_share: float) -> None:
            if isinstance(event, SavedModel):
                models[event.key] = event
                return
            if not isinstance(event, Trial | Checkpoint):
                for job in attempt.jobs.values():
                    attempt.on_progress(job, event)
                return
            key, attempt.losses = event.spec.key if isinstance(event, Trial) else event.key, 0
            seconds = round(earlier_seconds.get(key, 0) + event.seconds * device_share, 2)
            if isinstance(event, Checkpoint):
                self._checkpoints.save(replace(event, seconds=seconds), stage.name)
            else:
                job, trial = attempt.jobs.pop(key), event.model_copy(update={"seconds": seconds})
                try:
                    if attempt.on_model and key in models:
                        attempt.on_model(trial, models.pop(key))
                finally:  # A disk that has no room for the model may still have room for the trial.
                    attempt.on_trial(trial)
                self._checkpoints.release(job)

        call = Call(
            _TRAIN,
            (jobs, attempt.width, stage, attempt.fallback),
            stage.environment,
            self._log(jobs[0], attempt.stages),
            trials=len(jobs),
            whole_device=attempt.whole_device,
            free_memory=attempt.free_memory,
            priority=attempt.priority,
        )
        return self.executor.submit(call, on_event)

    def _retries(self, attempt: _Attempt, failure: BaseException) -> list[_Attempt]:
        """What to try next for the jobs that a call left unfinished. The first rule that applies decides."""
        if isinstance(failure, LostError):
            log.warning("%s Its trials are queued again.", failure)
        if isinstance(failure, EvictedError):
            failure = KilledError("Ray killed the worker for lack of memory.")
        elif isinstance(failure, LostError):
            # A container loses all its GPUs at once, whatever runs on them.
            losses = attempt.losses + (not isinstance(failure, GpuLostError))
            if attempt.jobs and losses < ATTEMPTS:
                return [replace(attempt, losses=losses)]
            # A trial that takes its machine down must not take them all.
            failure = FinalError(f"{ATTEMPTS} machines in a row were lost while they trained it.")
        if not isinstance(failure, CallFailedError):
            raise failure
        killed, reason = isinstance(failure, KilledError), str(failure)
        lacked_memory = killed or isinstance(failure, OutOfMemoryError)
        alone = [replace(attempt, jobs={key: job}, width=1, losses=0) for key, job in attempt.jobs.items()]
        # With the GPU to itself, a trial either trains or shows that the GPU is lost.
        if isinstance(failure, NoGpuError):
            return [replace(solo, free_memory=True) for solo in alone]
        # Whether a trial fails must not depend on what ran beside it.
        if attempt.width > 1 or (lacked_memory and not attempt.whole_device):
            return [replace(solo, free_memory=lacked_memory) for solo in alone]
        if killed and attempt.kills + 1 < ATTEMPTS:
            return [replace(solo, kills=attempt.kills + 1) for solo in alone]
        if (later := attempt.stages[1:]) and not isinstance(failure, FinalError):
            why = reason.removeprefix("NotAcceleratedError: ")
            return [replace(solo, stages=later, fallback=why, free_memory=lacked_memory, kills=0) for solo in alone]
        for job in attempt.jobs.values():
            self._fail(attempt, job, failure)
        return []

    def _fail(self, attempt: _Attempt, job: Job, failure: CallFailedError) -> None:
        if attempt.stages[1:]:
            with suppress(FileNotFoundError), self.log_of(job.spec.key).open("ab") as file:
                file.write(self._log(job, attempt.stages).read_bytes())
        # With more time it can go on. Any other failure could lie in the checkpoint.
        if not isinstance(failure, FinalError):
            self._checkpoints.discard(job.spec.key, job.continues)
        attempt.on_trial(Trial(spec=job.spec, status="failed", error=str(failure)))

    def _log(self, job: Job, stages: list[Stage]) -> Path:
        """A stage that is not the last has a log of its own, since its failure need not be the trial's."""
        return self.log_of(f"{job.spec.key}.{stages[0].engine}" if stages[1:] else job.spec.key)


def train_uncached(jobs: list[Job], engine: Engine, widest_kernel: int, logs: Path) -> list[Trial]:
    """Trains the jobs in new workers on this machine, and stores nothing."""
    with closing(LocalExecutor(engine, logs)) as executor:
        return Scheduler(executor, engine, logs).train(jobs, widest_kernel)
