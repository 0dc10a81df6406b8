"""The fast engine notices a rewrite that is wrong, and declines the model."""

import re

import jax
import keras
import numpy as np
import pytest
from keras import layers

from harness.core.errors import CallFailedError
from harness.training.keras.fast import rewrite
from harness.training.keras.fast.batches import Batch
from harness.training.keras.fast.equivalence import difference
from harness.training.keras.fast.program import Program, keep_rates, state_of
from harness.training.keras.fast.trainer import build_model

INPUTS = np.random.default_rng(0).normal(size=(8, 12, 2)).astype("f4")
LABELS = (INPUTS[:, 0] > 0).astype("f4")


@pytest.fixture(scope="module")
def model():
    """Its biases start at zero, and its learning rate is too small to move a weight."""
    keras.utils.set_random_seed(0)
    fixed = {"kernel_initializer": lambda shape, dtype: np.random.default_rng(1).normal(0, 0.3, shape).astype(dtype)}
    stages = [layers.Conv1D(3, 3, activation="tanh", **fixed), layers.BatchNormalization(), layers.Dropout(0.2)]
    stages += [layers.MaxPooling1D(5), layers.Dropout(0.3), layers.Flatten(), layers.Dense(2, "sigmoid", **fixed)]
    network = keras.Sequential([keras.Input(INPUTS.shape[1:]), *stages])
    network.compile(keras.optimizers.SGD(1e-12), "binary_crossentropy")
    build_model(network, INPUTS, LABELS)
    return network


@pytest.fixture(scope="module", autouse=True)
def quick_compilation():
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


def compared(model, keep=None, precision="float32"):
    batch = Batch.of(INPUTS, LABELS, [])
    return difference(Program(model, True, precision), model, batch, keep_rates(model) if keep is None else keep)


@pytest.mark.slow
def test_a_right_rewrite_passes_even_in_bfloat16_and_no_variable_changes(model):
    before = jax.tree.map(np.array, state_of(model))
    assert compared(model, precision="bfloat16") is None
    np.testing.assert_equal(jax.device_get(state_of(model)), before)


@pytest.mark.slow
def test_dropout_layers_that_get_each_others_rates_are_caught(model):
    assert compared(model, keep_rates(model)[::-1]) == "the loss in training"


def without_bias(right):
    return lambda layer, _, __, x: layer.activation(rewrite.convolve(x, layer.kernel.value, 1, 1, "valid", "float32"))


def with_half_the_gradient(right):
    return lambda layer, x: right(layer, (x + jax.lax.stop_gradient(x)) / 2)


def counting_the_padding(right):
    return lambda layer, real, *arguments: right(layer, real | True, *arguments)


def always_on(right):
    return lambda layer, keep, x, training=False: right(layer, keep, x, True)


@pytest.mark.parametrize(
    ("name", "broken", "words"),
    [
        ("_convolve", without_bias, "the loss in training"),
        ("_pool", with_half_the_gradient, "the gradient of .*conv1d.*/kernel"),
        ("_moments", counting_the_padding, "the loss in training"),
        ("_dropout", always_on, "the outputs at test time"),
    ],
)
@pytest.mark.slow
def test_a_broken_rewrite_is_caught(model, monkeypatch, name, broken, words):
    monkeypatch.setattr(rewrite, name, broken(getattr(rewrite, name)))
    assert re.fullmatch(words, compared(model))


RATE_SET_IN_CALL = """
import keras
from harness import Recipe

class Net(keras.Model):
    def __init__(self, rate, factor):
        super().__init__()
        self.rate, self.factor = rate, factor
        self.drop, self.out = keras.layers.Dropout(rate), keras.layers.Dense(5, "sigmoid", kernel_initializer="ones")

    def call(self, x, training=None):
        self.drop.rate = self.rate * self.factor
        outputs = self.out(self.drop(x[:, 0]))
        self.drop.rate = self.rate
        return outputs

def build(hp, task):
    return Net(hp.Float("dropout", 0, 1), hp.Choice("factor", [1, 2]))

def recipe(hp, task):
    return Recipe(epochs=1, optimizer="sgd", learning_rate=hp.Float("rate", 0, 1))
"""


def test_each_model_is_compared_once_and_one_that_differs_is_declined(trainer, job, cache):
    def train(seed=0, **changes):
        point = {"dropout": 0.2, "factor": 1, "rate": 0.1} | changes
        return trainer("fast", job(RATE_SET_IN_CALL, "ecg", seed, point=point, samples=8))

    def verdicts():
        return {path: path.stat().st_mtime_ns for path in cache.glob("compared/*.json")}

    earlier = verdicts()
    assert train().provenance.engine == "fast"
    first = verdicts()
    train(seed=1, dropout=0.3, rate=0.01)
    assert verdicts() == first and len(first) == len(earlier) + 1
    # Its rewritten step is the one that has just passed.
    for seed in (0, 1):
        with pytest.raises(CallFailedError, match=r"NotAcceleratedError: .*as written in the loss in training"):
            train(seed, factor=2)
    assert len(verdicts()) == len(first) + 1
