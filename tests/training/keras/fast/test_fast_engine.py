"""The fast engine runs the same experiment as the plain one, alone or beside other trials."""

import os
from dataclasses import replace

import numpy as np
import pytest

from harness.core.errors import CallFailedError
from harness.core.files import BENCHMARKS

LUNG_POINT = {"dense1": 64, "dense2": 16, "dropout1": 0.3, "dropout2": 0.1}
NETWORKS = {
    "rnc2": {"point": LUNG_POINT | {"conv1": 16, "conv2": 64}},
    "rajpurkar": {"task": "ecg"},
}

SMALL = """
import keras
from keras import layers
from harness import Plateau, Recipe

def build(hp, task):
    if task.name == "lung":
        opening = [layers.Rescaling(1 / 255), layers.Conv3D(hp.Choice("filters", [2, 3]), 3), layers.MaxPooling3D(2)]
    else:
        opening = [layers.Conv1D(hp.Choice("filters", [2, 3]), 16, 4, use_bias=False), layers.MaxPooling1D(5)]
    return keras.Sequential([
        keras.Input(task.input_shape),
        *opening,
        layers.Activation("tanh"),
        layers.BatchNormalization(momentum=0.8),
        layers.Dropout(hp.Float("dropout", 0, 1)),
        layers.Flatten(),
        layers.Dense(len(task.classes), activation="sigmoid", kernel_regularizer=keras.regularizers.L2(0.01)),
    ])

def recipe(hp, task):
    return Recipe(
        epochs=8, batch_size=16, optimizer="sgd", learning_rate=hp.Float("rate", 0, 1e30),
        patience=2, restore_best=True, plateau=Plateau(0.5, 1),
    )
"""
POINT = {"filters": 2, "dropout": 0.2, "rate": 0.01}


def assert_same(found, expected, within):
    assert (found.status, found.recipe, found.parameters) == (expected.status, expected.recipe, expected.parameters)
    assert found.history.keys() == expected.history.keys()
    for name, values in expected.history.items():
        np.testing.assert_allclose(np.array(found.history[name], float), np.array(values, float), within, err_msg=name)
    for part, values in expected.predictions.items():
        np.testing.assert_allclose(found.predictions[part].array(), values.array(), atol=within)


def both(trainer, job):
    fast, plain = trainer("fast", job), trainer("jax", job)
    assert (fast.provenance.engine, plain.provenance.engine) == ("fast", "fit")
    return fast, plain


# The networks take long to compile. RNC1 and Ribeiro's pass the engine's own comparison in tests/test_installed.py.
@pytest.mark.parametrize(("network", "optimizer"), [("rnc2", "adam"), ("rajpurkar", "sgd")])
@pytest.mark.slow
def test_the_published_networks_follow_the_plain_engine_step_for_step(separate_trainer, cores, job, network, optimizer):
    """Each epoch is a full batch and a partial one, and is followed by validation."""
    # One core rounds differently, which can take a difference just past the bound.
    os.sched_setaffinity(0, cores)
    code = (BENCHMARKS / "entries" / network / "model.py").read_text()
    # Rajpurkar's later blocks repeat the first five at other widths, and take minutes to compile.
    code = code.replace("[128] * 4 + [192] * 4 + [256] * 4", "[128] * 2")
    code += f"\ndef recipe(hp, task):\n    return Recipe(3, 8, '{optimizer}', 1e-5)\n"
    fast, plain = both(separate_trainer, job(code, samples=13, **NETWORKS[network]))
    assert_same(fast, plain, within=1e-3)
    assert fast.history["loss"] == pytest.approx(plain.history["loss"], rel=1e-4)


@pytest.mark.parametrize("task", [pytest.param("lung", marks=pytest.mark.slow), "ecg"])
def test_plateaus_early_stopping_and_best_weights_follow_the_plain_engine(trainer, job, task):
    fast, plain = both(trainer, job(SMALL, task, point=POINT | {"rate": 0.1}, samples=20))
    assert plain.epochs < 8
    assert len(set(plain.history["learning_rate"])) > 1
    assert_same(fast, plain, within=1e-4)


OWN_WAYS = """
class Centred(layers.Layer):
    def call(self, x, training=False):
        return x - keras.ops.mean(x, axis=0) if training else x

def build(hp, task):
    x = signals = keras.Input(task.input_shape)
    x = layers.GlobalAveragePooling1D()(layers.SpatialDropout1D(0.3)(layers.Conv1D(4, 5, dilation_rate=2)(x)))
    model = keras.Model(signals, layers.Dense(5, "sigmoid")(Centred()(x)))
    schedule = keras.optimizers.schedules.CosineDecay(0.05, 9)
    model.compile(keras.optimizers.AdamW(schedule, use_ema=True, clipnorm=0.1), "mse", metrics=["binary_accuracy"])
    return model

def recipe(hp, task):
    return Recipe(epochs=3, batch_size=64)

def augment(x, y, rng, hp, task):
    return x * rng.uniform(0.5, 2), y
"""


@pytest.mark.slow
def test_an_entrys_own_layer_optimiser_metric_and_augmentation_follow_the_plain_engine(trainer, job):
    fast, plain = both(trainer, job(SMALL + OWN_WAYS, "ecg"))
    assert "val_binary_accuracy" in plain.history
    assert_same(fast, plain, within=1e-4)


@pytest.mark.slow
def test_a_batch_that_outgrows_the_stems_room_is_still_exact(trainer, job):
    code = (
        SMALL
        + "\ncalls = []\ndef augment(x, y, rng, hp, task):\n    calls.append(1)\n    return x + (len(calls) == 3), y"
    )
    assert_same(*both(trainer, job(code, point=POINT, samples=32, max_epochs=2)), within=1e-4)


@pytest.mark.parametrize("task", ["lung", "ecg"])
@pytest.mark.slow
def test_a_trial_does_not_depend_on_those_stepped_beside_it(trainer, job, task):
    """They differ in seed, rates and length of epoch; one diverges; and free places are refilled, then dropped."""
    changes = [({}, 40), ({"rate": 1e30}, 40), ({"rate": 0.1}, 20), ({"dropout": 0.5}, 33), ({"rate": 0.003}, 40)]
    jobs = [job(SMALL, task, seed, point=POINT | point, samples=size) for seed, (point, size) in enumerate(changes)]
    together = trainer.together(jobs, width=4)
    assert [trial.status for trial in together] == ["done", "diverged", "done", "done", "done"]
    assert len({trial.epochs for trial in together}) > 2
    for alone, trial in zip(jobs, together, strict=True):
        assert_same(trial, trainer("fast", alone), within=1e-4)


@pytest.mark.slow
def test_at_one_width_neighbours_change_no_bit(trainer, job):
    def beside(rate):
        jobs = [job(SMALL, "ecg", seed, 1, point=POINT | {"rate": each}) for seed, each in enumerate([0.01, rate])]
        return trainer.together(jobs, width=2)

    (calm, _), (troubled, diverged) = beside(0.001), beside(1e30)
    assert diverged.status == "diverged"
    assert (calm.predictions, calm.history) == (troubled.predictions, troubled.history)


ON_AT_TEST_TIME = """
    def rewired(stages):
        x = stages[0]
        for layer in stages[1:]:
            x = layer(x, training=True) if isinstance(layer, layers.Dropout) else layer(x)
        return keras.Model(stages[0], x)
"""


@pytest.mark.slow
def test_only_trials_that_compile_alike_share_a_shape(trainer, job):
    def shape(code=SMALL, seed=0, fold=0, **point):
        return trainer.call(
            "fast", "worker:shape", job(code, seed=seed, fold=fold, point=POINT | point), trainer.stage("fast")
        )

    usual = shape()
    assert usual.program == shape(seed=1, fold=3, rate=0.5, dropout=0.4).program
    others = [shape(filters=3), shape(dropout=0.0), shape(SMALL.replace("0.8", "0.9"))]
    others.append(shape(SMALL.replace("    return keras.Sequential([", ON_AT_TEST_TIME + "    return rewired([")))
    assert len({other.program for other in [usual, *others]}) == 5
    assert shape(SMALL + "\ndef predict(model, inputs, hp, task): pass") is None
    assert shape(SMALL.replace("layers.Rescaling(1 / 255)", "layers.Conv3D(1, 1)")) is None


@pytest.mark.slow
def test_bfloat16_is_recorded_and_stays_close(trainer, job):
    made = job(SMALL, "ecg", max_epochs=1, point=POINT, samples=16)
    [rounded], exact = trainer.together([made], 1, "bfloat16"), trainer("fast", made)
    assert (rounded.provenance.precision, exact.provenance.precision) == ("bfloat16", "float32")
    assert rounded.predictions != exact.predictions
    assert_same(rounded, exact, within=0.02)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (("layers.Rescaling(1 / 255)", "layers.Conv3D(1, 1)"), "TensorFlow is faster"),
        (('"tanh"', '"tanh", dtype="mixed_bfloat16"'), "its own precision"),
        (("keras.Sequential", "type('Own', (keras.Sequential,), {'fit': print})"), "its own fit"),
    ],
)
def test_what_it_cannot_accelerate_is_declined_with_a_reason(trainer, job, change, words):
    with pytest.raises(CallFailedError, match=f"NotAcceleratedError: .*{words}"):
        trainer("fast", job(SMALL.replace(*change), point=POINT))


@pytest.mark.parametrize(("way", "task"), [("fast", "lung"), ("jax", "ecg"), ("tensorflow", "ecg")])
@pytest.mark.slow
def test_a_trial_goes_on_from_a_checkpoint_as_if_it_had_never_stopped(trainer, job, way, task):
    whole = replace(job(SMALL, task, point=POINT | {"rate": 0.3}, samples=40), seconds_between_checkpoints=0)
    expected, checkpoints = trainer(way, whole), trainer.checkpoints
    assert [checkpoint.epochs for checkpoint in checkpoints] == list(range(1, expected.epochs))
    # The last one is made while patience runs out, after the rate has been lowered.
    assert expected.epochs < 8 and expected.history["learning_rate"][-1] < 0.2
    found = trainer(way, replace(whole, resume=checkpoints[-1]))
    assert (found.history, found.predictions) == (expected.history, expected.predictions)
    assert not trainer.checkpoints


STEPS_PER_EXECUTION = """
import keras
from harness import Recipe

def prepare(samples, hp, task):
    return samples[:, 0]

def build(hp, task):
    model = keras.Sequential([keras.Input((12,)), keras.layers.Dense(5, "sigmoid", kernel_initializer="zeros")])
    model.compile("sgd", "binary_crossentropy", steps_per_execution=hp.Choice("steps", [1, 8]))
    return model

def recipe(hp, task):
    return Recipe(epochs=2, batch_size=8)
"""


@pytest.mark.parametrize("way", ["fast", "jax", "tensorflow"])
@pytest.mark.slow
def test_steps_per_execution_changes_nothing(trainer, job, way):
    singly, grouped = (trainer(way, job(STEPS_PER_EXECUTION, "ecg", point={"steps": n}, samples=24)) for n in (1, 8))
    assert (grouped.history, grouped.predictions) == (singly.history, singly.predictions)
