"""The trainer of scikit-learn estimators, and the transformer of a recipe's `preprocess`."""

from harness.training.sklearn.trainer import SklearnTrainer

TRAINERS = [SklearnTrainer]
