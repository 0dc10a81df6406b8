from keras import Input, KerasTensor, Model, layers
from keras_tuner import HyperParameters

from harness import Plateau, Recipe, TaskInfo


def conv(x: KerasTensor, filters: int, stride: int = 1) -> KerasTensor:
    return layers.Conv1D(filters, 16, stride, padding="same", kernel_initializer="he_normal")(x)


def act(x: KerasTensor) -> KerasTensor:
    return layers.ReLU()(layers.BatchNormalization()(x))


def act_drop(x: KerasTensor) -> KerasTensor:
    return layers.Dropout(0.2)(act(x))


def decimate(x: KerasTensor, stride: int) -> KerasTensor:
    return layers.MaxPooling1D(1, stride)(x) if stride > 1 else x


def build(hp: HyperParameters, task: TaskInfo) -> Model:
    signals = Input(task.input_shape)
    x = act(conv(signals, 64))
    x = layers.Add()([conv(act_drop(conv(x, 64)), 64, stride=2), decimate(x, 2)])
    for block, filters in enumerate([64] * 3 + [128] * 4 + [192] * 4 + [256] * 4):
        stride = 2 if block % 2 else 1
        main = conv(act_drop(conv(act_drop(x), filters)), filters, stride)
        # A strided convolution is the same as convolving and then decimating, at half the cost.
        widens = filters != x.shape[-1]
        shortcut = layers.Conv1D(filters, 16, stride, padding="same")(x) if widens else decimate(x, stride)
        x = layers.Add()([main, shortcut])
    features = layers.Dense(32)(layers.Flatten()(act(x)))
    return Model(signals, layers.Dense(len(task.classes), activation="sigmoid")(features))


def recipe(hp: HyperParameters, task: TaskInfo) -> Recipe:
    """The defaults are the cell that won in the paper."""
    return Recipe(
        epochs=100,
        batch_size=hp.Choice("batch_size", [16, 32, 64, 128, 256], default=128),
        optimizer=hp.Choice("optimizer", ["sgd", "rmsprop", "adam"], default="adam"),
        learning_rate=hp.Choice("learning_rate", [0.001, 0.01, 0.1], default=0.01),
        plateau=Plateau(factor=0.5, patience=10, min_lr=1e-6),
        patience=15,
        restore_best=True,
    )
