import numpy as np
from sklearn.ensemble import ExtraTreesClassifier


def prepare(samples, hp, task, meta):
    person = np.column_stack([meta["age"].fillna(60) / 100, meta["sex"] == "female"])
    return {"signal": samples.std(axis=1), "person": person * np.loadtxt(task.weights["scale"])}


def build(hp, task):
    return ExtraTreesClassifier(5, min_samples_leaf=10)
