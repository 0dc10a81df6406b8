import numpy as np
from keras_tuner import HyperParameters
from torch import nn

from harness import Array, Nodule, Recipe, TaskInfo


def prepare(samples: list[Nodule], hp: HyperParameters, task: TaskInfo) -> Array:
    """Each nodule's widest slice, as 1 × 64 × 64. Without this function, inputs are volumes of `task.input_shape`."""
    return np.stack([nodule.slices[nodule.widest_slice] for nodule in samples])[:, None] / 255


def build(hp: HyperParameters, task: TaskInfo) -> nn.Module:
    """It gives one logit a class."""
    filters = hp.Choice("filters", [8, 16])
    network, channels = nn.Sequential(), 1
    for depth in (1, 2, 4):
        network.extend([nn.Conv2d(channels, filters * depth, 3), nn.ReLU(), nn.MaxPool2d(2)])
        channels = filters * depth
    return network.extend([nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(channels, len(task.classes))])


def recipe(hp: HyperParameters, task: TaskInfo) -> Recipe:
    learning_rate = hp.Choice("learning_rate", [0.003, 0.001])
    return Recipe(epochs=20, batch_size=32, learning_rate=learning_rate, patience=5, restore_best=True)
