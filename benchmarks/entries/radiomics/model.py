import numpy as np
from features import features
from keras_tuner import HyperParameters
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import ExtraTreesClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer, StandardScaler
from sklearn.svm import SVC

from harness import Array, Nodule, TaskInfo


def prepare(samples: list[Nodule], hp: HyperParameters, task: TaskInfo) -> Array:
    return np.array([features(nodule) for nodule in samples])


def build(hp: HyperParameters, task: TaskInfo) -> VotingClassifier:
    splines = SplineTransformer(n_knots=4, degree=2, knots="quantile")
    members = {
        "additive": make_pipeline(splines, LogisticRegression(C=0.15, max_iter=300)),
        "kernel": make_pipeline(StandardScaler(), CalibratedClassifierCV(SVC(gamma=0.01), ensemble=False)),
        "trees": ExtraTreesClassifier(500, min_samples_leaf=3, max_features=0.3),
    }
    return VotingClassifier(list(members.items()), voting="soft")
