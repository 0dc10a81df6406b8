"""A held-out sample's prediction may not depend on the other held-out samples."""

from contextlib import nullcontext

import numpy as np
import pytest
from scipy.stats import rankdata
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from harness.data.prepared import Prepared
from harness.execution.workers import FinalError
from harness.training.entries.independence import depends_on_others


def drawn_unevenly(x):
    rng = np.random.default_rng(0)
    return np.array([[rng.normal(size=1 + int(9 * abs(row[0])))[0]] for row in x])


LEAKS = {
    "standardised": lambda x, rng: (x - x.mean(axis=0)) / x.std(axis=0),
    "by the maximum": lambda x, rng: x / x.max(),
    "ranks": lambda x, rng: rankdata(x, axis=0) / len(x),
    "neighbours": lambda x, rng: (x + np.roll(x, 1, axis=0)) / 2,
    "a little": lambda x, rng: x + 0.01 * x.mean(axis=0),
    "imputed": lambda x, rng: np.where(x > 2, np.median(x, axis=0), x),
    "beside a large column": lambda x, rng: np.c_[x - x.mean(axis=0), np.full(len(x), 1e9)],
    "among many columns": lambda x, rng: np.c_[x - x.mean(axis=0), np.ones((len(x), 9000))],
    "under noise": lambda x, rng: x - x.mean(axis=0) + rng.normal(0, 0.3, x.shape),
}
SOUND = {
    "by itself": lambda x, rng: x / x.max(axis=1, keepdims=True),
    "dropout": lambda x, rng: x * (rng.random(x.shape) > 0.3),
    "one draw a call": lambda x, rng: x + rng.normal(),
    "one flip a call": lambda x, rng: x[:, :: rng.choice([-1, 1])],
    "a rare draw": lambda x, rng: x + (rng.random(x.shape) < 0.003),
    "a fixed seed": lambda x, rng: x + np.random.default_rng(0).normal(size=x.shape),
    "a fixed seed, drawn unevenly": lambda x, rng: x + drawn_unevenly(x),
    "padded": lambda x, rng: np.pad(x, [(0, 0), (0, int(10 * x.max()))]),
    "not finite": lambda x, rng: np.where(x > 1, np.nan, x),
}


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", [*LEAKS, *SOUND])
def test_dependence_is_told_from_randomness(name):
    function = (LEAKS | SOUND)[name]
    for rng in map(np.random.default_rng, range(3 if name in LEAKS else 40)):
        x = rng.normal(size=(101, 3))
        found = depends_on_others(lambda rows, x=x, rng=rng: function(x[rows], rng), function(x, rng), 1e-9)
        assert found == (name in LEAKS)


FEATURES = """
import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from harness import Recipe

def prepare(samples, hp, task):
    return samples.std(axis=1)
"""
ESTIMATOR = """
from sklearn.multiclass import OneVsRestClassifier

def build(hp, task):
    return OneVsRestClassifier(LogisticRegression())
"""
NETWORK = """
import keras

def build(hp, task):
    inputs = keras.Input((12,))
    hidden = keras.layers.{layer}(keras.layers.Dense(8)(inputs), training=True)
    return keras.Model(inputs, keras.layers.Dense(5, "sigmoid")(hidden))
"""


@pytest.mark.parametrize("way", ["jax", "fast"])
@pytest.mark.slow
def test_batch_statistics_at_test_time_are_refused_and_dropout_is_not(job, trainer, way):
    with pytest.raises(FinalError, match="prediction depends on the other held-out samples"):
        trainer(way, job(FEATURES + NETWORK.format(layer="BatchNormalization()"), "ecg", max_epochs=1))
    assert trainer(way, job(FEATURES + NETWORK.format(layer="Dropout(0.5)"), "ecg", max_epochs=1)).status == "done"


def test_a_leak_in_prepare_is_refused_before_training(job, trainer):
    code = FEATURES.replace("samples.std(axis=1)", "PCA(3).fit_transform(samples.std(axis=1))")
    untrainable = "def build(hp, task): return LogisticRegression(C=-1)"
    with pytest.raises(FinalError, match=r"input depends on the other .*Recipe\(preprocess="):
        trainer("jax", job(code + untrainable, "ecg"))


@pytest.mark.parametrize(
    ("fitted", "leaks"),
    [("SCALER.partial_fit(x)", True), ("(SCALER if hasattr(SCALER, 'mean_') else SCALER.fit(x))", False)],
    ids=["on every part", "on the first"],
)
def test_a_scaler_in_a_global_variable(job, trainer, fitted, leaks):
    prepare = f"""
SCALER = StandardScaler()
def prepare(samples, hp, task):
    x = samples.std(axis=1)
    return {fitted}.transform(x)
"""
    with pytest.raises(FinalError) if leaks else nullcontext():
        assert trainer("jax", job(FEATURES + ESTIMATOR + prepare, "ecg")).status == "done"


def test_a_leak_in_predict_is_refused(job, trainer):
    scaled = "def predict(model, x, hp, task):\n    p = model.predict_proba(x)\n    return p / p.max(axis=0)"
    with pytest.raises(FinalError, match="prediction depends"):
        trainer("jax", job(FEATURES + ESTIMATOR + scaled, "ecg"))


def test_preprocess_learns_from_the_training_part_alone(job, trainer):
    import pandas as pd

    recipe = "def recipe(hp, task): return Recipe(preprocess=make_pipeline(StandardScaler(), PCA(3)))"
    made = job(FEATURES + ESTIMATOR + recipe, "ecg")
    prepared = Prepared("ecg", made.spec.data)
    train, test = (
        prepared.arrays()["signals"][prepared.ids.get_indexer(pd.Index(ids))].std(axis=1)
        for ids in (made.train.ids, made.test_ids)
    )
    by_hand = make_pipeline(StandardScaler(), PCA(3), LogisticRegression()).fit(train, made.train.array()[:, 0])
    found = trainer("jax", made).predictions["test"].array()[:, 0]
    assert found == pytest.approx(by_hand.predict_proba(test)[:, 1], abs=1e-4)


def test_a_scaler_leaves_a_networks_inputs_their_shape(job, trainer):
    code = """
        from keras import Input, Sequential, layers
        from sklearn.preprocessing import StandardScaler
        from harness import Recipe

        def build(hp, task):
            return Sequential([Input(task.input_shape), layers.GlobalMaxPooling1D(), layers.Dense(5, "sigmoid")])

        def recipe(hp, task):
            return Recipe(epochs=1, preprocess=StandardScaler())
    """
    trial = trainer("fast", job(code, "ecg"))
    assert (trial.status, trial.recipe["preprocess"]) == ("done", "StandardScaler")
