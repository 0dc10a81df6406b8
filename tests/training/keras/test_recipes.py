"""Several inputs, schedules, optimiser objects, losses, callbacks and weights, on both engines."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
from scipy.special import expit

from harness.training import worker
from harness.training.keras.fast.trainer import NotAcceleratedError

HEAD = """
import keras
import numpy as np
from keras import callbacks, layers, optimizers
from harness import Plateau, Recipe

def prepare(samples, hp, task):
    return {"spread": samples.std(axis=1), "first": samples[:, 0, :2]}

def build(hp, task):
    inputs = {"spread": keras.Input((12,), name="spread"), "first": keras.Input((2,), name="first")}
    both = layers.Concatenate()(list(inputs.values()))
    return keras.Model(inputs, layers.Dense(5, "sigmoid", False, "zeros")(both))

class Counting(callbacks.Callback):
    steps = 0

    def on_train_batch_end(self, batch, logs=None):
        self.steps += 1

    def on_epoch_end(self, epoch, logs=None):
        logs.update(steps=self.steps, remark="no number")
"""
# It has no Input, takes a tuple, and gives logits.
SUBCLASSED = """
class Net(keras.Model):
    def __init__(self):
        super().__init__()
        self.body = keras.Sequential([layers.Dropout(0.3), layers.Dense(5, "sigmoid")])

    def call(self, inputs, training=False):
        return self.body(inputs[0] * inputs[1][:, None], training=training)

def prepare(samples, hp, task):
    return [samples.std(axis=1), samples[:, 0, 0]]

def build(hp, task):
    return Net()
"""
ENGINES = ["fit", "fast"]


@pytest.fixture
def job_of(job):
    def make(recipe, code="", **settings):
        return job(f"{HEAD}{code}\ndef recipe(hp, task):\n    return Recipe({recipe})\n", "ecg", samples=20, **settings)

    return make


@pytest.mark.parametrize("engine", ENGINES)
def test_two_inputs_with_a_schedule_and_weights_follow_gradient_descent_by_hand(job_of, trained, reloaded, engine):
    rate, weight = "optimizers.schedules.ExponentialDecay(3.0, 1, 0.5)", "lambda x, y: 1 + x['spread'][:, 0]"
    made = job_of(f"2, 8, 'sgd', {rate}, class_weight={{'MI': 3}}, sample_weight={weight}")
    with worker.open_trial(made) as context:
        (inputs, y), (held_out, _) = context.training_data(), context.validation_data()
        orders = [context.shuffled(20, epoch)[0] for epoch in range(2)]
    x, kernel = np.hstack(list(inputs.values())), np.zeros((14, 5))
    weights = (1 + x[:, :1]) * np.where(y[:, [made.classes.index("MI")]], 3, 1)
    for step, rows in enumerate(rows for order in orders for rows in np.split(order, [8, 16])):
        kernel -= 3 * 0.5**step * x[rows].T @ (weights[rows] * (expit(x[rows] @ kernel) - y[rows])) / y[rows].size
    run = trained(made, engine)
    assert run.trial.provenance.engine == engine
    assert run.predictions == pytest.approx(expit(np.hstack(list(held_out.values())) @ kernel), abs=1e-6)
    assert reloaded(run) == pytest.approx(run.predictions, abs=1e-6)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.slow
def test_a_paused_trial_goes_on_as_if_it_had_never_stopped(job_of, trained, reloaded, engine):
    scheduler = "callbacks.LearningRateScheduler(lambda epoch, rate: 2 * rate)"
    stopping = "callbacks.EarlyStopping('loss', patience=9, restore_best_weights=True, start_from_epoch=9)"
    recipe = f"5, 10, optimizers.AdamW(0.5, use_ema=True), restore_best=True, callbacks=[{scheduler}, {stopping}]"
    whole = trained(job_of(recipe, SUBCLASSED), engine)
    assert whole.trial.history["learning_rate"] == [1, 2, 4, 8, 16]
    assert np.argmin(whole.trial.history["val_loss"]) < 2
    paused = trained(replace(job_of(recipe, SUBCLASSED, max_epochs=2), pauses=True), engine)
    [checkpoint] = paused.checkpoints
    for expected in (whole, paused):
        found = trained(replace(expected.job, resume=checkpoint), engine)
        assert (found.trial.history, found.trial.predictions) == (expected.trial.history, expected.trial.predictions)
    assert reloaded(whole) == pytest.approx(whole.predictions, abs=1e-6)
    with h5py.File(whole.folder / "model.weights.h5") as file:
        assert "optimizer" not in file


def test_any_callback_runs_on_the_plain_engine_and_leaves_no_checkpoint(job_of, trained, tmp_path):
    loss = "keras.losses.BinaryCrossentropy(from_logits=True)"
    logits = "\ndef build(hp, task):\n    return keras.Sequential([layers.Dense(5, kernel_initializer='zeros')])\n"
    logits += "\ndef prepare(samples, hp, task):\n    return samples.std(axis=1)\n"
    recipe = f"3, 10, loss={loss}, callbacks=[Counting(), callbacks.CSVLogger('log.csv')]"
    made = replace(job_of(recipe, logits, max_epochs=2), pauses=True)
    with pytest.raises(NotAcceleratedError, match="its callback Counting"):
        trained(made, "fast")
    run = trained(made)
    assert (run.trial.history["steps"], run.checkpoints) == ([2, 4], [])
    assert run.predictions == pytest.approx(0.5, abs=0.02)
    assert len((tmp_path / "logs/trial-files" / made.spec.key / "log.csv").read_text().splitlines()) == 3


COMPILED = (
    "\nbare = build\ndef build(hp, task):\n    (model := bare(hp, task)).compile('sgd', 'mse')\n    return model\n"
)
COSINE = "learning_rate=optimizers.schedules.CosineDecay(0.1, 9)"


@pytest.mark.parametrize(
    ("recipe", "code", "words"),
    [
        ("schedule=print", "", "is for PyTorch"),
        (f"{COSINE}, plateau=Plateau()", "", "plateau cannot change it"),
        (f"{COSINE}, callbacks=[callbacks.ReduceLROnPlateau()]", "", "ReduceLROnPlateau cannot change it"),
        ("optimizer=optimizers.SGD(), learning_rate=0.1", "", "learning_rate would be ignored"),
        ("optimizer=lambda parameters: 0", "", "a name, or an object"),
        ("learning_rate=lambda epoch: 0.1", "", "use callbacks=\\[LearningRateScheduler"),
        ("callbacks=[print]", "", "must be Keras callbacks"),
        ("loss='mae'", COMPILED, "the recipe's loss would be ignored"),
        ("1, callbacks=[callbacks.EarlyStopping('val_auc', mode='max')]", "", "monitors val_auc, but"),
    ],
    ids=lambda value: value[:20],
)
@pytest.mark.filterwarnings("ignore:Early stopping")
def test_a_setting_that_would_be_ignored_is_refused(job_of, trained, recipe, code, words):
    with pytest.raises((TypeError, ValueError), match=words):
        trained(job_of(recipe, code))


@pytest.mark.parametrize(
    ("prepared", "words"),
    [
        ("{'spread': samples[:, 0], 'other': samples[:, 0]}", "named spread, first, but prepare returns spread, other"),
        ("samples[:, 0]", "takes 2 arrays, but gets 1"),
        ("{'first': samples[:, 0], 'spread': samples[:, 0]}", "shape (2,), but they have shape (12,)"),
    ],
)
def test_inputs_that_do_not_fit_are_explained(job_of, prepared, words):
    assert words in worker.find_mistake(job_of("", f"\ndef prepare(samples, hp, task):\n    return {prepared}\n"))


@pytest.mark.slow
def test_only_trials_with_one_schedule_and_no_weights_or_loss_are_stepped_together(job, trainer):
    def shape(recipe, seed=0):
        code = f"""
            from keras import Input, Sequential, layers, optimizers
            from harness import Recipe

            def build(hp, task):
                return Sequential([Input(task.input_shape), layers.GlobalMaxPooling1D(), layers.Dense(5, "sigmoid")])

            def recipe(hp, task):
                return Recipe({recipe})
        """
        return trainer.call("fast", "worker:shape", job(code, "ecg", seed), trainer.stage("fast"))

    assert shape(COSINE) == shape(COSINE, seed=1) != shape(COSINE.replace("0.1", "0.2"))
    assert shape("loss='mse'") is shape("class_weight='balanced'") is None
