import numpy as np
from beats import BEFORE, median_beat
from keras_tuner import HyperParameters
from sklearn.ensemble import ExtraTreesClassifier

from harness import Array, TaskInfo


def prepare(samples: Array, hp: HyperParameters, task: TaskInfo) -> Array:
    return np.array([_features(median_beat(record)) for record in samples], np.float32)


def build(hp: HyperParameters, task: TaskInfo) -> ExtraTreesClassifier:
    return ExtraTreesClassifier(300, min_samples_leaf=3)


def _features(beat: Array) -> Array:
    """For each lead: the QRS complex at every step, the rest at every third, and the complex's extremes."""
    qrs = beat[BEFORE - 8 : BEFORE + 9]
    return np.vstack([qrs, beat[::3], qrs.min(axis=0), qrs.max(axis=0), np.ptp(qrs, axis=0)]).ravel()
