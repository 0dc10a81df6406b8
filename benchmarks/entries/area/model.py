import numpy as np
from keras_tuner import HyperParameters
from sklearn.linear_model import LogisticRegression

from harness import Array, Nodule, TaskInfo


def prepare(samples: list[Nodule], hp: HyperParameters, task: TaskInfo) -> Array:
    """In pixels rather than mm², because that is what the networks see."""
    pixels = [np.count_nonzero(nodule.slices, axis=(1, 2)).max() for nodule in samples]
    return np.log1p(pixels).reshape(-1, 1)


def build(hp: HyperParameters, task: TaskInfo) -> LogisticRegression:
    return LogisticRegression(class_weight="balanced")
