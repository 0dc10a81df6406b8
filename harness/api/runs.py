"""Running a matrix, and what to ask beforehand: how long it will take, and whether this machine can do it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.api.calls import PathLike, as_path, data_folder, user_call
from harness.core.errors import InputError, is_disk_full
from harness.core.units import CHECKPOINT_EVERY, seconds_in

# `plan` answers in half a second, so it imports neither the report nor the scheduler.
if TYPE_CHECKING:
    from harness.api.leaderboards import Results
    from harness.experiments.plan import StudyPlan
    from harness.runner.context import RunConfig
    from harness.runner.doctor import Diagnosis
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
    shard: str | None = None,
    ray: str | None = None,
    max_time: str | None = None,
    time_limit: str | None = None,
    checkpoint_every: str = CHECKPOINT_EVERY,
    check: bool = False,
) -> Run:
    """Trains what is not stored yet, and writes the leaderboard, as `harness run` does.

    Training runs in worker processes, which KeyboardInterrupt stops. Call it again to resume.

    Args:
        matrix: A matrix file, or "smoke", "quick", "headline", "paper" or "open".
        only: A pattern, or several. Only experiments whose id matches one, in whole or in part, are run.
        out: The run's folder. By default runs/<matrix>.
        data: The folder that holds ptbxl/ and lidc/. By default HARNESS_DATA, or else the data last prepared.
        engine: "fast", the default, or "fit" for plain Keras.
        backend: "tensorflow" or "jax". By default KERAS_BACKEND, or else the faster on this machine.
        precision: "float32", the default, or "bfloat16" for the fast engine.
        device: "auto" takes all GPUs if there are any, "gpu" insists on one, or "cpu". By default HARNESS_DEVICE.
        shard: "I/N" runs only the Ith of N shares of about equal cost, from 1.
        ray: Train on the Ray cluster at this address: "HOST:PORT" or "auto".
        max_time: Stop after this long, such as "5h30m".
        time_limit: Fail a trial that takes longer. By default it fails after an hour without a step.
        checkpoint_every: How often to save a trial in progress.
        check: Also judge the published claims, in `Run.misses`.

    Returns:
        The counts of trials, and the results. A trial that fails is counted, and raises nothing.

    Raises:
        InputError: If an argument, the matrix, an entry's files or the data cannot be used.

    Examples:
        >>> harness.run("smoke", only="ecg/prior", out="runs/smoke")
        <Run ...runs/smoke: ... trained, ... reused, 0 failed>
    """
    from harness.replication import claims
    from harness.report import write_leaderboard
    from harness.report.folder import require_run_folder, results_of_run
    from harness.report.partials import partials_of_run
    from harness.runner.run import run as run_matrix
    from harness.runner.run_bundle import publishing

    if only is not None and not len(only):
        raise InputError("--only is empty. Leave it out to run the whole matrix.")
    given = {"max_time": max_time, "time_limit": time_limit, "checkpoint_every": checkpoint_every}
    times = {
        key: seconds_in(str(text), f"--{key.replace('_', '-')}") for key, text in given.items() if text is not None
    }
    options = {"engine": engine, "backend": backend, "precision": precision, "ray": ray}
    options["shard"] = None if shard is None else str(shard)
    with user_call(), _explaining_a_full_disk():
        outcome = run_matrix(_config(matrix, only, out, data, device, **options, **times), require_run_folder)
        folder = outcome.out / "leaderboard"
        with publishing(outcome.out):
            # None of the run's own results is of an entry that has changed, so no sources are needed.
            finished = results_of_run(outcome.bundle)
            partials = partials_of_run(outcome.bundle)
            board = write_leaderboard(
                finished, folder, sources={}, redraw=False, partials=partials, unfinished=outcome.unfinished
            )
    counts = outcome.trained, outcome.reused, outcome.failed
    misses = claims.misses(board.claims) if check else []
    return Run(outcome.out.absolute(), folder / "README.md", *counts, outcome.unfinished, misses)


@dataclass(frozen=True)
class Plan:
    """A matrix's trials, and the time and cost of those that are not stored."""

    trials: int
    stored: int
    seconds: int
    cost: float | None
    experiments: "list[StudyPlan]"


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
    return Plan(trials, stored, seconds, None if price is None else round(price * seconds / 3600, 2), plans)


def diagnose(device: str, data: PathLike | None, out: PathLike) -> "Diagnosis":
    """What a run would find on this machine."""
    from harness.runner import doctor

    with user_call():
        return doctor.diagnose(device, data_folder(data), as_path(out))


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


@contextmanager
def _explaining_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_disk_full(error):
            raise
        place = f" at {error.filename}" if error.filename else ""
        raise InputError(f"The disk is full{place}. Free some space. {HOW_TO_RESUME}") from error
