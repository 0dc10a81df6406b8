"""Runs trials in a worker process: builds the entry, gives its trainer the data, and records the predictions."""

import gc
import math
import platform
import sys
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from importlib.metadata import version
from itertools import count, groupby
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from harness import __version__
from harness.core.files import derive_seed
from harness.core.inputs import as_float32, length, take
from harness.core.interface import Array, Inputs
from harness.records.trial import FULL_PRECISION, LabelledIds, Part, Probabilities, Provenance, Trial, TrialSpec
from harness.training import seeding, weighting
from harness.training.engines import Stage, cores, cpu_name
from harness.training.entries import entry_code
from harness.training.entries.entry_model import EntryModel
from harness.training.entries.independence import DEPENDENT_INPUTS, DEPENDENT_PREDICTIONS, compute_independently
from harness.training.entries.undeclared import refusing_undeclared_weights
from harness.training.job import Job, Report, Shape, SharedClock
from harness.training.kept import saving
from harness.training.trainer import Description, History, trainers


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
                trial = context.finish(history, fallback)
                if context.job.saves_model and not (context.job.pauses and trial.reached_epoch_limit):
                    report(saving.save(context))
                report(trial)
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
    folder = job.entry_folder
    with refusing_undeclared_weights(folder, job.spec.entry_source), open_entry(folder, job.spec) as module:
        yield TrialContext(job, module, engine, precision)


@contextmanager
def open_entry(folder: Path, spec: TrialSpec) -> Iterator[ModuleType]:
    """The entry's model.py, with every library seeded for this trial."""
    seed = derive_seed(spec.seed, spec.split)
    with seeding.seeded(seed):
        gc.collect()  # The last trial's model is held by reference cycles.
        had_tensorflow = bool(sys.modules.get("tensorflow"))
        with entry_code.loaded(folder, spec.entry_source) as module:
            if not had_tensorflow and (tensorflow := sys.modules.get("tensorflow")):
                tensorflow.random.set_seed(seed)
            yield module


class TrialContext(EntryModel):
    """A trial in progress: its trainer, its entry's hooks and its data. It never holds test labels."""

    def __init__(self, job: Job, module: ModuleType, engine: str, precision: str) -> None:
        super().__init__(module, job.spec, job.task, job.classes, engine)
        self.job, self.seed, self.precision = job, derive_seed(job.spec.seed, job.spec.split), precision
        # Takes the share of the steps that is done, and checkpoints.
        self.report: Report = lambda event: None
        self.seconds: Callable[[], float] = lambda: 0.0
        self._held_out: dict[Part, Inputs] = {}
        self._checkpoint_at = time.monotonic()

    @property
    def has_own_inputs(self) -> bool:
        """Whether the entry changes the task's inputs, so that other trials cannot share them."""
        return self.prepare is not None or self.preprocess is not None

    @property
    def is_weighted(self) -> bool:
        return self.recipe.sample_weight is not None or self.recipe.class_weight is not None

    @property
    def validates_by_predictions(self) -> bool:
        """Whether validation loss is the cross-entropy of `probabilities`, rather than the model's own loss."""
        return self.own_predict is not None or bool(self.info.targets)

    def training_data(self) -> tuple[Inputs, Array]:
        """The labels have a column for each of `info.outputs`. Those of validation have only the classes."""
        inputs, labels = self._prepared(self.job.train.ids), _labels(self.job.train)
        if self.job.targets is not None:
            labels = np.hstack([labels, self.job.targets.loc[self.job.train.ids].to_numpy(np.float32)])
        if self.recipe.balance:
            inputs, labels = self.task.balance(inputs, labels, self.job.copies)
        return self.preprocess.fit(inputs, labels[:, : len(self.job.classes)]) if self.preprocess else inputs, labels

    def sample_weights(self, inputs: Inputs, labels: Array) -> Array | None:
        """How much each sample of `training_data` counts in the loss. None if they all count alike."""
        if not self.is_weighted:
            return None
        weights, classes = np.ones(len(labels), np.float32), self.job.classes
        if self.recipe.class_weight is not None:
            weights *= weighting.by_class(self.recipe.class_weight, labels[:, : len(classes)], classes)
        if self.recipe.sample_weight:
            weights *= weighting.checked(self.recipe.sample_weight(inputs, labels), len(labels), "sample_weight")
        return weights

    def validation_data(self) -> tuple[Inputs, Array] | None:
        """Call it after `training_data`. It also refuses held-out inputs that depend on each other."""
        validation = self.job.validation
        part: Part = "validation" if validation else "test"
        if self.has_own_inputs and part not in self._held_out:
            ids = np.array(validation.ids if validation else self.job.test_ids)
            self._held_out[part] = compute_independently(
                lambda rows: self.inputs_of(ids[rows].tolist()), len(ids), self.module, DEPENDENT_INPUTS
            )
        return (self._held_out_inputs(part, validation.ids), _labels(validation)) if validation else None

    def shuffled(self, samples: int, epoch: int) -> tuple[Array, np.random.Generator]:
        """An epoch's order, which depends on the seed alone, and the generator that then serves its augmentation."""
        rng = np.random.default_rng([self.seed, epoch])
        return rng.permutation(samples), rng

    def batches(self, inputs: Inputs, labels: Array, size: int) -> Iterator[tuple[Any, ...]]:
        """Endless epochs of (x, y), or of (x, y, weights) if it `is_weighted`.

        Each epoch is reshuffled and augmented, and keeps its last partial batch.
        """
        weights = self.sample_weights(inputs, labels)
        for epoch in count():
            order, rng = self.shuffled(len(labels), epoch)
            for start in range(0, len(order), size):
                rows = order[start : start + size]
                x, y = as_float32(take(inputs, rows)), labels[rows]
                batch = self.augment(x, y, rng) if self.augment else (x, y)
                if not (isinstance(batch, tuple) and len(batch) == 2):
                    raise TypeError("augment must return the pair (x, y).")
                if isinstance(x, tuple) and isinstance(batch[0], list):
                    batch = tuple(batch[0]), batch[1]
                if weights is not None and len(batch[1]) != len(rows):
                    raise ValueError("With class or sample weights, augment must keep the number of samples.")
                yield batch if weights is None else (*batch, weights[rows])

    def wants_checkpoint(self, epochs_done: int) -> bool:
        """A trainer asks after each epoch that has not stopped its training, and reports a checkpoint if so."""
        if epochs_done >= self.recipe.epochs:
            return self.job.pauses and epochs_done < self.planned_epochs
        interval = self.job.seconds_between_checkpoints
        if due := interval is not None and time.monotonic() - self._checkpoint_at >= interval:
            self._checkpoint_at = time.monotonic()
        return due

    def finish(self, history: History, fallback: str | None) -> Trial:
        """Predicts the held-out parts with the trained model."""
        predictions, description = self._predictions(), self.trainer.describe()
        preprocess = {"preprocess": type(self.recipe.preprocess).__name__} if self.preprocess else {}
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
            lambda rows: self.probabilities(take(inputs, rows)),
            length(inputs),
            self.module,
            DEPENDENT_PREDICTIONS,
            tested=None if self.own_predict else self.trainer.rows_to_test(),
            rounding=1e-5,
        )
        entry_code.require_known_imports(self.module)
        return predictions

    def _held_out_inputs(self, part: Part, ids: list[str]) -> Inputs:
        if part not in self._held_out:
            self._held_out[part] = self.inputs_of(ids)
        return self._held_out[part]

    def inputs_of(self, ids: list[str]) -> Inputs:
        return self.preprocessed(self._prepared(ids))

    def _prepared(self, ids: list[str]) -> Inputs:
        prepared = self.task.prepared(self.spec.data)
        samples = self.task.samples(prepared.arrays(), prepared.ids.get_indexer(pd.Index(ids)))
        return self.prepared(samples, None if self.job.meta is None else self.job.meta.loc[ids])


def _labels(part: LabelledIds) -> Array:
    return part.array().astype(np.float32)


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
