"""What the scheduler tries after each kind of failure. A script stands in for the executor."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from harness.core.errors import CallFailedError
from harness.core.files import BENCHMARKS
from harness.execution.checkpoints import Checkpoints
from harness.execution.devices import Device, Gpu
from harness.execution.scheduler import Scheduler
from harness.execution.workers import EvictedError, FinalError, KilledError, LostError, OutOfMemoryError
from harness.records.trial import Trial, TrialSpec
from harness.training.engines import Engine, choose_engine
from harness.training.job import Checkpoint, Job, Shape

GB = 2**30
RAISED, MEMORY = CallFailedError("ValueError: no"), OutOfMemoryError("MemoryError: no")
KILLED, FINAL, LOST = KilledError("killed"), FinalError("too long"), LostError("Gone.")
# Saves a checkpoint after 8 seconds, and then loses its machine.
ADVANCED = LostError("Gone later.")


class ScriptedExecutor:
    """Its calls raise the given failures in turn, and then succeed. Each has half of the device."""

    def __init__(self, failures):
        self.failures, self.calls = list(failures), []

    def devices(self):
        return [Device(1, 64 * GB, Gpu("0", "", 12 * GB))]

    def submit(self, call, on_event=None):
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(lambda: self._train(call, on_event) if on_event else Shape("same", 1, 1))

    def _train(self, call, on_event):
        jobs, width, stage, self.fallback = call.arguments
        self.calls.append(stage.engine + f" x{width}" * (width > 1) + " freed" * call.free_memory)
        if failure := self.failures and self.failures.pop(0):
            if failure is ADVANCED:
                on_event(Checkpoint(jobs[0].spec.key, {}, {"history": {"loss": [1]}}, 8), 0.5)
            raise failure
        for job in jobs:
            on_event(Trial(spec=job.spec, status="done", seconds=2), 0.5)


@pytest.fixture
def train(entry, tmp_path):
    def train_despite(failures, jobs=1):
        names = dict.fromkeys(("task", "entry_source", "data", "split", "split_digest"), "")
        specs = [TrialSpec(**names, hyperparameters={}, axes={}, max_epochs=None, seed=seed) for seed in range(jobs)]
        executor, folder = ScriptedExecutor(failures), entry("mine", "")
        scheduler = Scheduler(executor, choose_engine("fast", "jax", None), tmp_path, Checkpoints(tmp_path / "saved"))
        return executor, scheduler.train([Job(spec, folder, None, (), None, None, [], ()) for spec in specs], 0)

    return train_despite


@pytest.mark.parametrize(
    ("failures", "calls", "error"),
    [
        ([RAISED], ["fast", "fit"], None),
        ([RAISED, RAISED], ["fast", "fit"], "ValueError: no"),
        ([FINAL], ["fast"], "too long"),
        ([MEMORY], ["fast", "fast freed"], None),
        ([MEMORY] * 3, ["fast", "fast freed", "fit freed"], "MemoryError: no"),
        ([KILLED] * 7, ["fast", *["fast freed"] * 3, *["fit freed"] * 3], "killed"),
        ([EvictedError("Full.")], ["fast", "fast freed"], None),
        ([RAISED, KILLED], ["fast", "fit", "fit"], None),
        ([LOST] * 3, ["fast"] * 3, "3 machines in a row were lost while they trained it."),
        ([LOST, LOST, ADVANCED, LOST], ["fast"] * 5, None),
    ],
)
def test_a_lone_trial(train, failures, calls, error):
    executor, [trial] = train(failures)
    assert (executor.calls, trial.error) == (calls, error)


@pytest.mark.parametrize(
    ("failure", "retries"),
    [(RAISED, ["fast"] * 2), (FINAL, ["fast"] * 2), (KILLED, ["fast freed"] * 2), (LOST, ["fast x2"])],
)
def test_a_group_is_retried_alone_unless_its_machine_was_lost(train, failure, retries):
    executor, trials = train([failure], jobs=2)
    assert executor.calls == ["fast x2", *retries]
    assert [(trial.spec.seed, trial.status) for trial in trials] == [(0, "done"), (1, "done")]


def test_the_next_stage_is_told_why(train):
    assert train([RAISED])[0].fallback == "ValueError: no"


def test_a_trial_costs_its_share_of_the_device_before_and_after_a_checkpoint(train, tmp_path):
    assert train([ADVANCED])[1][0].seconds == 8 / 2 + 2 / 2
    assert not list(tmp_path.glob("saved/*"))


@pytest.mark.parametrize(("failures", "kept"), [([FINAL], 1), ([RAISED, RAISED], 0)])
def test_a_failed_trial_keeps_its_checkpoint_only_if_more_time_could_help(train, tmp_path, failures, kept):
    train([ADVANCED, *failures])
    assert len(list(tmp_path.glob("saved/*"))) == kept


def test_a_fault_that_is_not_the_entrys_is_raised(train):
    with pytest.raises(OSError, match="full"):
        train([OSError("full")])


@pytest.mark.parametrize(
    ("entries", "engine"), [(["area", "resnet18"], ""), (["area", "wang"], "with the fast engine in float32 ")]
)
def test_the_engine_is_named_only_for_keras_entries(tmp_path, entries, engine):
    scheduler = Scheduler(SimpleNamespace(devices=lambda: [Device(2, 0)]), Engine("fast", "jax"), tmp_path)
    assert scheduler.describe(BENCHMARKS / "entries" / name for name in entries).startswith(f"{engine}on 2 CPU cores")
