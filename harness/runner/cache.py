"""Gives studies the trials that they ask for, from a run's folder that other runs may share and whose disk may fill."""

import errno
import fcntl
import logging
import os
import struct
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

from harness.core.errors import CallFailedError, is_disk_full
from harness.core.files import digest
from harness.core.interface import Values
from harness.core.units import duration, point_in_words
from harness.data.splits import Split
from harness.execution.executor import Executor
from harness.execution.scheduler import Scheduler
from harness.experiments.data import FEW_SAMPLES
from harness.experiments.plan import StudyPlan
from harness.experiments.study import Study
from harness.records.trial import Trial, TrialSpec
from harness.runner.context import RunContext
from harness.runner.models import ModelKeeper
from harness.runner.progress import RunProgress
from harness.runner.turns import Turn
from harness.search.halving import WHOLE, Rung
from harness.training.engines import KERAS_BACKENDS, NO_GPU, environment
from harness.training.job import Job

# Disk space that is held back, so that the trials that finish while a full disk stops the run can be stored.
_RESERVE_BYTES = 4 * 2**20

log = logging.getLogger(__name__)


class TrialCache:
    """Threads may share it. A trial that two studies or runs ask for at once is trained once."""

    def __init__(
        self,
        context: RunContext,
        executor: Executor,
        scheduler_on: Callable[[Executor], Scheduler],
        progress: RunProgress,
        keeper: ModelKeeper | None,
    ) -> None:
        self._keeper = keeper
        self._context, self._scheduler_on, self._progress = context, scheduler_on, progress
        self._scheduler = scheduler_on(executor)
        self._reserve = tempfile.TemporaryFile(dir=context.out, prefix=".reserve", buffering=0)  # noqa: SIM115
        self._reserve.write(os.urandom(_RESERVE_BYTES if progress.to_train else 0))  # Zeros could be compressed away.
        self._may_fall_back, self._told_of_fallback = len(context.engine.stages()) > 1, set[str]()
        self.counts, self._counting = Counter[str](), threading.Lock()
        self._earlier_faults, self._checking = dict[str, str | None](), threading.Lock()

    def obtain(
        self, study: Study, plan: StudyPlan, turn: Turn, wanted: list[tuple[Values, Split]], rung: Rung = WHOLE
    ) -> list[Trial]:
        """A trial for each point and split: the stored one, or else a new one, which is stored as it ends."""
        jobs = [self._job(study, point, split, rung) for point, split in wanted]
        keys = [job.spec.key for job in jobs]
        by_key, found = dict(zip(keys, jobs, strict=True)), dict[str, Trial]()

        def lacking(candidates: Collection[str]) -> list[str]:
            stored = {key: trial for key in candidates if (trial := self._reuse(study, by_key[key].spec))}
            self.count("reused", len(stored))
            found.update(stored)
            return [key for key in candidates if key not in found]

        def advance(job: Job, done: float) -> None:
            self._progress.advance(job.spec.key, _label(study, job.spec), plan, done)

        missing, keep = lacking(by_key), partial(self._keep, study, plan)
        offer = partial(self._keeper.offer, study) if self._keeper else None
        while missing := [key for key in missing if key not in found]:
            self._scheduler.executor.devices()  # It raises once the run has been stopped.
            with _locking(self._context.out / ".claims", missing) as locked:
                # Whoever had the lock before may have stored the trial.
                if todo := lacking(locked):
                    jobs = [by_key[key] for key in todo]
                    turn.expect(len(jobs))
                    trials = self._scheduler_on(turn).train(jobs, study.profile.widest_kernel, keep, advance, offer)
                    found.update(zip(todo, trials, strict=True))
                elif not locked:
                    turn.queued.set()  # Others train these, so later work need not wait.
        return [found[key] for key in keys]

    def _job(self, study: Study, point: Values, split: Split, rung: Rung) -> Job:
        return replace(
            Job.of(study.spec(point, split, rung.stop), study.entry.folder, split),
            pauses=rung.stop is not None,
            continues=study.spec(point, split, rung.start).key if rung.start else None,
            saves_model=self._keeper is not None and any(split.name == other.name for other in study.scored_splits),
        )

    def count(self, outcome: str, trials: int = 1) -> None:
        with self._counting:
            self.counts[outcome] += trials

    def close(self) -> None:
        self._reserve.close()

    def _reuse(self, study: Study, spec: TrialSpec) -> Trial | None:
        stored, name = self._context.stored, study.experiment.id
        trial = stored.get(spec)
        if trial is None and (trial := stored.of_earlier_release(study, spec)):
            if self._was_wrong(study, trial):
                return None
            self._context.store.put(trial)  # Under today's key, it outlives edits to comments.
        reason = trial and trial.provenance and trial.provenance.settings.get("fallback")
        if reason and self._may_fall_back and name not in self._told_of_fallback:
            self._told_of_fallback.add(name)
            log.info("%s reuses trials of the plain engine: %s", name, reason)
        return trial

    def _was_wrong(self, study: Study, trial: Trial) -> bool:
        """Releases up to 0.3.0 got some trials wrong. Inputs are checked once an experiment, a network once a point."""
        origin, split = trial.provenance, study.splits[trial.spec.split]
        if self._fault("of_inputs", None, study, trial, split):
            return True
        if origin is None or origin.backend not in KERAS_BACKENDS:
            return False
        check = "of_fast_engine" if origin.engine == "fast" else "of_plain_engine"
        return bool(self._fault(check, trial.spec.hyperparameters, study, trial, split.with_at_most(FEW_SAMPLES)))

    def _fault(self, check: str, point: Values | None, study: Study, trial: Trial, split: Split) -> str | None:
        experiment, job = study.experiment, Job.of(trial.spec, study.entry.folder, split)
        on_tensorflow = trial.provenance and trial.provenance.backend == "tensorflow"
        settings = environment("tensorflow" if on_tensorflow else "jax") | NO_GPU
        function, output = f"harness.training.keras.earlier_faults:{check}", self._scheduler.log_of(trial.spec.key)
        with self._checking:
            if (key := digest(check, experiment.stem, point)) not in self._earlier_faults:
                fault = None
                # A check that fails is no reason to give up a finished trial.
                with suppress(CallFailedError):
                    fault = self._context.workers.call(settings, function, (job,), output)
                if fault:
                    log.warning("Some older trials of %s are not reused: %s.", experiment.id, fault)
                self._earlier_faults[key] = fault
            return self._earlier_faults[key]

    def _keep(self, study: Study, plan: StudyPlan, trial: Trial) -> None:
        try:
            self._context.store.put(trial)
        except OSError as error:
            if is_disk_full(error):  # The run still stops, but with this trial stored.
                self._reserve.close()
                self._context.store.put(trial)
            raise
        if origin := trial.provenance:
            text = f"{trial.status} in {duration(trial.seconds)} on {origin.device}"
            if reason := origin.settings.get("fallback"):
                text += f", with the plain engine: {reason}"
            if study.experiment.search.method != "none":
                text += f", at {point_in_words(trial.spec.hyperparameters)}"
        else:
            text = f"failed. {trial.error} See {self._scheduler.log_of(trial.spec.key)}."
        outcome, level = ("trained", logging.INFO) if origin else ("failed", logging.WARNING)
        self.count(outcome)
        self._progress.finish(trial.spec.key, plan, f"{_label(study, trial.spec)}: {text}", level)


def _label(study: Study, spec: TrialSpec) -> str:
    stop = "" if spec.max_epochs == study.experiment.limits.epochs else f", to epoch {spec.max_epochs}"
    return f"{study.experiment.id} {spec.split}{stop}"


@contextmanager
def _locking(path: Path, keys: list[str]) -> Iterator[list[str]]:
    """Locks the trials that no other search or run has, until the block or the process ends. With none, it waits a bit.

    Each lock is on one byte of a shared file: a lock file for each trial would keep thousands of files open.
    """
    with path.open("ab") as file:
        if not (taken := [key for key in keys if _lock(file, key)]):
            time.sleep(0.2)
        yield taken


def _lock(file: BinaryIO, key: str) -> bool:
    request = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, int(key[:15], 16), 1, 0)  # A struct flock.
    try:
        # Unlike `lockf`, this lock belongs to the open file, so it also keeps threads apart.
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, request)
    except OSError as error:
        # Where a file system has no locks, the worst is a trial that is trained twice.
        return error.errno not in (errno.EACCES, errno.EAGAIN)
    return True
