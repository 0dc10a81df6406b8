"""Calls a HyperModel's own `fit`, and rehearses it: runs it without training, to see what it declares and does."""

import inspect
import re
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import count
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self

import keras
import numpy as np

from harness.core.errors import InputError
from harness.core.inputs import as_float32, each, length, take
from harness.core.interface import Array, Inputs, Recipe, TaskInfo
from harness.training.entries.hypermodels import OwnFit
from harness.training.keras.compiling import given

# As they are before `overridden` replaces them.
KERAS_FIT, KERAS_TRAIN_ON_BATCH, _EVALUATE = keras.Model.fit, keras.Model.train_on_batch, keras.Model.evaluate
_ROWS = 64
# A loop may wait for a loss that a rehearsal never reaches.
_MOST_FITS = 1000
_MOST_ATTEMPTS = 10
_REJECTED = re.compile(r"got (?:multiple values for|an unexpected) (?:keyword )?argument '(\w+)'")


class Stop(BaseException):
    """Ends a `fit` from within. It is no Exception, so neither the entry nor Keras catches it."""


class Data(NamedTuple):
    inputs: Inputs
    labels: Array
    weights: Array | None
    validation: tuple[Inputs, Array] | None

    @classmethod
    def made_up(cls, shapes: Any, columns: int) -> Self:
        rng = np.random.default_rng(0)
        inputs = each(lambda shape: rng.random((_ROWS, *shape), np.float32), shapes)
        labels = rng.integers(0, 2, (_ROWS, columns)).astype(np.float32)
        return cls(inputs, labels, np.ones(_ROWS, np.float32), (inputs, labels))


class FitArguments:
    """Gives a `fit` what `tuner.search` would, but nothing that it sets itself or cannot take."""

    def __init__(self, own: OwnFit, recipe: Recipe, most_epochs: int | None = None) -> None:
        self._hp, self._batch_size = own.hp, recipe.batch_size
        parameters = list(inspect.signature(own.hypermodel.fit).parameters.values())[2:]
        kinds, kind = [parameter.kind for parameter in parameters], inspect.Parameter
        places = sum(map(kinds.count, (kind.POSITIONAL_ONLY, kind.POSITIONAL_OR_KEYWORD)))
        self._by_position = places > 1 or kind.VAR_POSITIONAL in kinds
        # Those after x and y, with their defaults.
        self.named = {
            parameter.name: parameter.default
            for parameter in parameters[min(places, 2) :]
            if parameter.kind not in (kind.VAR_POSITIONAL, kind.VAR_KEYWORD)
        }
        self._required = {name for name, default in self.named.items() if default is inspect.Parameter.empty}
        self._validation_names = {name: part for name in self.named if (part := _validation_part(name)) is not None}
        # The names that it is given.
        self.passed = {"callbacks", "epochs", "validation_data", *given(recipe, "batch_size")}
        self.passed |= {"sample_weight"} if given(recipe, "class_weight", "sample_weight") else set()
        self.passed |= self._required | set(self._validation_names)
        if self._validation_names and "validation_data" not in self.named:
            self.passed.remove("validation_data")
        if kind.VAR_KEYWORD not in kinds:
            self.passed &= self.named.keys()
        if lacking := self._required - {"callbacks", "epochs", "batch_size", "sample_weight", *self._validation_names}:
            raise TypeError(
                f"The HyperModel's fit needs {min(lacking)}. It is given x, y, validation_data, epochs and callbacks, "
                "so give that parameter a default."
            )
        # Its constants have the name in `kwargs["epochs"]`.
        code = getattr(inspect.unwrap(own.hypermodel.fit), "__code__", None)
        self.reads_epochs = "epochs" in [*self.named, *getattr(code, "co_consts", ())]
        default = self.named.get("epochs")
        epochs = default if isinstance(default, int) and not given(recipe, "epochs") else recipe.epochs
        self.epochs = min(epochs, most_epochs or epochs)

    @property
    def needs_validation(self) -> bool:
        return not self._required.isdisjoint(self._validation_names)

    def call(self, hypermodel: Any, model: Any, data: Data, callbacks: list[Any]) -> None:
        """The arrays are copied, since it may change them in place."""
        x, y = each(lambda array: np.array(array, np.float32), data.inputs), data.labels.copy()
        pair = data.validation and (each(np.copy, as_float32(data.validation[0])), data.validation[1].copy())
        values: dict[str, Any] = {"callbacks": callbacks, "epochs": self.epochs, "batch_size": self._batch_size}
        values |= {"sample_weight": data.weights, "validation_data": pair}
        values |= {name: pair and pair[part] for name, part in self._validation_names.items()}
        named = {name: values[name] for name in self.passed}
        if self._by_position:
            hypermodel.fit(self._hp, model, x, y, **named)
        else:
            hypermodel.fit(self._hp, model, x=x, y=y, **named)

    def adapt_to(self, error: Exception) -> bool:
        """Whether other arguments may avoid the error, as with `model.fit(*args, epochs=5, **kwargs)`."""
        if isinstance(error, TypeError) and (match := _REJECTED.search(str(error))) and match[1] in self.passed:
            self.passed.remove(match[1])
            return True
        if isinstance(error, KeyError) and error.args == ("batch_size",) and "batch_size" not in self.passed:
            self.passed.add("batch_size")
            return True
        return False


def _validation_part(name: str) -> int | slice | None:
    """What a parameter such as `x_val`, `y_val` or `val_data` takes of the validation pair."""
    words = set(name.lower().split("_"))
    if len(rest := words - {"val", "valid", "validation"}) == len(words) or len(rest) > 1:
        return None
    parts: dict[str, int | slice] = {"x": 0, "y": 1, "data": slice(None)}
    return parts.get(rest.pop() if rest else "data")


@dataclass(frozen=True)
class TrainingCall:
    """What a `fit` would have trained its model with."""

    # `spread` rows of the inputs, and all those of validation. Each is None if there are none, or they are unreadable.
    inputs: Inputs | None
    validation: Inputs | None = None
    # The arguments of `model.fit`, without the data. It is None for a loop of the entry's own.
    settings: dict[str, Any] | None = None
    # Whether the model still had the optimiser that it came with.
    same_optimizer: bool = True


def spread(inputs: Inputs) -> Inputs:
    """A few rows, from the first to the last."""
    return take(inputs, np.linspace(0, length(inputs) - 1, min(_ROWS, length(inputs))).astype(int))


def rehearse(
    arguments: FitArguments, hypermodel: Any, model: Any, data: Data, most_fits: int = _MOST_FITS
) -> list[TrainingCall]:
    """Its calls of `model.fit`, or the first step of its own loop. It may change the model, so pass a spare one."""
    for attempt in count(1):
        calls: list[TrainingCall] = []
        try:
            with _recording(model, data, calls, most_fits), _eagerly(), TemporaryDirectory() as folder, chdir(folder):
                arguments.call(hypermodel, model, data, [])
        except Stop:
            pass
        except Exception as error:
            if attempt < _MOST_ATTEMPTS and arguments.adapt_to(error):
                continue
            # What follows the training may well need a real one, as to load its best weights.
            if isinstance(error, InputError) or not calls:
                raise
        break
    return calls


def discover(own: OwnFit, recipe: Recipe, task: TaskInfo, has_own_inputs: bool) -> Recipe:
    """Has `fit` declare its hyperparameters, on made-up data. Returns the recipe with its epochs and batch size."""
    model, shapes, arguments = own.model, list(task.input_shape), FitArguments(own, recipe)
    if has_own_inputs and hasattr(model, "inputs"):
        tensors = model.input if isinstance(getattr(model, "input", None), dict) else tuple(model.inputs)
        tensors = tensors[0] if isinstance(tensors, tuple) and len(tensors) == 1 else tensors
        shapes = each(lambda tensor: [size or _ROWS for size in tensor.shape[1:]], tensors)
    if not model.compiled:
        model.compile("adam", "binary_crossentropy")
    try:
        calls = rehearse(arguments, own.hypermodel, model, Data.made_up(shapes, len(task.outputs)))
    except InputError:
        raise
    except Exception:  # It may need real data. A trial names any hyperparameter that was missed.
        traceback.print_exc()
        return recipe
    if not (fits := [call.settings for call in calls if call.settings is not None]):
        return replace(recipe, epochs=arguments.epochs)
    epochs = sum(epochs_of(settings, recipe) for settings in fits)
    epochs = min(epochs, recipe.epochs) if given(recipe, "epochs") else epochs
    return replace(recipe, epochs=max(epochs, 1), batch_size=int(fits[0].get("batch_size") or recipe.batch_size))


def epochs_of(settings: dict[str, Any], recipe: Recipe) -> int:
    """How many a call of `model.fit` asks for. Where it names none, those that the recipe sets, or else Keras' one."""
    first = settings.get("initial_epoch", 0)
    return max(int(settings.get("epochs", recipe.epochs if given(recipe, "epochs") else 1) - first), 0)


def settings_of_call(*args: Any, **kwargs: Any) -> dict[str, Any]:
    """The arguments of a call of `model.fit`, by name."""
    _, *named = inspect.signature(KERAS_FIT).bind(None, *args, **kwargs).arguments.items()
    return dict(named)


@contextmanager
def overridden(**methods: Callable[..., Any]) -> Iterator[None]:
    """Gives all Keras models these methods inside the block."""
    with ExitStack() as undo:
        for name, method in methods.items():
            if name in vars(keras.Model):
                undo.callback(setattr, keras.Model, name, vars(keras.Model)[name])
            else:
                undo.callback(delattr, keras.Model, name)
            setattr(keras.Model, name, method)
        yield


@contextmanager
def _recording(model: Any, data: Data, calls: list[TrainingCall], most_fits: int) -> Iterator[None]:
    optimizer, plain_calls, evaluations = model.optimizer, count(1), dict[Any, Any]()
    call, stateless_call = keras.Model.__call__, keras.Model.stateless_call

    def fit(self: Any, *args: Any, **kwargs: Any) -> Any:
        settings = settings_of_call(*args, **kwargs)
        if self is model:
            x, y, validation = (settings.pop(name, None) for name in ("x", "y", "validation_data"))
            inputs = _inputs_of(x if y is None else (x, y), _ROWS)
            held_out = _inputs_of(validation, len(data.validation[1])) if data.validation else None
            calls.append(TrainingCall(_spread(inputs), held_out, settings, self.optimizer is optimizer))
        if len(calls) >= most_fits:
            raise Stop
        self.history = history = keras.callbacks.History()
        history.history, history.epoch = defaultdict(lambda: [0.5]), [0]
        return history

    def evaluate(self: Any, *args: Any, **kwargs: Any) -> Any:
        if (key := (id(self), kwargs.get("return_dict"))) not in evaluations:
            evaluations[key] = _EVALUATE(self, *args, **kwargs | {"steps": 1})
        return evaluations[key]

    def step(self: Any, x: Any, *_: Any, **__: Any) -> None:
        if self is model:
            calls.append(TrainingCall(_spread(_inputs_of((x,), _ROWS)), same_optimizer=self.optimizer is optimizer))
        raise Stop

    def watched(method: Callable[..., Any], inputs_at: int) -> Callable[..., Any]:
        def watching(self: Any, *args: Any, **kwargs: Any) -> Any:
            if self is model and len(args) > inputs_at:
                # Not every loop says `training=True`. A call or two may only be there to build the model.
                training = kwargs.get("training")
                if training or (training is None and not calls and next(plain_calls) > 2):
                    step(self, args[inputs_at])
            return method(self, *args, **kwargs)

        return watching

    own_loop = {"train_on_batch": step, "__call__": watched(call, 0), "stateless_call": watched(stateless_call, 2)}
    with overridden(fit=fit, evaluate=evaluate, **own_loop):
        yield


@contextmanager
def _eagerly() -> Iterator[None]:
    """A compiled step would show the model no real inputs."""
    library = import_module(keras.backend.backend())
    with ExitStack() as undo:
        if keras.backend.backend() == "jax":
            undo.enter_context(library.disable_jit())
        else:
            undo.callback(library.config.run_functions_eagerly, library.config.functions_run_eagerly())
            library.config.run_functions_eagerly(True)
        yield


def _spread(inputs: Inputs | None) -> Inputs | None:
    return None if inputs is None else spread(inputs)


def _inputs_of(data: Any, rows: int) -> Inputs | None:
    """Of a tuple (x, ...), or of a data set's batches until they have so many rows."""
    batches, found = [], 0
    # Anything may have been passed: None, a traced tensor, a data set of another kind.
    with suppress(Exception):
        for x, *_ in [data] if isinstance(data, tuple | list) else data:
            batches.append(each(lambda array: np.asarray(array, np.float32), tuple(x) if isinstance(x, list) else x))
            if (found := found + length(batches[-1])) >= rows:
                break
        return keras.tree.map_structure(lambda *parts: np.concatenate(parts), *batches) if batches[1:] else batches[0]
    return None
