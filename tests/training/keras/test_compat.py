"""If one of these fails after an upgrade of Keras, adapt harness/training/keras/compat.py."""

import pkgutil

import keras
import numpy as np
import pytest
from keras import layers

from harness.training.keras import compat


@pytest.fixture(scope="module")
def model():
    return keras.Sequential([keras.Input((3,)), layers.BatchNormalization(), keras.Sequential([layers.Identity()])])


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        ("keras.src.utils.module_utils:tensorflow", "_available"),
        ("keras.src.backend.jax.ops:nn", "sigmoid"),
        ("keras.src.backend.jax.ops:nn", "binary_crossentropy"),
        ("keras.src:backend", "compute_output_spec"),
        ("keras.src.initializers:random_initializers", "random"),
        ("keras.src.random:seed_generator", "draw_seed"),
        ("keras:Model", "_flatten_layers"),
        ("keras:Model", "_symbolic_build"),
        ("keras.layers:BatchNormalization", compat.MOMENTS_METHOD),
    ],
)
def test_a_private_name_is_where_it_was(owner, name):
    assert name in dir(pkgutil.resolve_name(owner)), f"Keras {keras.__version__} has no {name} in {owner}."


@pytest.mark.parametrize("name", ["_inbound_nodes", "_outbound_nodes", "_reduction_axes", *compat.NO_INPUT_CHECK])
def test_a_layer_has_its_private_attributes(model, name):
    assert name in vars(model.layers[0]), f"The layers of Keras {keras.__version__} have no {name}."


def test_the_layers_of_a_model_are_found(model):
    normalisation, nested = model.layers
    assert {model, normalisation, nested, *nested.layers} <= set(compat.all_layers(model))
    assert compat.opening_layers(model)[0] is normalisation
    assert compat.was_called(normalisation) and not compat.was_called(layers.Identity())
    assert compat.reduction_axes(normalisation) == (0,)


def test_the_modules_of_layers_and_models_are_where_they_were(model):
    for module in compat.SAMPLE_BY_SAMPLE_MODULES:
        assert pkgutil.resolve_name(module).__name__ == module
    assert compat.is_functional(keras.Model(model.inputs, model.outputs)) and not compat.is_functional(model)


@pytest.mark.parametrize("kind", [keras.callbacks.EarlyStopping, keras.callbacks.ReduceLROnPlateau])
def test_a_checkpoint_holds_all_that_a_callback_changes(model, kind):
    callback = kind(patience=5, **({"cooldown": 1} if kind is keras.callbacks.ReduceLROnPlateau else {}))
    model.compile("sgd", "mse")
    callback.set_model(model)
    callback.on_train_begin()
    callback.on_epoch_end(0, {"val_loss": 3.0})
    before = dict(vars(callback))
    for epoch, loss in enumerate([2.0, 2.5], 1):
        callback.on_epoch_end(epoch, {"val_loss": loss})
    changed = {name for name, value in vars(callback).items() if value != before.get(name)}
    assert {"best", "wait"} <= changed <= compat.callback_counters(callback).keys()


def test_replaced_attributes_come_back_even_after_an_error():
    layer = layers.Identity()
    with pytest.raises(ZeroDivisionError), compat.replaced(layer, call=lambda inputs: 1 / 0, name="other"):
        layer.call(None)
    assert layer.name != "other" and layer(np.ones(1)) == 1
