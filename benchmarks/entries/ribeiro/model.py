from keras import Input, KerasTensor, Model, layers
from keras_tuner import HyperParameters

from harness import Plateau, Recipe, TaskInfo


def conv(x: KerasTensor, filters: int, stride: int = 1) -> KerasTensor:
    return layers.Conv1D(filters, 16, stride, padding="same", kernel_initializer="he_normal")(x)


def act(x: KerasTensor) -> KerasTensor:
    return layers.ReLU()(layers.BatchNormalization()(x))


def act_drop(x: KerasTensor) -> KerasTensor:
    return layers.Dropout(0.2)(act(x))


def build(hp: HyperParameters, task: TaskInfo) -> Model:
    signals = Input(task.input_shape)
    main = skip = act(conv(signals, 64))
    for filters in (128, 192, 256, 320):
        main = conv(act_drop(conv(main, filters)), filters, stride=4)
        skip = layers.Add()([main, layers.Conv1D(filters, 1)(layers.MaxPooling1D(4, padding="same")(skip))])
        main = act_drop(skip)
    head = layers.Dense(len(task.classes), activation="sigmoid", kernel_initializer="he_normal")
    return Model(signals, head(layers.Flatten()(main)))


def recipe(hp: HyperParameters, task: TaskInfo) -> Recipe:
    """The defaults are the cell that won in the paper."""
    return Recipe(
        epochs=100,
        batch_size=hp.Choice("batch_size", [16, 32, 64, 128, 256], default=64),
        optimizer=hp.Choice("optimizer", ["sgd", "rmsprop", "adam"], default="rmsprop"),
        learning_rate=hp.Choice("learning_rate", [0.001, 0.01, 0.1], default=0.01),
        plateau=Plateau(factor=0.5, patience=10, min_lr=1e-6),
        patience=15,
        restore_best=True,
    )
