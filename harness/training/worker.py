"""Runs trials in a worker process: builds the entry, gives its trainer the data, and records the predictions."""

import gc
import math
import platform
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from importlib.metadata import version
from itertools import count, groupby
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from harness import __version__
from harness.core.errors import some
from harness.core.files import derive_seed
from harness.core.interface import Array
from harness.data.prepared import Prepared
from harness.records.trial import FULL_PRECISION, LabelledIds, Part, Probabilities, Provenance, Trial
from harness.training import entry_code
from harness.training.engines import Stage, cores, cpu_name
from harness.training.independence import DEPENDENT_INPUTS, DEPENDENT_PREDICTIONS, compute_independently
from harness.training.job import Job, Report, Shape, SharedClock
from harness.training.sklearn import Preprocess
from harness.training.trainer import Description, History, trainer_for, trainers


def train(jobs: list[Job], width: int, stage: Stage, fallback: str | None, report: Report) -> None:
    """Reports each trial as it ends. Jobs of one `shape` may run `width` at a time.

    `fallback` is recorded with the trials: it says why an earlier stage did not train them.
    """
    clock = SharedClock()

    def contexts() -> Generator["TrialContext", None, None]:
        for job in jobs:
            # The block stays open until the next trial is asked for, so a trial that runs alone keeps its hooks.
            with open_trial(job, stage.engine, stage.precision) as context:
                context.report, context.seconds = report, clock.join()
                yield context

    with closing(contexts()) as waiting:
        for kind, group in groupby(waiting, lambda context: type(context.trainer)):
            for context, history in kind.fit_group(group, width):
                report(context.finish(history, fallback))
                clock.leave()


def start() -> None:
    """Imports what every trial needs. It returns nothing, or the run's own process would import that too."""
    trainers()


def shape(job: Job, stage: Stage) -> Shape | None:
    """None for a trial that has to train alone."""
    with open_trial(job, stage.engine, stage.precision) as context:
        return context.trainer.shape(context)


def find_mistake(job: Job) -> str | None:
    with open_trial(job) as context:
        return context.trainer.find_mistake(context)


@contextmanager
def open_trial(job: Job, engine: str = "fit", precision: str = FULL_PRECISION) -> Iterator["TrialContext"]:
    """Seeds everything and builds the model. The entry's hooks work only inside the block."""
    seed = derive_seed(job.spec.seed, job.spec.split)
    # Keras Tuner has imported Keras, whose `reset` also seeds Python and NumPy.
    for kind in (known := trainers()):
        kind.reset(seed)
    gc.collect()  # The last trial's model is held by reference cycles.
    had_tensorflow = bool(sys.modules.get("tensorflow"))
    with entry_code.loaded(job.entry_folder, job.spec.entry_source) as module:
        # The entry may be the first to import a library.
        for kind in set(trainers()) - set(known):
            kind.reset(seed)
        if not had_tensorflow and (tensorflow := sys.modules.get("tensorflow")):
            tensorflow.random.set_seed(seed)
        yield TrialContext(job, module, seed, engine, precision)


class TrialContext:
    """A trial in progress: its trainer, its entry's hooks and its data. It never holds test labels."""

    def __init__(self, job: Job, module: ModuleType, seed: int, engine: str, precision: str) -> None:
        self.job, self.seed, self.precision = job, seed, precision
        spec, info = job.spec, job.task.info(job.classes, job.spec.axes)
        hp = entry_code.HyperParameters(spec.hyperparameters)
        model, recipe = entry_code.build(module, hp, info)
        if unseen := sorted(hp.values.keys() - spec.hyperparameters.keys()):
            raise ValueError(f"The search did not know of {some(unseen)}. Declare it by the values of `hp` alone.")
        self.recipe = replace(recipe, epochs=min(recipe.epochs, spec.max_epochs or recipe.epochs))
        self.trainer = trainer_for(model, engine)(model, self.recipe)
        self.prepare, self.augment, self.own_predict = (
            entry_code.hook(module, name, spec.hyperparameters, info) for name in ("prepare", "augment", "predict")
        )
        # Takes the share of the steps that is done, and checkpoints.
        self.report: Report = lambda event: None
        self.seconds: Callable[[], float] = lambda: 0.0
        self._module = module
        self._held_out: dict[Part, Array] = {}
        self._preprocess = None if recipe.preprocess is None else Preprocess(recipe.preprocess)

    @property
    def has_own_inputs(self) -> bool:
        """Whether the entry changes the task's inputs, so that other trials cannot share them."""
        return self.prepare is not None or self._preprocess is not None

    def training_data(self) -> tuple[Array, Array]:
        inputs, labels = self._prepared(self.job.train.ids), _labels(self.job.train)
        if self.recipe.balance:
            inputs, labels = self.job.task.balance(inputs, labels, self.job.copies)
        return self._preprocess.fit(inputs, labels) if self._preprocess else inputs, labels

    def validation_data(self) -> tuple[Array, Array] | None:
        """Call it after `training_data`. It also refuses held-out inputs that depend on each other."""
        validation = self.job.validation
        part: Part = "validation" if validation else "test"
        if self.has_own_inputs and part not in self._held_out:
            ids = np.array(validation.ids if validation else self.job.test_ids)
            self._held_out[part] = compute_independently(
                lambda rows: self._inputs(ids[rows].tolist()), len(ids), self._module, DEPENDENT_INPUTS
            )
        return (self._held_out_inputs(part, validation.ids), _labels(validation)) if validation else None

    def shuffled(self, samples: int, epoch: int) -> tuple[Array, np.random.Generator]:
        """An epoch's order, which depends on the seed alone, and the generator that then serves its augmentation."""
        rng = np.random.default_rng([self.seed, epoch])
        return rng.permutation(samples), rng

    def batches(self, inputs: Array, labels: Array, size: int) -> Iterator[tuple[Array, Array]]:
        """Endless epochs, each reshuffled and augmented, and each keeping its last partial batch."""
        for epoch in count():
            order, rng = self.shuffled(len(inputs), epoch)
            for start in range(0, len(order), size):
                rows = order[start : start + size]
                x, y = inputs[rows].astype(np.float32, copy=False), labels[rows]
                batch = self.augment(x, y, rng) if self.augment else (x, y)
                if not (isinstance(batch, tuple) and len(batch) == 2):
                    raise TypeError("augment must return the pair (x, y).")
                yield batch

    def probabilities(self, inputs: Array) -> Array:
        """From the entry's own `predict` if it has one, or else from the trainer's."""
        if self.own_predict:
            # A hook may work in place, and the inputs are used again.
            output = self.own_predict(self.trainer.model, self.trainer.model_inputs(inputs).copy())
        else:
            output = self.trainer.predict(inputs)
        return _checked(output, len(inputs), len(self.job.classes))

    def finish(self, history: History, fallback: str | None) -> Trial:
        """Predicts the held-out parts with the trained model."""
        predictions, description = self._predictions(), self.trainer.describe()
        preprocess = {"preprocess": type(self.recipe.preprocess).__name__} if self._preprocess else {}
        finite = all(np.isfinite(values).all() for values in [*predictions.values(), np.array(history.get("loss", []))])
        return Trial(
            spec=self.job.spec,
            status="done" if finite else "diverged",
            # A model that has diverged to NaN predicts no class.
            predictions={part: Probabilities.of(np.nan_to_num(values)) for part, values in predictions.items()},
            history={name: [v if math.isfinite(v) else None for v in values] for name, values in history.items()},
            recipe=description.recipe | preprocess,
            parameters=description.parameters,
            seconds=round(self.seconds(), 2),
            provenance=_provenance(description, fallback),
        )

    def _predictions(self) -> dict[Part, Array]:
        self.validation_data()  # Whether or not the trainer has asked for it.
        if self.job.test_ids:
            self._held_out_inputs("test", self.job.test_ids)
        *others, (last, inputs) = self._held_out.items()
        predictions = {part: self.probabilities(part_inputs) for part, part_inputs in others}
        predictions[last] = compute_independently(
            lambda rows: self.probabilities(inputs[rows]),
            len(inputs),
            self._module,
            DEPENDENT_PREDICTIONS,
            tested=None if self.own_predict else self.trainer.rows_to_test(),
            rounding=1e-5,
        )
        entry_code.require_known_imports(self._module)
        return predictions

    def _held_out_inputs(self, part: Part, ids: list[str]) -> Array:
        if part not in self._held_out:
            self._held_out[part] = self._inputs(ids)
        return self._held_out[part]

    def _inputs(self, ids: list[str]) -> Array:
        inputs = self._prepared(ids)
        return self._preprocess.apply(inputs) if self._preprocess else inputs

    def _prepared(self, ids: list[str]) -> Array:
        spec = self.job.spec
        prepared = Prepared(spec.task, spec.data)
        samples = self.job.task.samples(prepared.arrays(), prepared.ids.get_indexer(pd.Index(ids)))
        inputs = np.asarray(self.prepare(samples)) if self.prepare else self.job.task.inputs(samples, spec.axes)
        if len(inputs) != len(ids):
            raise ValueError(f"prepare returned {len(inputs)} inputs for {len(ids)} samples.")
        return inputs


def _labels(part: LabelledIds) -> Array:
    return part.array().astype(np.float32)


def _checked(output: Any, samples: int, classes: int) -> Array:
    values = np.asarray(output, np.float32)
    if values.ndim == 1:
        values = values[:, None]
    if values.shape != (samples, classes):
        raise ValueError(f"Predictions have shape {values.shape}, not ({samples}, {classes}): one column a class.")
    values = np.where(np.isfinite(values), values, np.nan)
    if (values < 0).any() or (values > 1).any():
        raise ValueError("Predictions lie outside 0 to 1. End the model with a sigmoid.")
    return values


def _provenance(description: Description, fallback: str | None) -> Provenance:
    """What a trial ran on. It is recorded with the trial, and is no part of its key."""
    versions = {name: version(name) for name in ("keras", "keras-tuner", "numpy", "scipy", description.backend)}
    return Provenance(
        engine=description.engine,
        backend=description.backend,
        precision=description.precision,
        device=description.gpu or cpu_name(cores()),
        settings=description.settings | ({"fallback": fallback} if fallback else {}),
        versions=versions | {"python": platform.python_version(), "harness": __version__},
    )
