"""Trains a Keras model with the `fit` of the HyperModel that built it."""

import json
import math
import shutil
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from harness.core.errors import some
from harness.core.inputs import as_float32, as_rows, length, take
from harness.core.interface import Array, Inputs, Recipe
from harness.training.entries.hypermodels import OwnFit
from harness.training.keras import compiling, weights
from harness.training.keras.callbacks import trial_folder
from harness.training.keras.epoch_counter import EpochCounter, as_written
from harness.training.keras.fast.trainer import NotAcceleratedError
from harness.training.keras.plain import CHECKED_BATCH, KerasTrainer
from harness.training.keras.rehearsal import (
    Data,
    FitArguments,
    Stop,
    TrainingCall,
    rehearse,
    spread,
)
from harness.training.trainer import Cost, Description, History
from harness.training.worker import TrialContext

_STATE = "fit.json"
_UNKNOWN_INPUTS = (
    "The HyperModel's fit changes its inputs in a way that cannot be repeated for new samples. Move that into prepare, "
    "or into a Normalization layer or Recipe(preprocess=...) if it learns from the data. If it only augments them, "
    "define predict(model, inputs, hp, task)."
)


class OwnFitTrainer(KerasTrainer):
    def __init__(self, model: OwnFit, recipe: Recipe) -> None:
        super().__init__(model.model, recipe)
        self.own = model
        # If `fit` transforms its validation inputs, as prediction must then do: the width of the labels that it takes.
        self._replayed_columns: int | None = None
        # After `load`. The loss that tells may be one that only `fit` compiles.
        self._gave_logits = False
        self._trained_with: dict[str, Any] = {}

    @staticmethod
    def takes(model: Any, engine: str) -> bool:
        return isinstance(model, OwnFit)

    @staticmethod
    def check(model: Any, recipe: Recipe, augments: bool) -> None:
        if augments:
            raise TypeError("The HyperModel's fit makes the batches, so augment would be ignored. Remove one of them.")
        KerasTrainer.check(model.model, recipe, augments)
        FitArguments(model, recipe)

    @staticmethod
    def cost(model: Any, example: Callable[[], Inputs] | None = None) -> Cost:
        return KerasTrainer.cost(model.model if isinstance(model, OwnFit) else model)

    def fit(self, context: TrialContext) -> History:
        arguments, data, calls = self._rehearsed(context)
        epochs = EpochCounter(context, len(data.labels), reads_epochs=arguments.reads_epochs)
        with _writing_to(trial_folder(context)), epochs.counting(), suppress(Stop):
            arguments.call(self.own.hypermodel, self.model, data, [epochs])
        self._require_searched(context)
        if math.isfinite(epochs.most) and not (epochs.done or arguments.reads_epochs):
            raise TypeError(
                "The loop in the HyperModel's fit cannot be limited to a number of epochs. Give fit a parameter "
                "`epochs`, or call on_epoch_end(epoch, logs) of each of its `callbacks`."
            )
        size = (calls[0].settings or {}).get("batch_size") if calls else None
        trained = math.ceil(epochs.done) or arguments.epochs
        self._trained_with = {"fit": "the entry's", "epochs": trained, "batch_size": size and int(size)}
        return epochs.history

    def predict(self, inputs: Inputs) -> Array:
        if self._replayed_columns is None:
            return super().predict(inputs)
        if (transformed := self._replay(inputs, self._replayed_columns)) is None:
            raise ValueError(_UNKNOWN_INPUTS)
        return super().predict(transformed)

    def _gives_logits(self) -> bool:
        return self._gave_logits or super()._gives_logits()

    def save(self, folder: Path) -> None:
        super().save(folder)
        state = {"replayed_columns": self._replayed_columns, "logits": self._gives_logits()}
        (folder / _STATE).write_text(json.dumps(state))

    def load(self, folder: Path) -> None:
        super().load(folder)
        state = json.loads((folder / _STATE).read_bytes())
        self._replayed_columns, self._gave_logits = state["replayed_columns"], state["logits"]

    def describe(self) -> Description:
        described = super().describe()
        return replace(described, recipe=described.recipe | self._trained_with)

    def find_mistake(self, context: TrialContext) -> str | None:
        _, data, calls = self._rehearsed(context)
        # A loop of its own may take any output.
        if not calls or calls[0].inputs is None or calls[0].settings is None:
            return None
        inputs = take(calls[0].inputs, slice(CHECKED_BATCH))
        return self.mistake_with(context, self._spare[1], inputs, data.labels[: length(inputs)])

    def _rehearsed(self, context: TrialContext) -> tuple[FitArguments, Data, list[TrainingCall]]:
        """Refuses, before the time to train is spent, a `fit` that would ignore the recipe or mislead prediction."""
        arguments = FitArguments(self.own, as_written(context), context.spec.max_epochs)
        data = _data(context, arguments.needs_validation)
        probe = take(data.inputs, slice(32)), data.labels[:32]
        calls = rehearse(arguments, *self._spare, data._replace(validation=probe))
        self._require_searched(context)
        if ignored := _ignored(as_written(context), arguments, calls):
            raise TypeError(
                f"The HyperModel's fit would ignore the recipe's {some(ignored)}. Set it in one place, and have fit "
                "hand its **kwargs to model.fit."
            )
        if not (calls or context.own_predict):
            raise TypeError("The HyperModel's fit must train the model that it is given, since that one is scored.")
        self.compiled_by_entry |= not any(call.same_optimizer for call in calls)
        known = calls[-1].inputs if calls else None
        self.input_shapes = weights.shapes_of(data.inputs if known is None else known)
        if not context.own_predict:
            self._replayed_columns = data.labels.shape[1] if self._can_replay(probe, calls) else None
            if known is None or not self._predicts_as_it_trains(known, arguments, data._replace(validation=probe)):
                raise ValueError(_UNKNOWN_INPUTS)
        return arguments, data, calls

    def _can_replay(self, probe: tuple[Inputs, Array], calls: list[TrainingCall]) -> bool:
        """Whether `fit` changes its validation inputs, each by itself and whatever the training data."""
        inputs, labels = probe
        if not calls or (seen := calls[-1].validation) is None or _equal(seen, inputs):
            return False
        backwards = slice(None, None, -1)
        with suppress(Exception):  # It fails without real training data.
            return _equal(self._replay(take(inputs, backwards), labels.shape[1]), take(seen, backwards))
        return False

    def _predicts_as_it_trains(self, trained_on: Inputs, arguments: FitArguments, data: Data) -> bool:
        """Whether the model gets training samples in prediction just as in training, or there with fresh noise."""
        given = self._replay(data.inputs, self._replayed_columns) if self._replayed_columns else data.inputs
        if given is None or weights.shapes_of(given) != weights.shapes_of(trained_on):
            return False
        found, expected = _rows(trained_on), _rows(spread(given))
        # A blank sample stays as it is under any change of scale.
        wanted = {row.tobytes() for row in found if row.any() or not found.any()}
        if any(_rows(take(given, slice(row, row + 1))).tobytes() in wanted for row in range(length(given))):
            return True
        if found.shape != expected.shape or _equal(rehearse(arguments, *self._spare, data)[-1].inputs, trained_on):
            return False
        slope, offset = np.polyfit(expected.ravel(), found.ravel(), 1)
        return bool(abs(slope - 1) < 0.05 and abs(offset) < 0.05 * expected.std())

    def _replay(self, inputs: Inputs, columns: int) -> Inputs | None:
        """What `fit` makes of these inputs when they are its validation data, beside made-up training data."""
        validation = inputs, np.zeros((length(inputs), columns), np.float32)
        data = Data.made_up(weights.shapes_of(inputs), columns)._replace(validation=validation)
        calls = rehearse(FitArguments(self.own, self.recipe), *self._spare, data, most_fits=1)
        return calls[0].validation if calls else None

    @cached_property
    def _spare(self) -> tuple[Any, Any]:
        """Another HyperModel and its model, for rehearsals."""
        hypermodel, hp = copy(self.own.hypermodel), self.own.hp
        # The attribute `build` is still bound to the original.
        model = type(hypermodel).build(hypermodel, hp if getattr(hypermodel, "tunable", True) else hp.copy())
        if not model.compiled:
            model.compile("adam", "binary_crossentropy")
        return hypermodel, model

    def _require_searched(self, context: TrialContext) -> None:
        if unseen := sorted(self.own.hp.values.keys() - context.spec.hyperparameters.keys()):
            raise ValueError(
                f"The search did not know of {some(unseen)}, which fit declares only with real data or a trained "
                "model. Declare it in the HyperModel's build too."
            )


class DeclinedOwnFit(OwnFitTrainer):
    """Hands the trial to the plain engine, before any data is read."""

    @staticmethod
    def takes(model: Any, engine: str) -> bool:
        return engine == "fast" and OwnFitTrainer.takes(model, engine)

    def fit(self, context: TrialContext) -> History:
        raise NotAcceleratedError("the HyperModel has its own fit.")


def _data(context: TrialContext, needs_validation: bool) -> Data:
    """Shuffled, since Keras' own order of batches does not depend on the seed."""
    (inputs, labels), validation = context.training_data(), context.validation_data()
    sample_weights, (rows, _) = context.sample_weights(inputs, labels), context.shuffled(len(labels), 0)
    if context.info.targets:  # The model's loss needs them, and only training samples have them.
        validation = None
    if needs_validation and validation is None:
        held_out, rows = np.split(rows, [math.ceil(len(rows) / 10)])
        validation = take(inputs, held_out), labels[held_out]
    return Data(take(inputs, rows), labels[rows], None if sample_weights is None else sample_weights[rows], validation)


def _ignored(recipe: Recipe, arguments: FitArguments, calls: list[TrainingCall]) -> list[str]:
    fits = [call.settings for call in calls if call.settings is not None]

    def arrives(name: str) -> bool:
        in_fit = any(settings.get(name) is not None for settings in fits)
        return name in arguments.passed and (name in arguments.named or in_fit)

    unused = [] if fits else ["patience", "restore_best", "plateau", "callbacks"]
    unused += [] if arrives("batch_size") else ["batch_size"]
    unused += [] if arrives("sample_weight") else ["class_weight", "sample_weight"]
    unused += [] if any(call.same_optimizer for call in calls) else compiling.COMPILED
    return compiling.given(recipe, *unused)


def _rows(inputs: Inputs) -> Array:
    return as_rows(as_float32(dict(sorted(inputs.items())) if isinstance(inputs, dict) else inputs))


def _equal(found: Inputs | None, expected: Inputs) -> bool:
    if found is None or weights.shapes_of(found) != weights.shapes_of(expected):
        return False
    return np.array_equal(_rows(found), _rows(expected), equal_nan=True)


@contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    """What is written at relative paths inside the block ends up there. No other trial can read it meanwhile."""
    with TemporaryDirectory() as scratch:
        with chdir(scratch):
            yield
        if any(Path(scratch).iterdir()):
            shutil.copytree(scratch, folder, dirs_exist_ok=True)
