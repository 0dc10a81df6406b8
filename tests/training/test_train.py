import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import log_loss

from harness.core.errors import CallFailedError
from harness.records.trial import TRAINING_REVISION
from harness.training.job import Job

TINY = """
import keras
import numpy as np
from harness import Plateau, Recipe

def build(hp, task):
    return keras.Sequential([
        keras.Input(task.input_shape),
        keras.layers.Rescaling(1 / 255),
        keras.layers.AveragePooling3D((8, 8, 5)),
        keras.layers.Flatten(),
        keras.layers.Dropout(0.2),
        keras.layers.Dense(1, activation="sigmoid"),
    ])
"""


TENSORFLOW = pytest.param("tensorflow", marks=pytest.mark.slow)
EVERY_WAY = [TENSORFLOW, "jax", "fast"]


@pytest.fixture(scope="module")
def data(tracks):
    return tracks("lung")


@pytest.fixture(params=[TENSORFLOW, "fast"])
def train(request, job, trainer):
    def run(code, **settings):
        return trainer(request.param, job(code, **settings))

    return run


def recipe(settings):
    return f"\ndef recipe(hp, task):\n    return Recipe({settings})\n"


@pytest.mark.parametrize("train", EVERY_WAY, indirect=True)
@pytest.mark.slow
def test_a_trial_depends_on_its_seed_alone(train):
    code = TINY + recipe("epochs=3, batch_size=16")
    first, other, again = train(code), train(code, seed=1), train(code)
    assert first.epochs == 3
    assert first.predictions == again.predictions != other.predictions


@pytest.mark.parametrize("train", EVERY_WAY, indirect=True)
def test_what_training_computes_is_pinned_to_its_revision(train):
    """If this fails, stored trials are stale: raise TRAINING_REVISION along with the losses."""
    code = TINY.replace("Dropout(0.2)", "Identity()").replace('"sigmoid"', '"sigmoid", kernel_initializer="zeros"')
    trial = train(code + recipe("epochs=3, batch_size=100, optimizer='rmsprop', learning_rate=0.05, balance=True"))
    assert (TRAINING_REVISION, trial.history["val_loss"]) == (
        1,
        pytest.approx([0.534096, 0.456312, 0.354645], rel=1e-4),
    )


@pytest.mark.parametrize("train", EVERY_WAY, indirect=True)
def test_training_follows_gradient_descent_by_hand(train, data):
    from harness.core.files import derive_seed

    code = """
        import keras
        import numpy as np
        from harness import Recipe

        def prepare(samples, hp, task):
            return np.ones((len(samples), 1))

        def build(hp, task):
            return keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, "sigmoid", False, "zeros")])

        def recipe(hp, task):
            return Recipe(epochs=3, batch_size=25, optimizer="sgd", learning_rate=2.0)
    """
    split, weight = data.search_folds[0].search, 0.0
    labels = split.train.array()[:, 0]
    assert len(labels) % 25
    for epoch in range(3):
        order = np.random.default_rng([derive_seed(0, split.name), epoch]).permutation(len(labels))
        for batch in np.split(labels[order], range(25, len(labels), 25)):
            weight -= 2 * (1 / (1 + np.exp(-weight)) - batch.mean())
    assert train(code).predictions["test"].array() == pytest.approx(1 / (1 + np.exp(-weight)), rel=1e-5)


@pytest.mark.parametrize("train", EVERY_WAY, indirect=True)
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.slow
def test_a_saturated_sigmoid_still_has_a_loss_and_a_gradient(train, data, compiled):
    code = f"""
        import keras
        import numpy as np
        from harness import Recipe

        def prepare(samples, hp, task):
            return np.ones((len(samples), 1))

        def build(hp, task):
            logit = keras.layers.Dense(1, None, False, keras.initializers.Constant(50))
            model = keras.Sequential([keras.Input((1,)), logit, keras.layers.Activation("sigmoid")])
            if {compiled}:
                model.compile("adam", "binary_crossentropy")
            return model

        def recipe(hp, task):
            return Recipe(epochs=2, batch_size=1000)
    """
    benign = 1 - data.search_folds[0].search.train.array().mean()
    # Adam's first step is its learning rate.
    assert train(code).history["loss"] == pytest.approx([50 * benign, 49.999 * benign], rel=2e-6)


def test_the_callbacks_halve_the_rate_stop_early_and_restore_the_best_epoch(train, data):
    # Flipped training labels make every epoch worse than the first.
    flipped = "\ndef augment(x, y, rng, hp, task):\n    return x, 1 - y\n"
    settings = "epochs=50, learning_rate=0.05, patience=5, restore_best=True, plateau=Plateau(0.5, 2, 0.02)"
    trial = train(TINY + flipped + recipe(settings))
    losses = trial.history["val_loss"]
    assert trial.history["learning_rate"] == pytest.approx([0.05, 0.05, 0.05, 0.025, 0.025, 0.02])
    labels = data.search_folds[0].search.held_out["validation"].array()
    assert log_loss(labels, trial.predictions["validation"].array()) == pytest.approx(losses[0], rel=1e-4)
    assert losses[0] < losses[-1]


def test_only_training_data_is_rotated(train, data, tmp_path):
    code = f"""
        import json
        import numpy as np
        from harness import Recipe

        class Counter:
            def fit(self, x, y):
                open({str(tmp_path / "seen")!r}, "w").write(json.dumps(np.bincount(y).tolist()))

        def build(hp, task):
            return Counter()

        def recipe(hp, task):
            return Recipe(balance=True)

        def predict(model, inputs, hp, task):
            return np.zeros(len(inputs))
    """
    split, trial = data.search_folds[0].search, train(code)
    assert json.loads((tmp_path / "seen").read_text()) == (np.bincount(split.train.array()[:, 0]) * [5, 12]).tolist()
    assert all(len(trial.predictions[part].array()) == len(truth.ids) for part, truth in split.held_out.items())


def test_a_job_is_the_same_whatever_the_test_labels(data, tmp_path):
    split = data.search_folds[0].search
    test = split.held_out["test"]
    relabelled = split.held_out | {"test": test.model_copy(update={"labels": ["1"] * len(test.ids)})}
    spec = SimpleNamespace(task="lung", data=data.fingerprint)
    assert Job.of(spec, tmp_path, split) == Job.of(spec, tmp_path, replace(split, held_out=relabelled))


def test_an_entrys_own_prediction_steers_validation_and_its_own_compile_stands(train):
    hooks = """
plain = build
def build(hp, task):
    model = plain(hp, task)
    model.compile("sgd", "mse", metrics=["accuracy"])
    return model

def predict(model, inputs, hp, task):
    return np.full(len(inputs), 0.5)
"""
    trial = train(TINY + hooks + recipe("epochs=9, patience=2"))
    assert trial.history["val_loss"] == pytest.approx([np.log(2)] * 3, rel=1e-4)
    assert "accuracy" in trial.history


def test_divergence_is_a_result(train):
    trial = train(TINY.replace("1 / 255", "float('inf')") + recipe("epochs=5"))
    assert (trial.status, trial.history["loss"]) == ("diverged", [None])
    assert not trial.predictions["test"].array().any()


def test_the_matrix_can_cap_epochs(train):
    assert train(TINY + recipe("epochs=50"), max_epochs=2).epochs == 2


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("x = 1", "must define build"),
        ("def build(hp, task): pass", "not NoneType"),
        (TINY.replace('1, activation="sigmoid"', "1, bias_initializer=keras.initializers.Constant(9)"), "sigmoid"),
        (TINY + "def predict(model, inputs, hp, task): return np.zeros((len(inputs), 2))", "one column a class"),
        (TINY + recipe("optimizer='adamm'"), "Did you mean 'adam'"),
        (TINY + "def recipie(hp, task): pass", "Did you mean recipe"),
        (TINY + "def prepare(samples, hp, task): hp.Choice('a', [1, 2])", "in build and recipe only"),
        (TINY + "def augment(x, y, rng, hp, task): return x", "the pair"),
        (TINY + recipe("epochs=hp.Int('epochs', 1, 2)"), "did not know of epochs"),
    ],
    ids=lambda value: value[-20:],
)
def test_an_entrys_mistakes_are_explained(train, code, words):
    with pytest.raises(CallFailedError, match=words):
        train(code, max_epochs=1)


@pytest.mark.parametrize("helper", ["level.py", "lib/level.py", "lib/deeper/level.py"])
def test_entries_never_share_helper_modules(train, write, helper):
    module = helper.removesuffix(".py").replace("/", ".")
    code = f"""
        import numpy as np
        from sklearn.dummy import DummyClassifier
        import {module}

        def build(hp, task):
            return DummyClassifier()

        def predict(model, inputs, hp, task):
            assert inputs.ndim == 2
            return np.full(len(inputs), {module}.LEVEL)
    """
    for name, level in [("one", 0.25), ("two", 0.75)]:
        write(f"entries/{name}/{helper}", f"LEVEL = {level}")
        assert train(code, name=name).predictions["test"].array()[0, 0] == level
