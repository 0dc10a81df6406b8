"""Entries that are written for Keras Tuner."""

import textwrap
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from harness.core.entries import load_entry
from harness.data.splits import Split
from harness.search.building import explore, profile
from harness.search.space import ConfiguredEntry, Space
from harness.tasks import get_task, get_track
from harness.training import worker
from harness.training.kept.seen import seen_bytes
from harness.training.keras.fast.trainer import NotAcceleratedError

HEAD = """
import keras
import keras_tuner
import numpy as np
from harness import Recipe

def prepare(samples, hp, task):
    return samples.std(axis=1)

def network(hp):
    dense = keras.layers.Dense(5, "sigmoid", False, "zeros")
    model = keras.Sequential([keras.Input((12,)), keras.layers.Normalization(), dense])
    model.compile(keras.optimizers.SGD(hp.Fixed("rate", 1.0)), "binary_crossentropy")
    return model

class Net(keras_tuner.HyperModel):
    def build(self, hp):
        return network(hp)
"""
TWO_PHASES = """
def fit(self, hp, model, *args, **kwargs):
    kwargs["callbacks"].append(keras.callbacks.CSVLogger("log.csv", append=True))
    history = model.fit(*args, epochs=2, batch_size=hp.Choice("batch", [20, 10]), **kwargs)
    assert history.history["val_loss"][-1] > 0
    if hp.Boolean("tune"):
        model.fit(*args, epochs=hp.Int("more", 20, 21), batch_size=20, **kwargs)
    return history
"""


def code_of(fit="", after=""):
    return HEAD + textwrap.indent(fit, "    ") + "\n" + after


@pytest.fixture
def job_of(job):
    def make(fit="", after="", max_epochs=None, **point):
        return job(code_of(fit, after), "ecg", max_epochs=max_epochs, point={"rate": 1.0} | point, samples=20)

    return make


@pytest.fixture
def source_of(entry):
    def make(code):
        made = load_entry(entry("mine", code, "ecg"))
        return ConfiguredEntry(made.folder, made.source, get_task("ecg").info(get_track("ecg").classes, {}), {})

    return make


def by_hand(job, epochs, transform=lambda x, training: x):
    """The validation predictions after gradient descent on whole batches."""
    with worker.open_trial(job) as context:
        (given, y), (held_out, _) = context.training_data(), context.validation_data()
    x, kernel = transform(given, given), np.zeros((12, 5))
    for _ in range(epochs):
        kernel -= x.T @ (expit(x @ kernel) - y) / y.size
    return pytest.approx(expit(transform(held_out, given) @ kernel), abs=1e-5)


def test_the_search_finds_what_fit_declares_and_its_epochs(source_of):
    source = source_of(code_of(TWO_PHASES))
    found = profile(source, get_task("ecg"))
    assert (found["epochs"], found["batch_size"], found["static"]) == (2, 20, False)
    assert ["tune", True, 1, 1, 11] in found["effects"]
    points = explore(source, Space([]), 10)["listing"]["points"]
    assert sorted((point["batch"], point.get("more", 0)) for point in points) == [
        (batch, more) for batch in (10, 20) for more in (0, 20, 21)
    ]


@pytest.mark.parametrize(
    "after", ["", "net = Net()", "build = network", "build = Net().build", "def build(hp, task): return Net()"]
)
def test_a_script_needs_no_build_that_takes_the_task(source_of, after):
    found = profile(source_of(code_of(after=after)), get_task("ecg"))
    assert [dimension["name"] for dimension in found["dimensions"]] == ["rate"]
    assert found["static"] == (after == "build = network")


def test_fit_trains_and_the_limit_spans_its_phases(job_of, trained, tmp_path):
    made = replace(job_of(TWO_PHASES, max_epochs=3, batch=20, tune=True, more=20), pauses=True)
    with pytest.raises(NotAcceleratedError, match="its own fit"):
        trained(made, "fast")
    run = trained(made)
    assert (run.trial.epochs, run.checkpoints) == (3, [])
    assert run.predictions == by_hand(made, 3)
    assert len((tmp_path / "logs/trial-files" / made.spec.key / "log.csv").read_text().splitlines()) == 4


def test_prediction_repeats_what_fit_does_to_its_validation_inputs(job_of, trained, reloaded):
    fit = """
def fit(self, hp, model, x, y, validation_data=None, callbacks=None):
    x **= 2
    model.layers[0].adapt(x)
    held_out = validation_data[0] ** 2, validation_data[1]
    return model.fit(x, y, epochs=2, validation_data=held_out, callbacks=callbacks)
"""
    run = trained(made := job_of(fit))
    assert run.predictions == by_hand(made, 2, lambda x, given: (x**2 - (given**2).mean(0)) / (given**2).std(0))
    assert reloaded(run) == pytest.approx(run.predictions, abs=1e-6)
    size = sum(path.stat().st_size for path in run.folder.iterdir() if path.name != "seen.csv")
    split = Split(made.spec.split, made.classes, made.train, {"validation": made.validation})
    assert seen_bytes(split) == (run.folder / "seen.csv").stat().st_size
    with worker.open_trial(made) as context:
        assert context.trainer.cost(context.trainer.model).model_bytes == pytest.approx(size, rel=0.3)


ON_BATCH = """
def fit(self, hp, model, x, y, **kwargs):
    for epoch in range(50):
        loss = model.train_on_batch(x, y)
    return {"loss": loss}
"""
BY_ITSELF = """
def fit(self, hp, model, x, y, x_val, y_val, callbacks=None):
    kernel = model.layers[-1].kernel
    for epoch in range(50):
        kernel.assign_sub(x.T @ (np.asarray(model(x, training=True)) - y) / y.size)
        for callback in callbacks:
            callback.on_epoch_end(epoch, {"mine": 0.5})
    return 0.5
"""


@pytest.mark.parametrize("fit", [ON_BATCH, BY_ITSELF], ids=["train_on_batch", "by itself"])
def test_a_loop_of_its_own_keeps_the_limit(job_of, trained, fit):
    run = trained(made := job_of(fit, max_epochs=2))
    assert run.trial.reached_epoch_limit and list(map(len, run.trial.history.values())) == [2]
    assert run.predictions == by_hand(made, 2)


def passing(inputs, validation="validation_data"):
    call = f"model.fit({inputs}, y, validation_data={validation})"
    return f"def fit(self, hp, model, x, y, validation_data, **kwargs):\n    return {call}"


@pytest.mark.parametrize("inputs", ["x[::-1]", "x + np.random.normal(0, 0.002, x.shape)"])
def test_reordered_or_noisy_training_inputs_are_no_transformation(job_of, inputs):
    assert worker.find_mistake(job_of(passing(inputs))) is None


@pytest.mark.parametrize(
    ("fit", "after", "words"),
    [
        (passing("x * 2"), "", "cannot be repeated"),
        (passing("x * 2 + np.random.normal(0, 0.002, x.shape)"), "", "cannot be repeated"),
        (passing("x / x.std()", "(validation_data[0] / x.std(), validation_data[1])"), "", "cannot be repeated"),
        (passing("x"), "def build(hp, task): return Net().build(hp)", "only the model of Net"),
        (passing("x"), "def recipe(hp): return Recipe(batch_size=4)", "ignore the recipe's batch_size"),
        (passing("x"), "def recipe(hp): return Recipe(class_weight='balanced')", "ignore the recipe's class_weight"),
        (passing("x"), "def augment(x, y, rng, hp, task): pass", "augment would be ignored"),
        (passing("x[: hp.Fixed('rows', 20)]"), "", "did not know of rows"),
        (ON_BATCH, "def recipe(hp): return Recipe(patience=1)", "ignore the recipe's patience"),
        (BY_ITSELF.replace("in callbacks", "in []").replace("50", "3"), "", "cannot be limited"),
        ("def fit(self, hp, model, x, y, ids): pass", "", "fit needs ids"),
        ("def fit(self, hp, model, x, y): return 0", "", "must train the model"),
        ("", "class Other(keras_tuner.HyperModel): pass", "several HyperModels: Net, Other"),
    ],
    ids=range(13),
)
def test_what_would_go_wrong_silently_is_refused(job_of, trained, fit, after, words):
    with pytest.raises((TypeError, ValueError), match=words):
        trained(job_of(fit, after, max_epochs=2))
