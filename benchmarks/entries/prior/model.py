from collections.abc import Sized

import numpy as np
from keras_tuner import HyperParameters
from sklearn.dummy import DummyClassifier

from harness import Array, TaskInfo


def prepare(samples: Sized, hp: HyperParameters, task: TaskInfo) -> Array:
    return np.zeros((len(samples), 1))


def build(hp: HyperParameters, task: TaskInfo) -> DummyClassifier:
    return DummyClassifier(strategy="prior")
