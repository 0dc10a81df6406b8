"""A GPU that goes away stops or moves the work, and is never an entry's failure."""

from contextlib import closing
from dataclasses import replace

import pytest

from harness.core.errors import CallFailedError, InputError
from harness.execution.devices import Device, Gpu
from harness.execution.executor import CONVOLVE, DevicePool, DeviceWorkers, LocalExecutor
from harness.execution.scheduler import Scheduler
from harness.execution.workers import Call, GpuLostError, NoGpuError
from harness.records.trial import Trial, TrialSpec
from harness.training.engines import choose_engine, environment
from harness.training.job import Job

GB = 2**30
DEVICE = Device(1, 64 * GB, Gpu("0", "made up", 12 * GB, "jax"))


class ScriptedSlot:
    """Its first `failures` calls raise, whether they train or try the GPU."""

    def __init__(self, failures, error=None):
        self.failures, self.error, self.calls = failures, error or CallFailedError("CUDA_ERROR_UNKNOWN"), []

    def run(self, call, on_event=None):
        assert call.needs_gpu
        self.calls.append(
            "probe" if call.function == CONVOLVE else call.arguments[2].engine + " freed" * call.free_memory
        )
        if len(self.calls) <= self.failures:
            raise self.error
        if on_event:
            on_event(Trial(spec=call.arguments[0][0].spec, status="done"))

    def stop(self):
        pass

    close = stop


@pytest.fixture
def train(entry, tmp_path):
    def train_on(*slots, engine="fast"):
        engine = choose_engine(engine, "jax", None)

        class Pool(DevicePool):
            def _start(self):
                for slot in slots:
                    self._add(DeviceWorkers(DEVICE, engine.stages()[0], lambda slot=slot: slot))

        names = dict.fromkeys(("task", "entry_source", "data", "split", "split_digest"), "")
        spec = TrialSpec(**names, hyperparameters={}, axes={}, max_epochs=None, seed=0)
        with closing(Pool()) as pool:
            job = Job(spec, entry("mine", ""), None, (), None, None, [], ())
            [trial] = Scheduler(pool, engine, tmp_path).train([job], 0)
            return trial.status, len(pool.devices())

    return train_on


@pytest.mark.parametrize("engine", ["fast", "fit"])
@pytest.mark.parametrize("error", [None, NoGpuError("jax does not find it.")])
def test_a_trial_moves_on_however_many_gpus_are_lost(train, engine, error):
    healthy = ScriptedSlot(0)
    assert train(*(ScriptedSlot(99, error) for _ in range(4)), healthy, engine=engine) == ("done", 1)
    assert healthy.calls == [f"{engine} freed"]


@pytest.mark.parametrize(
    ("slot", "calls", "status"),
    [
        (ScriptedSlot(1), ["fit", "probe"], "failed"),
        (ScriptedSlot(2), ["fit", "probe", "probe"], "failed"),
        (ScriptedSlot(3), ["fit", "probe", "probe", "fit freed"], "done"),
        (ScriptedSlot(1, NoGpuError("jax does not find it.")), ["fit", "fit freed"], "done"),
    ],
    ids=["the entry's fault", "which spoils its worker", "a full GPU", "too full to start on"],
)
def test_a_gpu_that_still_computes_is_kept(train, slot, calls, status):
    assert (*train(slot, engine="fit"), slot.calls) == (status, 1, calls)


@pytest.mark.slow
def test_a_worker_without_its_gpu_begins_nothing_and_the_last_gpu_stops_the_run(monkeypatch, tmp_path):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setattr("harness.execution.executor.find_devices", lambda *_: [DEVICE])
    call = Call("os:mkdir", (tmp_path / "begun",), environment("jax"), tmp_path / "log")
    with closing(LocalExecutor(choose_engine("fast", "jax", None), tmp_path)) as executor:
        with pytest.raises(GpuLostError, match=r"GPU 0 \(made up\) is lost: jax does not find it"):
            executor.submit(replace(call, whole_device=True, free_memory=True)).result()
        with pytest.raises(InputError, match="No GPU is left"):
            executor.submit(call)
    assert not (tmp_path / "begun").exists()
