import numpy as np
from keras import Input, KerasTensor, Model, layers, optimizers
from keras_tuner import HyperParameters

from harness import Array, Recipe, TaskInfo

CROP, FILTERS = 250, 128
EPOCHS, BATCH_SIZE, STEPS_AN_EPOCH = 20, 128, 134


def build(hp: HyperParameters, task: TaskInfo) -> Model:
    crops = Input((CROP, task.input_shape[1]))
    x = layers.ReLU()(_conv(crops, 7, 2))
    for stride in (1, 2, 2):
        skip = x if stride == 1 else _conv(x, 1, stride)
        x = layers.ReLU()(layers.Add()([_conv(layers.ReLU()(_conv(x, 5, stride)), 3), skip]))
    x = layers.Concatenate()([layers.GlobalAveragePooling1D()(x), layers.GlobalMaxPooling1D()(x)])
    x = layers.Dense(FILTERS, activation="relu")(layers.Dropout(0.25)(_normalised(x)))
    model = Model(crops, layers.Dense(len(task.classes), activation="sigmoid")(layers.Dropout(0.5)(_normalised(x))))
    steps = EPOCHS * STEPS_AN_EPOCH
    rate = optimizers.schedules.CosineDecay(4e-4, steps * 7 // 10, warmup_target=1e-2, warmup_steps=steps * 3 // 10)
    model.compile(optimizers.AdamW(rate, weight_decay=0.01), "binary_crossentropy")
    return model


def recipe(hp: HyperParameters, task: TaskInfo) -> Recipe:
    return Recipe(epochs=EPOCHS, batch_size=BATCH_SIZE, restore_best=True)


def augment(x: Array, y: Array, rng: np.random.Generator, hp: HyperParameters, task: TaskInfo) -> tuple[Array, Array]:
    starts = rng.integers(0, x.shape[1] - CROP + 1, (len(x), 1))
    return x[np.arange(len(x))[:, None], starts + np.arange(CROP)], y


def predict(model: Model, inputs: Array, hp: HyperParameters, task: TaskInfo) -> Array:
    """The mean over crops that overlap by half."""
    crops = (inputs[:, start : start + CROP] for start in range(0, inputs.shape[1] - CROP + 1, CROP // 2))
    return np.mean([model.predict(crop, batch_size=BATCH_SIZE, verbose=0) for crop in crops], axis=0)


def _conv(x: KerasTensor, width: int, stride: int = 1) -> KerasTensor:
    return _normalised(layers.Conv1D(FILTERS, width, stride, padding="same", use_bias=False)(x))


def _normalised(x: KerasTensor) -> KerasTensor:
    return layers.BatchNormalization(momentum=0.9)(x)
