"""Models put together at random train on the fast engine as they do under Keras' own `fit`."""

import os
import random

import numpy as np
import pytest

# More models are tried with, for example, HARNESS_TEST_MODELS=60.
MODELS = int(os.environ.get("HARNESS_TEST_MODELS", "2"))

PARTS = """
import keras
import numpy as np
from keras import constraints, layers, ops, optimizers, regularizers
from harness import Recipe

class Drawn(keras.Initializer):
    # Keras' own initialisers take longer to compile than these models do.
    def __call__(self, shape, dtype=None):
        return np.random.normal(0, 0.4, shape).astype("float32")

    def get_config(self):
        return {}

drawn = Drawn()

def conv(**settings):
    return layers.Conv1D(4, 3, padding="same", activation="tanh", kernel_initializer=drawn, **settings)

def dense(**settings):
    return layers.Dense(4, kernel_initializer=drawn, **settings)

def recurrent(kind, **settings):
    return kind(4, return_sequences=True, kernel_initializer=drawn, recurrent_initializer=drawn, **settings)

def with_lora():
    layer = conv()
    layer.build((None, 8, 4))
    layer.enable_lora(2, a_initializer=drawn)
    return layer

def with_its_own_call():
    layer = layers.MaxPooling1D(1)
    layer.call = lambda inputs: 2 * inputs
    return layer

class Wired(layers.Layer):
    def __init__(self, wiring, *parts):
        super().__init__()
        self.wiring, self.parts = wiring, list(parts)

    def call(self, x):
        return self.wiring(x, *self.parts)

class MadeInBuild(layers.Layer):
    def __init__(self, rate):
        super().__init__()
        self.rate = rate

    def build(self, shape):
        self.conv, self.drop = conv(), layers.Dropout(self.rate)

    def call(self, x, training=None):
        return self.drop(self.conv(x), training=training)

class AlwaysDropping(layers.Dropout):
    def call(self, x):
        return super().call(x, training=True)

def functional(stages):
    x = signals = keras.Input((8, 4))
    for wiring, *parts in stages:
        x = wiring(x, *parts)
    return keras.Model(signals, x)

def sequential(stages):
    return keras.Sequential([Wired(*stage) for stage in stages])

class Subclassed(keras.Model):
    def __init__(self, stages):
        super().__init__()
        self.stages = [Wired(*stage) for stage in stages]

    def call(self, x, training=None):
        for stage in self.stages:
            x = stage(x)
        return x

def chain(x, *parts):
    for part in parts:
        x = part(x)
    return x

def twice(x, *parts):
    return chain(x, *parts, *parts)

def forced(training):
    return lambda x, layer: layer(x, training=training)

def attend(x, layer):
    return layer(x, x)

def masked(x, normalise, recur):
    mask = ops.arange(8)[None] + 0 * x[..., 0] < 6
    return recur(normalise(x, mask=mask), mask=mask)

def head():
    return chain, layers.Flatten(), layers.Dense(5, "sigmoid", kernel_initializer=drawn)

def prepare(samples, hp, task):
    return samples[:, ::125, :4]

def recipe(hp, task):
    return Recipe(epochs=2, batch_size=8)
"""
# Each keeps the shape (8, 4). The engine pads the last batch of a functional model that has only these.
STOCK = [
    "twice, conv(), layers.Dropout(RATE)",
    "twice, layers.BatchNormalization(momentum=0.5)",
    "chain, conv(trainable=False), layers.BatchNormalization(trainable=False)",
    "chain, conv(kernel_regularizer='l2', bias_regularizer='l1', kernel_constraint=constraints.MaxNorm(0.5))",
    "chain, layers.MaxPooling1D(2), layers.UpSampling1D(2), layers.LayerNormalization()",
    "chain, layers.AveragePooling1D(2, data_format='channels_first'), dense()",
    "chain, keras.Sequential([with_lora(), layers.SpatialDropout1D(RATE), layers.GaussianNoise(0.1)])",
    "forced(True), layers.Dropout(RATE)",
    "forced(False), layers.Dropout(RATE)",
    "forced(False), layers.BatchNormalization()",
]
OTHERS = [
    "attend, layers.MultiHeadAttention(2, 2, dropout=RATE, kernel_initializer=drawn)",
    "chain, MadeInBuild(RATE), layers.Dropout(RATE)",
    "chain, recurrent(layers.GRU, dropout=RATE)",
    "masked, layers.BatchNormalization(), recurrent(layers.SimpleRNN)",
    "chain, layers.GroupNormalization(2), conv(activity_regularizer=regularizers.L2(0.01))",
    "chain, AlwaysDropping(RATE), with_its_own_call()",
    "chain, layers.Dropout(RATE, noise_shape=(None, 1, 4)), dense(kernel_constraint='non_neg')",
    "forced(True), layers.Dropout(RATE)",
]
COMPILED = [
    "optimizers.SGD(0.05, momentum=0.9, global_clipnorm=0.5, use_ema=True), steps_per_execution=3",
    "optimizers.Adam(0.01, epsilon=1e-3, gradient_accumulation_steps=2), metrics=['mae']",
]


def generated(number):
    """Every three models in a row use all the stages, and the first of them is padded."""
    rng, place = random.Random(number // 3), number % 3
    stock, others = rng.sample(STOCK, len(STOCK)), rng.sample(OTHERS, len(OTHERS))
    stages = stock if place == 0 else others[place - 1 :: 2] + rng.sample(STOCK, 2)[place - 1 : place]
    rng = random.Random(number)
    stages = [f"({stage.replace('RATE', str(rng.randrange(5, 50) / 100))})" for stage in stages]
    kinds = ["functional", "sequential", "Subclassed"]
    inner, outer = (rng.choice(kinds), kinds[place]) if place else ("functional", "functional")
    nested = f"(chain, {inner}([{', '.join(stages[:2])}]))"
    code = f"{PARTS}\ndef build(hp, task):\n    model = {outer}([{', '.join([nested, *stages[2:]])}, head()])\n"
    if place:
        code += f"    model.compile(loss='binary_crossentropy', optimizer={COMPILED[(place + number // 3) % 2]})\n"
    else:
        code = code.replace("batch_size=8", "batch_size=8, optimizer='sgd', learning_rate=0.05")
    return code + "    return model\n"


@pytest.fixture(scope="module", autouse=True)
def quick_compilation(trainer):
    """A worker reads the setting as it starts."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
        trainer.workers.stop()
        yield
        trainer.workers.stop()


@pytest.mark.parametrize("number", range(MODELS))
@pytest.mark.slow
def test_a_generated_model_follows_the_plain_engine(trainer, job, number):
    # A partial batch costs another program, except where it is padded.
    trial = job(generated(number), "ecg", samples=16 if number % 3 else 13)
    fast, plain = trainer("fast", trial), trainer("jax", trial)
    assert (fast.status, fast.provenance.engine) == ("done", "fast")
    assert fast.history == {name: pytest.approx(values, rel=1e-4) for name, values in plain.history.items()}
    for part, values in plain.predictions.items():
        np.testing.assert_allclose(fast.predictions[part].array(), values.array(), atol=1e-4)
