"""An entry, built at one point of its search space: all that turns samples into probabilities."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from harness.core.declarations import Declarations
from harness.core.entries import read_declarations
from harness.core.errors import some
from harness.core.inputs import as_float32, each, from_prepare, length
from harness.core.interface import Array, Inputs, TaskInfo, Values
from harness.records.trial import TrialSpec
from harness.tasks.base import Task
from harness.tasks.preparation import prepare_synthetic
from harness.training.entries import entry_code
from harness.training.sklearn.preprocess import Preprocess
from harness.training.trainer import trainer_for


class EntryModel:
    """It holds no data, so it serves both a trial and a kept model. The latter gives its `kept_weights`."""

    def __init__(
        self,
        module: ModuleType,
        spec: TrialSpec,
        task: Task,
        classes: tuple[str, ...],
        engine: str = "fit",
        weights: Mapping[str, Path] | None = None,
    ) -> None:
        declarations = _declarations(module)
        self.module, self.spec, self.task, self.uses = module, spec, task, declarations.uses
        self.info = task.info(classes, spec.axes, declarations, weights)
        _check_prepare(module, self.uses)
        hp = entry_code.HyperParameters(spec.hyperparameters)
        model, recipe = entry_code.build(module, hp, self.info)
        if unseen := sorted(hp.values.keys() - spec.hyperparameters.keys()):
            raise ValueError(f"The search did not know of {some(unseen)}. Declare it by the values of `hp` alone.")
        # A schedule spans these, so that a trial with fewer epochs is the start of the whole one.
        self.planned_epochs = recipe.epochs
        self.recipe = replace(recipe, epochs=min(recipe.epochs, spec.max_epochs or recipe.epochs))
        self.trainer = trainer_for(model, engine)(model, self.recipe)
        self.prepare, self.augment, self.own_predict = map(self.hook, ("prepare", "augment", "predict"))
        self.preprocess = None if recipe.preprocess is None else Preprocess(recipe.preprocess)

    def hook(self, name: str) -> Any:
        """One of the entry's optional functions, with `hp` and `task` filled in, or None."""
        return entry_code.hook(self.module, name, self.spec.hyperparameters, self.info)

    def prepared(self, samples: Any, meta: pd.DataFrame | None = None) -> Inputs:
        """The inputs before `preprocess`.

        `meta` has a line a sample, with `age` and `sex` as `harness.load` gives them. What it lacks is missing.
        The entry gets only the columns that it `uses`, and no ids.
        """
        if not self.prepare:
            return self.task.inputs(samples, self.spec.axes)
        return _call_prepare(self.prepare, self.task, self.uses, samples, meta)

    def preprocessed(self, inputs: Inputs) -> Inputs:
        return self.preprocess.apply(inputs) if self.preprocess else inputs

    def probabilities(self, inputs: Inputs) -> Array:
        """From the entry's own `predict` if it has one, or else from the trainer's."""
        if self.own_predict:
            # A hook may work in place, and the inputs are used again.
            output = self.trainer.predict_with(self.own_predict, each(np.copy, inputs))
        else:
            output = self.trainer.predict(inputs)
        return _checked(output, length(inputs), len(self.info.classes), len(self.info.outputs))


def example_batch(module: ModuleType, values: Values, task: Task, info: TaskInfo) -> Inputs:
    """Two made-up samples as the entry's model gets them in training, but for `preprocess`, which needs fitting."""
    prepare, augment = (entry_code.hook(module, name, values, info) for name in ("prepare", "augment"))
    if not (prepare or augment):
        return np.zeros((2, *info.input_shape), np.float32)
    samples = task.samples(prepare_synthetic(task)[0].arrays(), np.arange(2))
    uses = _declarations(module).uses
    inputs = as_float32(_call_prepare(prepare, task, uses, samples) if prepare else task.inputs(samples, info.axes))
    labels = np.zeros((2, len(info.outputs)), np.float32)
    return augment(inputs, labels, np.random.default_rng(0))[0] if augment else inputs


def _declarations(module: ModuleType) -> Declarations:
    return read_declarations(Path(inspect.getfile(module)).parent)


def _call_prepare(
    prepare: Callable[..., Any], task: Task, uses: list[str], samples: Any, meta: pd.DataFrame | None = None
) -> Inputs:
    table = task.meta_for_entry(pd.DataFrame(index=range(len(samples))) if meta is None else meta)

    def of_rows(rows: slice) -> Any:
        declared = {"meta": table[uses].iloc[rows].reset_index(drop=True)} if uses else {}
        return prepare(samples[rows], **declared)

    return from_prepare(of_rows, len(samples))


def _check_prepare(module: ModuleType, uses: list[str]) -> None:
    parameters = inspect.signature(module.prepare).parameters if hasattr(module, "prepare") else {}
    takes_meta = "meta" in list(parameters)[3:]
    if uses and not takes_meta:
        raise TypeError(f"entry.yaml uses {some(uses)}, so model.py must define prepare(samples, hp, task, meta).")
    if takes_meta and not uses and parameters["meta"].default is inspect.Parameter.empty:
        raise TypeError("prepare gets `meta` only if entry.yaml declares it, as in `uses: [age, sex]`.")


def _checked(output: Any, samples: int, classes: int, outputs: int) -> Array:
    values = np.asarray(output, np.float32)
    if values.ndim == 1:
        values = values[:, None]
    if values.shape == (samples, outputs):
        values = values[:, :classes]
    if values.shape != (samples, classes):
        raise ValueError(f"Predictions have shape {values.shape}, not ({samples}, {classes}): one column a class.")
    values = np.where(np.isfinite(values), values, np.nan)
    if (values < 0).any() or (values > 1).any():
        raise ValueError("Predictions lie outside 0 to 1. End the model with a sigmoid.")
    return values
