"""Running a matrix, and asking beforehand how long it will take."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.api.calls import PathLike, as_path, data_folder, user_call
from harness.core.errors import InputError, explaining_full_disk
from harness.core.units import CHECKPOINT_EVERY, seconds_in

# `plan` answers in half a second, so it imports neither the report nor the scheduler.
if TYPE_CHECKING:
    from harness.api.leaderboards import Results
    from harness.bundle import Result
    from harness.experiments.plan import StudyPlan
    from harness.report.changes import Change, Comparison
    from harness.runner.context import RunConfig
    from harness.scoring.unfinished import Unfinished

HOW_TO_RESUME = "Finished trials are stored: run the same command to resume."


@dataclass(frozen=True, repr=False)
class Run:
    """What `run` has done.

    Attributes:
        out: The run's folder.
        leaderboard: The front page of its leaderboard.
        trained: How many trials it trained.
        reused: How many were stored already.
        failed: How many failed. Their rows give the error, and logs/ in `out` has the tracebacks.
        unfinished: The experiments that `max_time` cut short, each with a `summary` of how far it came.
        misses: With `check`, a sentence for each way in which the published claims do not hold.
        models: The folder of each experiment's winning model, for `harness.load_model`.
        comparison: With `against`, its `changes` have each row before and after, its `repeats` tell whether each
            repeated result agrees with the kept one, and its `summary` says both in sentences.

    Examples:
        >>> done = harness.run("smoke", only="ecg/prior")
        >>> done.failed, done.results.rows()["id"].tolist()
        (0, ['ecg/prior'])
    """

    out: Path
    leaderboard: Path
    trained: int
    reused: int
    failed: int
    unfinished: "list[Unfinished]"
    misses: list[str]
    comparison: "Comparison | None" = None
    models: list[Path] = field(default_factory=list)

    @property
    def regressions(self) -> "list[Change]":
        """With `against`, the rows that have become worse, each with its `id`, `before` and `after`."""
        return self.comparison.regressions if self.comparison else []

    @cached_property
    def results(self) -> "Results":
        """The run's folder, as `harness.results` opens it."""
        from harness.api.leaderboards import results

        return results(self.out)

    def __repr__(self) -> str:
        stopped = f", {len(self.unfinished)} experiments unfinished" if self.unfinished else ""
        return f"<Run {self.out}: {self.trained} trained, {self.reused} reused, {self.failed} failed{stopped}>"


def run(
    matrix: PathLike,
    *,
    only: str | Sequence[str] | None = None,
    out: PathLike | None = None,
    data: PathLike | None = None,
    engine: str | None = None,
    backend: str | None = None,
    precision: str | None = None,
    device: str | None = None,
    workers: int | None = None,
    shard: str | None = None,
    ray: str | None = None,
    max_time: str | None = None,
    time_limit: str | None = None,
    checkpoint_every: str = CHECKPOINT_EVERY,
    check: bool = False,
    against: PathLike | None = None,
    models: bool = True,
    retrain_winners: bool = False,
) -> Run:
    """Trains what is not stored yet, and writes the leaderboard, as `harness run` does.

    Training runs in worker processes, which KeyboardInterrupt stops. Call it again to resume.

    Args:
        matrix: A matrix file, or "smoke", "quick", "headline", "paper", "open" or "pretrained".
        only: A pattern, or several. Only experiments whose id matches one, in whole or in part, are run.
        out: The run's folder. By default runs/<matrix>.
        data: The folder that holds ptbxl/ and lidc/. By default HARNESS_DATA, or else the data last prepared.
        engine: "fast", the default, or "fit" for plain Keras.
        backend: "tensorflow" or "jax". By default KERAS_BACKEND, or else the faster on this machine.
        precision: "float32", the default, or "bfloat16" for the fast engine.
        device: "auto" takes all GPUs if there are any, "gpu" insists on one, or "cpu". By default HARNESS_DEVICE.
        workers: At most this many workers on each device. By default HARNESS_WORKERS, or else as many as fit.
        shard: "I/N" runs only the Ith of N shares of about equal cost, from 1.
        ray: Train on the Ray cluster at this address: "HOST:PORT" or "auto".
        max_time: Stop after this long, such as "5h30m".
        time_limit: Fail a trial that takes longer. By default it fails after an hour without a step.
        checkpoint_every: How often to save a trial in progress.
        check: Also judge the published claims, in `Run.misses`.
        against: Also compare with the results kept in this leaderboard or other run, in `Run.regressions`.
        models: Keep each experiment's winning model, in models/ in the run's folder.
        retrain_winners: Train a stored winner again if it has no model. Its stored predictions stay as they are.

    Returns:
        The counts of trials, and the results. A trial that fails is counted, and raises nothing.

    Raises:
        InputError: If an argument, the matrix, an entry's files, the data or `against` cannot be used.

    Examples:
        >>> harness.run("smoke", only="ecg/prior", out="runs/smoke")
        <Run ...runs/smoke: ... trained, ... reused, 0 failed>
    """
    from harness.replication import claims
    from harness.report import write_leaderboard
    from harness.report.folder import CHANGES_PAGE, require_run_folder, results_of_run
    from harness.report.pages.model_card import write_cards
    from harness.report.partials import partials_of_run
    from harness.runner.run import run as run_matrix
    from harness.runner.run_bundle import publishing

    if only is not None and not len(only):
        raise InputError("--only is empty. Leave it out to run the whole matrix.")
    if retrain_winners and not models:
        raise InputError("--retrain-winners trains models to keep them, so it cannot go with --no-models.")
    given = {"max_time": max_time, "time_limit": time_limit, "checkpoint_every": checkpoint_every}
    times = {
        key: seconds_in(str(text), f"--{key.replace('_', '-')}") for key, text in given.items() if text is not None
    }
    options = {"engine": engine, "backend": backend, "precision": precision, "workers": workers, "ray": ray}
    options |= {"models": models, "retrain_winners": retrain_winners}
    options["shard"] = None if shard is None else str(shard)
    with user_call(), explaining_full_disk(f"Free some space. {HOW_TO_RESUME}"):
        config = _config(matrix, only, out, data, device, **options, **times)
        compare = None if against is None else _comparing(config, against)
        outcome = run_matrix(config, partial(require_run_folder, more=[CHANGES_PAGE] if compare else []))
        folder = outcome.out / "leaderboard"
        with publishing(outcome.out):
            # None of the run's own results is of an entry that has changed, so no sources are needed.
            finished = results_of_run(outcome.bundle)
            comparison = compare(finished) if compare else None
            board = write_leaderboard(
                finished,
                folder,
                sources={},
                redraw=False,
                partials=partials_of_run(outcome.bundle),
                unfinished=outcome.unfinished,
                comparison=comparison,
            )
            write_cards(outcome.models, finished)
    counts = outcome.trained, outcome.reused, outcome.failed
    misses = claims.misses(board.claims) if check else []
    kept = [path.absolute() for path in outcome.models]
    return Run(outcome.out.absolute(), folder / "README.md", *counts, outcome.unfinished, misses, comparison, kept)


def _comparing(config: "RunConfig", against: PathLike) -> "Callable[[Mapping[str, Result]], Comparison]":
    """Reads `against` now, so that a fault in it costs no training. The function compares the run's results with it."""
    from harness.api.leaderboards import read_reference
    from harness.experiments.expand import expand, find_matrix, read_matrix, select
    from harness.scoring.merging import merge, worst_first

    path = find_matrix(config.matrix)
    experiments = expand(read_matrix(path), path)
    reference, out = read_reference(against), config.out or Path("runs") / path.stem
    if reference.bundle.resolve().is_relative_to((out / "bundle").resolve()):
        raise InputError(f"--against: this run would replace the results in {against}. Give it another --out.")
    # The folder may also hold results that were copied into it, or that another --only asked for.
    asked = {resolved.experiment.stem for resolved in select(experiments, config.only)}

    def compare(finished: "Mapping[str, Result]") -> "Comparison":
        own = [result for result in finished.values() if result.experiment.stem in asked]
        awaited = {resolved.experiment.id for resolved in experiments} - {result.experiment.id for result in own}
        return reference.compare(merge({}, worst_first(own)), awaited)

    return compare


@dataclass(frozen=True)
class Plan:
    """A matrix's trials, and the time and cost of those that are not stored."""

    trials: int
    stored: int
    seconds: int
    cost: float | None
    experiments: "list[StudyPlan]"
    # The disk space of the kept models, with the checkpoints of the largest Hyperband search.
    model_bytes: int


def plan(
    matrix: PathLike,
    only: Sequence[str] | None,
    out: PathLike | None,
    data: PathLike | None,
    device: str | None,
    measure: bool,
    price: float | None,
    **options: str | None,
) -> Plan:
    """`measure` first times each entry here, and `price` is that of an hour. The others are as for `run`."""
    from harness.runner.plan import plan as plan_matrix

    with user_call():
        plans = plan_matrix(_config(matrix, only, out, data, device, **options), measure)
    trials, stored, seconds = (
        round(sum(getattr(row, key) for row in plans)) for key in ("trials", "stored", "seconds")
    )
    disk = sum(row.model_bytes for row in plans) + max((row.temporary_bytes for row in plans), default=0)
    return Plan(trials, stored, seconds, None if price is None else round(price * seconds / 3600, 2), plans, disk)


def _config(
    matrix: PathLike,
    only: str | Sequence[str] | None,
    out: PathLike | None,
    data: PathLike | None,
    device: str | None,
    **options: Any,
) -> "RunConfig":
    from harness.runner.context import RunConfig

    # A Path is a file even if it is spelt like a built-in matrix.
    name = matrix if isinstance(matrix, str) else str(as_path(matrix).absolute())
    return RunConfig(
        name,
        only=[only] if isinstance(only, str) else list(only or ()),
        out=as_path(out) if out else None,
        data=data_folder(data),
        device=device or os.environ.get("HARNESS_DEVICE") or "auto",
        **options,
    )
