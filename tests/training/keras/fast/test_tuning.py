"""What the fast engine does on a GPU, run on the CPU: it times its forms, and takes many steps in a call."""

from dataclasses import replace

import jax
import keras
import numpy as np
import pytest

from harness.records.trial import Trial
from harness.training import worker
from harness.training.engines import Engine
from harness.training.keras.fast import trainer, tuning
from harness.training.keras.fast.batches import Batch
from harness.training.keras.fast.program import Form, Program

ENTRY = """
import keras
from keras import layers
from harness import Recipe

def prepare(samples, hp, task):
    return samples[:, :16]

def build(hp, task):
    stages = [layers.Conv1D(2, 3, use_bias=False), layers.BatchNormalization(), layers.Dropout(0.2), layers.Flatten()]
    return keras.Sequential([keras.Input((16, 12)), *stages, layers.Dense(5, "sigmoid")])

def recipe(hp, task):
    return Recipe(epochs=2, batch_size=4, optimizer="sgd", learning_rate=0.01)
"""
AUGMENT = "\ndef augment(x, y, rng, hp, task):\n    return x * rng.uniform(0.5, 2), y\n"
DIRECT, REWRITTEN, TOGETHER = Form("direct"), Form("rewritten"), Form("rewritten", 2)

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr(tuning, "on_cpu", lambda: False)
    monkeypatch.setattr(tuning, "_MOST_STEPS_A_CALL", 4)
    monkeypatch.setattr(tuning, "cache_folder", lambda: tmp_path)
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


def train(jobs, width=1, stage=0):
    events = []
    worker.train(jobs, width, Engine("fast", "jax").stages()[stage], None, events.append)
    return sorted((event for event in events if isinstance(event, Trial)), key=lambda trial: trial.spec.seed)


def assert_same(found, expected):
    assert (found.provenance.engine, expected.provenance.engine) == ("fast", "fit")
    np.testing.assert_allclose(found.history["loss"], expected.history["loss"], 1e-4)
    np.testing.assert_allclose(found.predictions["test"].array(), expected.predictions["test"].array(), atol=1e-4)


@pytest.fixture
def jobs(job):
    """Their epochs differ in length, and end inside a call with a partial batch."""
    made = [job(ENTRY, "ecg", seed, samples=samples) for seed, samples in enumerate([22, 13])]
    return [replace(each, validation=None, test_ids=each.test_ids[:4]) for each in made]


def test_the_fastest_form_is_kept_remembered_and_recorded_and_each_follows_the_plain_engine(jobs, monkeypatch):
    expected, time_forms, timed, calls = train(jobs, stage=1), tuning.time_forms, [], []

    def favouring_the_device(program, batch, forms):
        timed.append(forms)
        # The real timing runs once, and must leave the model as it was.
        assert len(timed) > 1 or all(0 < seconds < np.inf for seconds in time_forms(program, batch, forms))
        return [0.001 if form == fastest else 0.002 for form in forms]

    def counted(program, state, batches, keep, train=Program.train):
        calls.append((program.convolutions, len(batches), len(batches[0])))
        return train(program, state, batches, keep)

    monkeypatch.setattr(tuning, "time_forms", favouring_the_device)
    monkeypatch.setattr(Program, "train", counted)
    decides = tuning._what_decides
    for fastest, last_call in [(TOGETHER, ("rewritten", 1, 4)), (DIRECT, ("direct", 1, 4))]:
        monkeypatch.setattr(tuning, "_what_decides", lambda *facts, device=fastest: (device, decides(*facts)))
        for found, plain in zip(train(jobs, 2), expected, strict=True):
            assert_same(found, plain)
            assert found.provenance.settings["form"] == str(fastest)
            assert f"{fastest}: 1 ms" in found.provenance.settings["timed"]
        assert last_call in calls[-3:]
    monkeypatch.setattr(trainer, "_train_group", lambda trials, width: [])
    train(jobs[1:], 2)
    assert timed == [[DIRECT, REWRITTEN, TOGETHER]] * 2


def test_augmented_batches_and_a_last_one_of_another_size_go_through_the_same_calls(job, monkeypatch):
    monkeypatch.setattr(tuning, "time_forms", lambda *arguments: [1, 2])
    made = replace(job(ENTRY + AUGMENT, "ecg", samples=22), validation=None)
    assert_same(*train([made]), *train([made], stage=1))


def test_a_form_that_lacks_memory_is_passed_over_and_tried_again_next_time(monkeypatch):
    model, inputs = keras.Sequential([keras.Input((4, 2)), keras.layers.Conv1D(1, 3)]), np.ones((2, 4, 2))
    model.compile("sgd", "mse")
    trainer.build_model(model, inputs, inputs[:, :2, :1])
    program, tried = Program(model, True, "float32"), []

    def train(state, batches, keep):
        tried.append(program.convolutions)
        if program.convolutions == "direct":
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED")

    monkeypatch.setattr(program, "train", train)
    for _ in range(2):
        form, timings = tuning.choose_form(program, Batch.of(inputs, inputs[:, :2, :1], []), 1, "source")
        assert (form, timings[DIRECT]) == (REWRITTEN, np.inf)
    assert tried.count("direct") == 2
