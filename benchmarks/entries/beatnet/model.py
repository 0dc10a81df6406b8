import numpy as np
from beats import AFTER, BEFORE, median_beat
from keras import Input, KerasTensor, Model, layers, optimizers
from keras_tuner import HyperParameters

from harness import Array, Recipe, TaskInfo

# Time steps. An input is the record, and then its median beat.
RECORD, BEAT = 1000, BEFORE + AFTER
CROP, WINDOW = 256, BEAT - 8
# What each member of the ensemble sees: two a window of the beat, and one a crop of the record.
VIEWS = (WINDOW, WINDOW, CROP)
LEADS, POSITIONS = 12, 4
EPOCHS, BATCH_SIZE, STEPS_AN_EPOCH = 16, 64, 260


def prepare(samples: Array, hp: HyperParameters, task: TaskInfo) -> Array:
    inputs = np.empty((len(samples), RECORD + BEAT, LEADS), np.float32)
    for row, record in zip(inputs, samples, strict=True):
        row[:RECORD], row[RECORD:] = record, median_beat(record)
    return inputs


def build(hp: HyperParameters, task: TaskInfo) -> Model:
    """The members lie side by side. Each has its own outputs, so each learns the labels by itself."""
    views, logits = Input((sum(VIEWS), 2 * LEADS + POSITIONS)), []
    for end, length in zip(np.cumsum(VIEWS).tolist(), VIEWS, strict=True):
        logits.append(_member(views[:, end - length : end], 2 if length == CROP else 1, len(task.classes)))
    model = Model(views, layers.Activation("sigmoid")(layers.Concatenate()(logits)))
    steps = EPOCHS * STEPS_AN_EPOCH
    rate = optimizers.schedules.CosineDecay(1e-4, steps * 85 // 100, warmup_target=5e-3, warmup_steps=steps * 15 // 100)
    model.compile(optimizers.AdamW(rate, weight_decay=0.1), "binary_crossentropy")
    return model


def recipe(hp: HyperParameters, task: TaskInfo) -> Recipe:
    return Recipe(epochs=EPOCHS, batch_size=BATCH_SIZE)


def augment(x: Array, y: Array, rng: np.random.Generator, hp: HyperParameters, task: TaskInfo) -> tuple[Array, Array]:
    views, leads = [], (len(x), 1, LEADS)
    for length in VIEWS:
        view = _random_crop(x, rng) if length == CROP else _random_beat(x, rng)
        views.append(_channels(view * rng.normal(1, 0.07, leads) * (rng.random(leads) > 0.1)))
    return np.concatenate(views, axis=1), np.tile(y, len(VIEWS))


def predict(model: Model, inputs: Array, hp: HyperParameters, task: TaskInfo) -> Array:
    """The mean over the members, and over five places of their views."""
    outputs = []
    for place in np.linspace(0, 1, 5):
        crop, window = round(place * (RECORD - CROP)), RECORD + 2 + round(4 * place)
        starts = [crop if length == CROP else window for length in VIEWS]
        views = [_channels(inputs[:, start : start + length]) for start, length in zip(starts, VIEWS, strict=True)]
        outputs.append(model.predict(np.concatenate(views, axis=1), batch_size=BATCH_SIZE, verbose=0))
    return np.mean(outputs, axis=0).reshape(len(inputs), len(VIEWS), -1).mean(axis=1)


def _member(x: KerasTensor, stride: int, classes: int) -> KerasTensor:
    x = layers.ReLU()(_conv(x, 48, 7, stride))
    for index, filters in enumerate((48, 64, 96, 96)):
        skip = _conv(layers.AveragePooling1D(2)(x), filters, 1) if index else x
        x = _conv(layers.ReLU()(_conv(x, filters, 5, 2 if index else 1)), filters, 3)
        x = layers.ReLU()(layers.Add()([x, skip]))
    x = layers.Concatenate()([layers.GlobalAveragePooling1D()(x), layers.GlobalMaxPooling1D()(x)])
    return layers.Dense(classes)(layers.Dropout(0.25)(x))


def _conv(x: KerasTensor, filters: int, width: int, stride: int = 1) -> KerasTensor:
    x = layers.Conv1D(filters, width, stride, padding="same", use_bias=False)(x)
    return layers.BatchNormalization(momentum=0.9)(x)


def _channels(view: Array) -> Array:
    """The leads; the leads magnified and saturated, which shows small waves; and the place in the view."""
    view = view.astype(np.float32, copy=False)
    place = np.cos(np.linspace(0, np.pi, view.shape[1])[:, None] * np.arange(1, POSITIONS + 1), dtype=np.float32)
    return np.concatenate([view, np.tanh(6 * view), np.broadcast_to(place, (len(view), *place.shape))], axis=2)


def _random_crop(x: Array, rng: np.random.Generator) -> Array:
    return x[np.arange(len(x))[:, None], rng.integers(0, RECORD - CROP + 1, (len(x), 1)) + np.arange(CROP)]


def _random_beat(x: Array, rng: np.random.Generator) -> Array:
    """Shifted, and stretched about the QRS complex by up to 8%."""
    rows, one_each = np.arange(len(x))[:, None], (len(x), 1)
    offsets = rng.uniform(0, BEAT - WINDOW, one_each) + np.arange(WINDOW) - BEFORE
    times = RECORD + np.clip(BEFORE + offsets * rng.uniform(0.92, 1.08, one_each), 0, BEAT - 1.001)
    earlier, share = times.astype(int), times[..., None] % 1
    return x[rows, earlier] * (1 - share) + x[rows, earlier + 1] * share
