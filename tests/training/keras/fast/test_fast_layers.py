"""Each rewritten layer against Keras' or JAX's own, in value and in gradient."""

import jax
import jax.numpy as jnp
import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers

from harness.training.keras.fast import convolution
from harness.training.keras.fast.operations import dropout
from harness.training.keras.fast.rewrite import find_blocks, ignores_padding, occupancy, rewritten


def assert_rewriting_changes_nothing(model, x, precision="float32", within=2e-5, convolutions="rewritten"):
    rng = np.random.default_rng(0)
    weights = [rng.normal(size=variable.shape).astype("f4") for variable in model.trainable_variables]
    direction = rng.normal(size=(len(x), *model.output_shape[1:])).astype("f4")
    # A stem's gradient for blank pixels is never needed, and is not computed.
    wanted = (0,) if find_blocks(model) else (0, 1)

    def run():
        def along(weights, x):
            outputs = model.stateless_call(weights, [], x)[0]
            return (outputs * direction).sum(), outputs

        return jax.tree.leaves(jax.jit(jax.grad(along, wanted, has_aux=True))(weights, x))

    with rewritten(model, {}, None, tuple(occupancy(find_blocks(model), x).sum(axis=0)), precision, convolutions):
        text = jax.jit(jax.grad(lambda x: model(x).sum())).lower(x).as_text()
        assert not convolution.has_other_convolutions(text)
        assert ("stablehlo.convolution" in text) == (convolutions == "cheapest")
        found = run()
    for rewritten_result, expected in zip(found, run(), strict=True):
        np.testing.assert_allclose(rewritten_result, expected, atol=within * np.abs(expected).max())


@pytest.fixture
def used(monkeypatch):
    """The transforms that convolutions have gone by."""
    seen, right = [], convolution._transformed
    monkeypatch.setattr(convolution, "_transformed", lambda *arguments: seen.append(arguments[2]) or right(*arguments))
    return seen


def signals(*shape):
    return np.random.default_rng(1).normal(size=shape).astype("f4")


@settings(max_examples=20)
@given(
    length=st.integers(1, 90),
    taps=st.integers(1, 17),
    step=st.sampled_from([(1, 1), (2, 1), (3, 1), (4, 1), (1, 2), (1, 5)]),
    padding=st.sampled_from(["same", "valid", "causal"]),
    traffic=st.sampled_from([0, 10**6]),
)
@pytest.mark.slow
def test_conv1d_of_any_shape(length, taps, step, padding, traffic):
    stride, dilation = step
    length += (taps - 1) * dilation * (padding == "valid")
    layer = layers.Conv1D(24, taps, stride, padding, dilation_rate=dilation)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(convolution, "_TRAFFIC", traffic)
        assert_rewriting_changes_nothing(keras.Sequential([keras.Input((length, 16)), layer]), signals(8, length, 16))


@pytest.mark.parametrize(("length", "stride"), [(1000, 1), (250, 4), (63, 2), (16, 1)])
@pytest.mark.parametrize(("precision", "within"), [("float32", 2e-5), ("bfloat16", 2e-2)])
@pytest.mark.slow
def test_the_papers_convolutions_go_by_transforms(length, stride, precision, within, used):
    model = keras.Sequential([keras.Input((length, 128)), layers.Conv1D(128, 16, stride, "same")])
    assert_rewriting_changes_nothing(model, signals(4 if length > 250 else 64, length, 128), precision, within)
    assert used and not (precision == "bfloat16" and used[0].magnifies_rounding)


@pytest.mark.parametrize("kind", [convolution._fourier, convolution._winograd])
def test_each_transform_gives_numpys_correlation(kind):
    for tile, taps in [(size, width) for size in (2, 4, 6, 8) for width in range(1, size + 1)]:
        (of_tile, of_kernel, back, _), (x, kernel) = kind(tile, taps), np.split(signals(tile + taps), [tile])
        np.testing.assert_allclose(back @ (of_tile @ x * (of_kernel @ kernel)), np.correlate(x, kernel), atol=2e-5)


@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (5, 1), (5, 2)])
@pytest.mark.slow
def test_short_kernels_go_by_winograds_transforms(taps, stride, used):
    model = keras.Sequential([keras.Input((45, 128)), layers.Conv1D(128, taps, stride, "same")])
    assert_rewriting_changes_nothing(model, signals(32, 45, 128))
    assert used[0].magnifies_rounding


@pytest.mark.parametrize("settings", [{"padding": "causal", "dilation_rate": 4}, {"padding": "same", "strides": 2}])
def test_a_cpu_leaves_a_narrow_convolution_to_xla_and_still_notices_others(settings):
    model, x = keras.Sequential([keras.Input((999, 12)), layers.Conv1D(8, 4, **settings)]), signals(8, 999, 12)
    assert_rewriting_changes_nothing(model, x, convolutions="cheapest")
    assert convolution.has_other_convolutions(jax.jit(lambda x: model(x)).lower(x).as_text())


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (layers.MaxPooling1D(4, padding="same"), (63, 3)),
        (layers.MaxPooling1D(1, 2), (125, 3)),
        (layers.MaxPooling1D(2, 3, padding="same"), (10, 3)),
        (layers.MaxPooling1D(3, 2, padding="same"), (11, 3)),
        (layers.MaxPooling1D(4, 1), (9, 3)),
        (layers.MaxPooling2D((2, 3)), (7, 8, 2)),
        (layers.MaxPooling3D(2, padding="same"), (5, 4, 3, 2)),
        (layers.AveragePooling1D(3), (11, 2)),
        (layers.AveragePooling3D((2, 2, 5)), (5, 4, 5, 1)),
    ],
)
def test_pooling_with_ties(layer, shape):
    assert_rewriting_changes_nothing(keras.Sequential([keras.Input(shape), layer]), signals(3, *shape).round())


def block(rank, *arguments, pool=2, **settings):
    return [getattr(layers, f"Conv{rank}D")(*arguments, **settings), getattr(layers, f"MaxPooling{rank}D")(pool)]


@pytest.mark.parametrize(
    ("shape", "stem"),
    [
        ((16, 16, 5, 1), lambda: block(3, 4, 3, activation="relu")),
        ((15, 18, 7, 2), lambda: block(3, 4, 3, padding="same", activation="relu") + block(3, 3, 3, padding="same")),
        ((16, 16, 6, 1), lambda: block(3, 2, (4, 1, 2), pool=(3, 2, 1), padding="same", use_bias=False)),
        ((20, 17, 3), lambda: [layers.Rescaling(0.5), *block(2, 4, 5, activation="elu"), *block(2, 3, 2)]),
    ],
)
@pytest.mark.slow
def test_a_stem_on_blank_full_and_patchy_images(shape, stem):
    x = signals(5, *shape)
    x[0] = x[2, 1:] = x[3, :6] = x[3, 9:] = x[3, :, 8:] = x[4, :-1] = x[4, :, :-1] = 0
    model = keras.Sequential([keras.Input(shape), *stem()])
    assert find_blocks(model)[-1].pool is model.layers[-1]
    assert_rewriting_changes_nothing(model, x)


def test_a_stem_ends_where_anything_else_needs_its_features():
    image = keras.Input((8, 8, 1))
    first, second = block(2, 2, 3, padding="same"), block(2, 2, 3, padding="same")
    middle = first[1](first[0](image))
    tapped = second[0](middle)
    model = keras.Model(image, layers.Concatenate()([layers.Flatten()(x) for x in (second[1](tapped), tapped)]))
    assert [found.pool for found in find_blocks(model)] == [first[1]]
    regularised, replaced = block(2, 2, 3), block(2, 2, 3)
    regularised[1].activity_regularizer = keras.regularizers.L2()
    replaced[1].call = layers.AveragePooling2D(2).call
    shifted = [layers.Rescaling(1, 0.5), *block(2, 2, 3)]
    for opening in (shifted, block(2, 2, 3, activation="gelu"), regularised, replaced):
        assert not find_blocks(keras.Sequential([keras.Input((8, 8, 1)), *opening]))


@pytest.mark.parametrize("rate", [0.01, 0.2, 0.7311])
def test_dropout_draws_keras_own_masks_even_in_a_padded_batch(rate):
    x, seed = signals(9, 70, 33), jnp.array([4_000_000_000, 17], "uint32")
    expected = keras.random.dropout(x[:5], rate, seed=seed)
    np.testing.assert_allclose(dropout(x, np.float32(1 - rate), seed)[:5], expected, rtol=1e-6)


class Centred(layers.Layer):
    def call(self, x):
        return x - keras.ops.mean(x, axis=0)


@pytest.mark.parametrize(
    ("layer", "safe"),
    [
        (layers.BatchNormalization(), True),
        (keras.Sequential([layers.Dense(2, "gelu", kernel_regularizer="l2")]), True),
        (Centred(), False),
        (keras.Sequential([Centred()]), False),
        (lambda x: x - keras.ops.mean(x, axis=0), False),
        (layers.Activation(lambda x: x - keras.ops.mean(x, axis=0)), False),
        (layers.Dense(2, activity_regularizer="l2"), False),
        (layers.ActivityRegularization(0.1), False),
    ],
)
def test_batches_are_padded_only_where_rows_cannot_mix(layer, safe):
    x = keras.Input((3,))
    assert ignores_padding(keras.Model(x, layer(x))) == safe
