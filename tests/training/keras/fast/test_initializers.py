import jax
import keras
import numpy as np
import pytest

from harness.training.keras.fast.initializers import initialize_in_chunks

# One chunk and a part of the next.
SHAPE = (3, 211, 257)


@pytest.fixture(autouse=True)
def in_chunks():
    initialize_in_chunks()


@pytest.mark.parametrize(
    ("initializer", "draw", "settings"),
    [
        ("RandomUniform", keras.random.uniform, {"minval": -0.3, "maxval": 0.7}),
        ("RandomNormal", keras.random.normal, {"mean": 0.1, "stddev": 0.3}),
        ("TruncatedNormal", keras.random.truncated_normal, {"mean": 0.1, "stddev": 0.3}),
    ],
)
def test_initial_weights_are_keras_own_bit_for_bit(initializer, draw, settings):
    found = getattr(keras.initializers, initializer)(**settings, seed=2**31 + 5)(SHAPE)
    np.testing.assert_array_equal(found, draw(SHAPE, **settings, seed=2**31 + 5), strict=True)


def test_a_seed_generator_advances_once_for_each_array():
    initializer, twin = (
        keras.initializers.RandomUniform(0, 1, keras.random.SeedGenerator(3)),
        keras.random.SeedGenerator(3),
    )
    for _ in range(2):
        np.testing.assert_array_equal(initializer((5,)), keras.random.uniform((5,), seed=twin))


def test_other_types_empty_shapes_and_traced_calls_still_work():
    initializer = keras.initializers.RandomUniform(0, 1, seed=1)
    np.testing.assert_array_equal(initializer((5,), "float16"), keras.random.uniform((5,), dtype="float16", seed=1))
    np.testing.assert_array_equal(jax.jit(lambda: initializer((5,)))(), initializer((5,)))
    assert initializer((0, 2)).shape == (0, 2) and initializer(()).shape == ()
    np.testing.assert_array_equal(keras.initializers.get("ones")((2,), dtype="int32"), np.ones(2, "i4"), strict=True)
    assert keras.initializers.get("zeros")(shape=(), dtype="bfloat16").dtype == "bfloat16"


def test_a_new_shape_compiles_nothing(caplog):
    keras.layers.Dense(3, kernel_initializer="he_normal").build((None, 5))
    with jax.log_compiles():
        keras.layers.Dense(13, kernel_initializer="he_normal").build((None, 17))
        assert not caplog.records
        keras.random.uniform((13, 19))
    assert caplog.records
