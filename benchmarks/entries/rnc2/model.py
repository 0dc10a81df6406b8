from keras import Input, Model, Sequential, layers
from keras_tuner import HyperParameters

from harness import Recipe, TaskInfo


def build(hp: HyperParameters, task: TaskInfo) -> Model:
    return Sequential(
        [
            Input(task.input_shape),
            layers.Conv3D(hp.Choice("conv1", [16, 32, 48]), 3, padding="same", activation="relu"),
            layers.MaxPooling3D(2),
            layers.Conv3D(hp.Choice("conv2", [64, 96, 128]), 3, padding="same", activation="relu"),
            # The thesis' Table 4 lists one pooling, but its parameter counts need this second one.
            layers.MaxPooling3D(2),
            layers.Flatten(),
            layers.Dense(hp.Choice("dense1", [64, 96, 128]), activation="relu"),
            layers.Dropout(hp.Float("dropout1", 0, 0.5)),
            layers.Dense(hp.Choice("dense2", [16, 24, 32]), activation="relu"),
            layers.Dropout(hp.Float("dropout2", 0, 0.5)),
            layers.Dense(1, activation="sigmoid"),
        ]
    )


def recipe(hp: HyperParameters, task: TaskInfo) -> Recipe:
    return Recipe(epochs=10, batch_size=128, optimizer="rmsprop", learning_rate=1e-4, patience=3, balance=True)
