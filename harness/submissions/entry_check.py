"""Tries an entry on synthetic data, and explains what would go wrong in a real run."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from harness.core.entries import Entry
from harness.core.errors import CallFailedError
from harness.core.files import cache_folder
from harness.execution.scheduler import train_uncached
from harness.execution.workers import Workers
from harness.experiments.data import FEW_SAMPLES, open_track
from harness.experiments.profiles import build_log, profile_entry
from harness.records.experiment import Limits
from harness.records.trial import Trial
from harness.scoring.conflicts import agree
from harness.scoring.validity import undeclared_weights
from harness.submissions.outside import plain_experiment
from harness.tasks import get_task, main_track
from harness.tasks.base import Task
from harness.training.engines import choose_engine, environment
from harness.training.job import Job

# Adam's first step is nearly the same whatever the gradient, so one epoch could hide unseeded noise.
_LIMITS = Limits(epochs=2, folds=1, samples=FEW_SAMPLES)


@dataclass
class CheckReport:
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def check_entry(entry: Entry) -> CheckReport:
    """Builds the entry for each of its tasks, and trains it twice on a few synthetic samples."""
    found = CheckReport([caveat.problem for caveat in undeclared_weights(entry.facts) if caveat.problem])
    for task in [get_task(name) for name in entry.card.tasks]:
        if problem := _first_problem(entry, task, found.notes):
            found.problems.append(f"{task.name}: {problem}")
    return found


def _first_problem(entry: Entry, task: Task, notes: list[str]) -> str | None:
    track = main_track(task.name)
    settings = {"axes": task.default_axes(), "limits": _LIMITS, "synthetic": True}
    experiment = plain_experiment(track, entry.name, entry.source, **settings)
    engine = choose_engine("fast", None, None, "cpu").for_entry(entry.folder)
    data, logs = open_track(track, True, None, may_read=True), cache_folder() / "check" / experiment.stem
    with closing(Workers(engine.visibility)) as workers:
        if (built := profile_entry(experiment, entry, workers.call, engine)).error:
            return f"It cannot be built. {built.error} See {build_log(experiment)}."
        log, whole = logs / "first-batch.log", data.search_folds[0].evaluation[0]
        # A few samples spare a network's time, but may be too few for a transformer such as PCA(50).
        for split in [whole.with_at_most(_LIMITS.samples), whole] if built.flop else [whole]:
            spec = experiment.spec(task.name, built.space.defaults(), data.fingerprint, split.name, split.digest)
            job, function = Job.of(spec, entry.folder, split), "harness.training.worker:find_mistake"
            try:
                mistake = workers.call(environment(engine.backend), function, (job,), log)
                break
            except CallFailedError as failure:
                mistake = f"It fails on its first batch. {failure} See {log}."
        if mistake:
            return str(mistake)

    with ThreadPoolExecutor() as threads:
        train = partial(train_uncached, [job], engine, built.widest_kernel)
        [first], [second] = threads.map(train, [logs / "1", logs / "2"])
    if error := first.error or second.error:
        return f"Training fails. {error} See {logs}."
    size = f"{first.parameters:,} parameters" if first.parameters else "an estimator"
    notes.append(f"{task.name}: {size}; hyperparameters: {', '.join(built.space.names) or 'none'}.")
    if first.parameters and first.provenance and (reason := first.provenance.settings.get("fallback")):
        notes.append(f"{task.name}: it will train on the slower, plain engine: {reason}")
    return _wrong_predictions(first, second)


def _wrong_predictions(first: Trial, second: Trial) -> str | None:
    if first.status == "diverged":
        return "Its loss or predictions are not finite within two epochs. Scale the inputs, or lower the learning rate."
    if np.allclose(first.predictions["test"].array().sum(axis=1), 1, rtol=0, atol=1e-5):
        return (
            "Every sample's outputs sum to 1, as after a softmax or a saturated sigmoid. Each class needs a "
            "probability of its own: end with a sigmoid, and scale large inputs."
        )
    losses = [np.array(trial.history.get("loss", []), float) for trial in (first, second)]
    if not (agree(first, second) and np.allclose(losses[0], losses[1], rtol=1e-6)):
        return (
            "Two runs with one seed give different predictions. Draw random numbers only from Keras, np.random or "
            "augment's rng: default_rng() without a seed, the clock and the order of a set all differ between runs."
        )
    return None
