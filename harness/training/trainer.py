"""The interface between a trial and the library that trains its model.

To support another library, add a module or package with the library's import name here, such as `sklearn/`. It
subclasses `Trainer` and lists the subclass in `TRAINERS`. It is imported once an entry has imported the library.
"""

import pkgutil
import sys
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from importlib import import_module
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, TypeAlias

from harness import training
from harness.core.interface import Array, Inputs, Plateau, Recipe
from harness.training.job import Shape

if TYPE_CHECKING:
    from harness.training.worker import TrialContext

# Each logged quantity, such as "loss", with one value an epoch.
History: TypeAlias = dict[str, list[float]]


class Cost(NamedTuple):
    # Floating-point operations to train on one sample. 0 stands for unknown.
    flop: int = 0
    widest_kernel: int = 0
    # Of the files that `save` writes. 0 stands for unknown.
    model_bytes: int = 0


@dataclass(frozen=True)
class Description:
    """What a trial records of its trainer and its trained model."""

    # The library's name as pip has it, such as "scikit-learn". Its version is recorded too.
    backend: str
    precision: str
    # The settings of the recipe that applied.
    recipe: dict[str, Any]
    parameters: int | None = None
    engine: str = "fit"
    gpu: str | None = None
    settings: dict[str, str] = field(default_factory=dict)


class Trainer(Protocol):
    """Trains one model that an entry has built. Only the abstract methods have to be written."""

    # What it takes, for messages: "a Keras model".
    models: ClassVar[str]
    model: Any
    recipe: Recipe

    def __init__(self, model: Any, recipe: Recipe) -> None:
        self.model, self.recipe = model, recipe

    @staticmethod
    @abstractmethod
    def takes(model: Any, engine: str) -> bool:
        """Whether it trains this model under this `--engine`."""

    @abstractmethod
    def fit(self, context: "TrialContext") -> History:
        """Trains on the context's training data. Its validation data may decide when to stop."""

    @abstractmethod
    def predict(self, inputs: Inputs) -> Array:
        """Probabilities: one row a sample, and one column a class."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Writes the trained model into the folder, in a format that runs no code when it is read."""

    @abstractmethod
    def load(self, folder: Path) -> None:
        """Reads what `save` wrote for a model that was built in the same way."""

    @abstractmethod
    def describe(self) -> Description: ...

    @staticmethod
    def reset(seed: int) -> None:
        """Seeds the library, and clears what an earlier trial left in it."""

    @staticmethod
    def check(model: Any, recipe: Recipe, augments: bool) -> None:
        """Raises a TypeError if the entry has settings that training would ignore."""

    @staticmethod
    def cost(model: Any, example: Callable[[], Inputs] | None = None) -> Cost:
        """`example` makes a small batch of the model's inputs. That runs the entry's hooks, so it may raise."""
        return Cost()

    def find_mistake(self, context: "TrialContext") -> str | None:
        """Explains what would go wrong in training, for `harness entry check`."""
        return None

    def model_inputs(self, inputs: Inputs) -> Any:
        """The inputs as the model takes them, which is how an entry's own `predict` gets them."""
        return inputs

    def predict_with(self, function: Callable[[Any, Any], Any], inputs: Inputs) -> Any:
        """Calls an entry's own `predict`."""
        return function(self.model, self.model_inputs(inputs))

    def rows_to_test(self) -> int | None:
        """How many samples cover a few whole batches of `predict`. None if it sees all samples at once."""
        return None

    def shape(self, context: "TrialContext") -> Shape | None:
        """Trials with equal shapes may be given to `fit_group` together. None for one that trains alone."""
        return None

    @classmethod
    def fit_group(cls, contexts: Iterator["TrialContext"], width: int) -> Iterator[tuple["TrialContext", History]]:
        """Trains up to `width` trials at a time, and yields each as it ends.

        An entry's hooks work only until the next context is taken, so trials with hooks must have no `shape`.
        """
        return ((context, context.trainer.fit(context)) for context in contexts)


def trainers() -> list[type[Trainer]]:
    """Those of the libraries that are imported. scikit-learn's is the last, since it takes anything with a `fit`."""
    modules = [module.name for module in pkgutil.iter_modules(training.__path__) if module.name != "sklearn"]
    libraries = [*(name for name in modules if name in sys.modules), "sklearn"]
    return [kind for name in libraries for kind in getattr(import_module(f"harness.training.{name}"), "TRAINERS", ())]


def forget_trainers(library: str) -> None:
    """For a library that is local code. Each trial imports it anew, so its trainer must look its classes up anew."""
    if hasattr(sys.modules.get(name := f"harness.training.{library}"), "TRAINERS"):
        del sys.modules[name]


def trainer_for(model: Any, engine: str = "fit") -> type[Trainer]:
    kinds = trainers()
    if kind := next((kind for kind in kinds if kind.takes(model, engine)), None):
        return kind
    accepted = " or ".join(dict.fromkeys(kind.models for kind in kinds))
    raise TypeError(f"build must return {accepted}, not {type(model).__name__}.")


def settings_of(recipe: Recipe) -> dict[str, Any]:
    """A recipe as plain data, for a `Description`. Objects are given by name."""
    optional = ("loss", "schedule", "callbacks", "class_weight", "sample_weight")
    given = {name: value for name, value in vars(recipe).items() if value is not None or name not in optional}
    return {name: _plain(value) for name, value in given.items() if name != "preprocess"}


def _plain(value: Any) -> Any:
    if isinstance(value, Plateau):
        value = asdict(value)
    if isinstance(value, dict):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if value is None or isinstance(value, str | int):
        return value
    return float(value) if isinstance(value, Real) else getattr(value, "__name__", type(value).__name__)
