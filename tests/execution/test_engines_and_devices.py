"""Which engine a trial ends up on, and how trials share the machine."""

import pytest

from harness.bundle import read_bundle
from harness.execution.devices import Device, Gpu
from harness.execution.executor import LocalExecutor
from harness.runner.context import RunConfig
from harness.runner.run import run
from harness.training.job import Shape

GB = 2**30
GPU = Gpu("0", "made up", 12 * GB)
LINEAR = """
import os
import keras
from harness import Recipe

def build(hp, task):
    opening = [keras.Input(task.input_shape), keras.layers.AveragePooling1D(50), keras.layers.Flatten()]
    return keras.Sequential([*opening, keras.layers.Dense(5, "sigmoid")])

def recipe(hp, task):
    return Recipe(2, hp.Choice("batch", [32, 64]), learning_rate=hp.Choice("rate", [0.001, 0.01, 0.1]))
"""
MATRIX = "{synthetic: true, tracks: ecg, entries: %s, search: %s}"


def trials(out):
    return {result.experiment.entry: result.search or result.evaluation for result in read_bundle(out / "bundle")}


@pytest.fixture
def run_on(monkeypatch, tmp_path):
    """Runs m.yaml on the CPU, but with work sized as for the given device. Returns the fast engine's calls too."""

    def run_as_if(device, out, more=()):
        calls, submit = [], LocalExecutor.submit

        def spy(self, call, on_event=None):
            if on_event and call.arguments[2].engine == "fast":
                calls.append((call.trials, call.arguments[1], call.whole_device))
            return submit(self, call, on_event)

        with monkeypatch.context() as patch:
            patch.setattr("harness.execution.executor.find_devices", lambda *_: [device, *more])
            patch.setattr(LocalExecutor, "submit", spy)
            run(RunConfig(str(tmp_path / "m.yaml"), out=tmp_path / out))
        return trials(tmp_path / out)["linear"], sorted(calls)

    return run_as_if


@pytest.mark.slow
def test_what_the_fast_engine_cannot_take_runs_on_the_plain_one_and_says_why(cli, entry, write, tmp_path):
    entry("linear", LINEAR, "ecg")
    entry("depthwise", LINEAR.replace("AveragePooling1D(50)", "DepthwiseConv1D(3, 50)"), "ecg")
    only_tensorflow = LINEAR.replace("AveragePooling1D(50)", "Lambda(lambda x: tf.reduce_max(x, 1))")
    entry("tensorflow-only", "import tensorflow as tf" + only_tensorflow, "ecg")
    write("m.yaml", MATRIX % ("[linear, depthwise, tensorflow-only]", "none"))
    answer = cli("run", "m.yaml")
    origins = {name: trial.provenance for name, (trial,) in trials(tmp_path / "runs/m").items()}
    assert {name: (origin.engine, origin.backend) for name, origin in origins.items()} == {
        "linear": ("fast", "jax"),
        "depthwise": ("fit", "tensorflow"),
        "tensorflow-only": ("fit", "tensorflow"),
    }
    assert "fallback" not in origins["linear"].settings
    assert origins["depthwise"].settings["fallback"].startswith("on a CPU, TensorFlow is faster")
    assert answer["stderr"].count("with the plain engine: ") == 2


@pytest.mark.parametrize(("option", "explained"), [("--engine=fit", False), ("--backend=tensorflow", True)])
@pytest.mark.slow
def test_the_plain_engine_can_be_asked_for(cli, entry, write, tmp_path, option, explained):
    entry("linear", LINEAR, "ecg")
    write("m.yaml", MATRIX % ("linear", "none"))
    cli("run", "m.yaml", option)
    origin = trials(tmp_path / "runs/m")["linear"][0].provenance
    assert (origin.engine, origin.backend, "fallback" in origin.settings) == ("fit", "tensorflow", explained)
    assert cli("run", "m.yaml")["reused"] == 1


@pytest.mark.slow
def test_results_are_the_same_however_the_machine_is_shared(run_on, entry, write):
    entry("linear", LINEAR, "ecg")
    write("m.yaml", MATRIX % ("linear", "grid"))
    alone, _ = run_on(Device(1, 64 * GB), "alone")
    beside, calls = run_on(Device(2, 64 * GB), "beside")
    assert calls == [(1, 1, False)] * 6
    assert [trial.predictions for trial in beside] == [trial.predictions for trial in alone]
    together, calls = run_on(Device(2, 64 * GB, GPU), "together")
    assert calls == [(3, 3, False)] * 2
    for grouped, single in zip(together, alone, strict=True):
        assert grouped.history["val_loss"] == pytest.approx(single.history["val_loss"], rel=1e-5)


@pytest.mark.parametrize(("signal_", "whole_machine"), [("SIGKILL", True), ("SIGABRT", False)])
@pytest.mark.slow
def test_a_group_that_dies_is_trained_again_one_by_one(run_on, entry, write, tmp_path, signal_, whole_machine):
    # Only in a group are two models alive at once.
    fragile = f"""
import gc, signal
plain = build
def build(hp, task):
    if any(type(item).__name__ == "TrialState" for item in gc.get_objects()):
        signal.raise_signal(signal.{signal_})
    return plain(hp, task)
"""
    entry("linear", LINEAR + fragile, "ecg")
    write("m.yaml", MATRIX % ("linear, hyperparameters: {batch: 32, rate: [0.001, 0.01]}", "grid"))
    found, calls = run_on(Device(1, 64 * GB, GPU), "out")
    assert calls == [(1, 1, whole_machine)] * 2 + [(2, 2, False)]
    assert [(trial.status, trial.provenance.engine) for trial in found] == [("done", "fast")] * 2


@pytest.mark.slow
def test_every_gpu_gets_trials_and_each_worker_sees_only_its_own(run_on, entry, write, tmp_path):
    note = f"""
plain = recipe
def recipe(hp, task):
    open(f"{tmp_path}/{{os.environ.get('CUDA_VISIBLE_DEVICES') or None}}.gpu", "w").close()
    return plain(hp, task)
"""
    entry("linear", LINEAR + note, "ecg")
    write("m.yaml", MATRIX % ("linear, hyperparameters: {batch: 32}", "grid"))
    first, second = (Device(1, 64 * GB, Gpu(name, "made up", 12 * GB)) for name in "35")
    found, calls = run_on(first, "out", more=[second])
    assert calls == [(1, 1, False), (2, 2, False)]
    assert [trial.status for trial in found] == ["done"] * 3
    assert {path.stem for path in tmp_path.glob("*.gpu")} - {"None"} == {"3", "5"}


@pytest.mark.slow
def test_a_run_that_asks_for_a_gpu_stops_before_it_looks_for_data(cli, write, empty_cache, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("HARNESS_DEVICE", "gpu")
    assert "A GPU was asked for, but jax finds none" in cli("run", "paper", code=2)["error"]


@pytest.mark.parametrize(
    ("device", "workers", "width"),
    [
        (Device(2, 16 * GB), 2, 1),
        (Device(64, 4 * GB), 1, 1),
        (Device(8, 16 * GB, Gpu("0", "", 11 * GB)), 2, 5),
        (Device(2, 16 * GB, Gpu("0", "", 3 * GB)), 1, 3),
        (Device(16, 128 * GB, Gpu("0", "", 59 * GB)), 8, 5),
    ],
)
def test_work_is_sized_to_the_device(device, workers, width):
    assert (device.workers, device.width(Shape("program", 128, GB), trials=10)) == (workers, width)


@pytest.mark.slow
def test_plan_prices_what_it_has_measured(cli, entry, write, empty_cache):
    entry("linear", LINEAR.replace("Recipe(2,", "Recipe(5000,"), "ecg")
    write("m.yaml", MATRIX % ("linear", "grid"))
    assumed = cli("plan", "m.yaml")
    assert (assumed["experiments"][0]["basis"], assumed["cost"]) == ("assumed", None)
    measured = cli("plan", "m.yaml", "--measure", "--price", 3600)
    assert measured["experiments"][0]["basis"].startswith("measured on ")
    assert measured["cost"] == measured["seconds"] != assumed["seconds"]
    assert cli("plan", "m.yaml")["seconds"] == measured["seconds"]
    assert cli("plan", "m.yaml", "--engine", "fit")["experiments"][0]["basis"] == "assumed"
