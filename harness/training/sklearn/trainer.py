"""The `Trainer` of scikit-learn estimators."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from sklearn.base import ClassifierMixin

from harness.core.errors import some
from harness.core.inputs import as_rows
from harness.core.interface import Array, Inputs, Recipe
from harness.training.sklearn import estimators
from harness.training.sklearn.estimator_files import EstimatorFile
from harness.training.trainer import Description, History, Trainer, settings_of

if TYPE_CHECKING:
    from harness.training.worker import TrialContext

_SETTINGS = ("balance", "class_weight", "sample_weight")


class SklearnTrainer(Trainer):
    models = "a scikit-learn estimator"

    def __init__(self, model: Any, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        self._file = EstimatorFile("model.skops", model)
        # Of the labels that it was fitted to.
        self._columns = 1

    @staticmethod
    def takes(model: Any, engine: str) -> bool:
        return hasattr(model, "fit")

    @staticmethod
    def check(model: Any, recipe: Recipe, augments: bool) -> None:
        if augments:
            raise TypeError("augment acts on Keras batches, so it would do nothing for an estimator. Remove it.")
        if ignored := [name for name in ("loss", "schedule", "callbacks") if getattr(recipe, name) is not None]:
            raise TypeError(f"An estimator would ignore the recipe's {some(ignored)}. Remove it.")
        if recipe.class_weight is not None or recipe.sample_weight is not None:
            estimators.weight_parameter(model)

    def fit(self, context: "TrialContext") -> History:
        inputs, labels = context.training_data()
        context.validation_data()  # A leak is refused before the time to train is spent.
        weights, self._columns = context.sample_weights(inputs, labels), labels.shape[1]
        # A separate model of a further target tells the classes nothing, unless the entry's `predict` uses it.
        needed = self._columns if context.own_predict else len(context.job.classes)
        self.model = estimators.fit(self.model, as_rows(inputs), labels, weights, needed)
        return {}

    def predict(self, inputs: Inputs) -> Array:
        return estimators.probabilities(self.model, as_rows(inputs), self._columns)

    def model_inputs(self, inputs: Inputs) -> Array:
        return as_rows(inputs)

    def save(self, folder: Path) -> None:
        fitted = {"per_class": self.model.estimators_} if self._is_per_class else {"estimator": self.model}
        self._file.save(fitted | {"columns": self._columns}, folder)

    def load(self, folder: Path) -> None:
        fitted = self._file.load(folder)
        self.model = estimators.OnePerClass(fitted["per_class"]) if "per_class" in fitted else fitted["estimator"]
        self._columns = fitted["columns"]

    def describe(self) -> Description:
        recipe = {name: value for name, value in settings_of(self.recipe).items() if name in _SETTINGS}
        return Description("scikit-learn", "float64", recipe | ({"per_class": True} if self._is_per_class else {}))

    def find_mistake(self, context: "TrialContext") -> str | None:
        # Some classifiers have their methods only once they are fitted.
        methods = [hasattr(self.model, name) for name in ("predict_proba", "decision_function")]
        scores = any(methods) or isinstance(self.model, ClassifierMixin)
        return None if scores or context.own_predict else estimators.NO_PROBABILITIES

    @property
    def _is_per_class(self) -> bool:
        return isinstance(self.model, estimators.OnePerClass)
