from keras_tuner import HyperParameters
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from harness import TaskInfo


def build(hp: HyperParameters, task: TaskInfo) -> Pipeline:
    return make_pipeline(StandardScaler(), LogisticRegression(C=hp.Choice("C", [0.1, 1.0])))
