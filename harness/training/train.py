"""Runs one trial, from prepared arrays to predictions."""

import gc
import math
import time
from dataclasses import asdict, replace
from types import ModuleType
from typing import Any

import keras
import keras_tuner
import numpy as np
import pandas as pd

from harness.errors import some
from harness.files import derive_seed
from harness.interface import Array, Recipe
from harness.tasks import TASKS
from harness.tasks.prepared import Prepared
from harness.training import entry_code, estimators, fit
from harness.training.job import Job
from harness.training.provenance import provenance
from harness.trial import Part, Probabilities, Trial, TrialSpec


def train(job: Job, report: fit.Report) -> Trial:
    started = time.perf_counter()
    spec, task = job.spec, TASKS[job.spec.task]
    prepared, seed = Prepared(spec.task, spec.data), derive_seed(spec.seed, spec.split)
    keras.backend.clear_session(free_memory=False)
    keras.config.set_dtype_policy("float32")
    keras.utils.set_random_seed(seed)

    with entry_code.loaded(job.entry_folder, spec.entry_source) as module:
        model, recipe = _build(module, spec)
        is_keras = isinstance(model, keras.Model)
        prepare, augment, own_predict = (
            entry_code.hook(module, name, spec.hyperparameters, task.info(spec.axes))
            for name in ("prepare", "augment", "predict")
        )

        def inputs_of(ids: list[str]) -> Array:
            samples = task.samples(prepared.arrays(), prepared.ids.get_indexer(pd.Index(ids)))
            inputs = np.asarray(prepare(samples)) if prepare else task.inputs(samples, spec.axes)
            if len(inputs) != len(ids):
                raise ValueError(f"prepare returned {len(inputs)} inputs for {len(ids)} samples.")
            return inputs

        def probabilities(model: Any, inputs: Array) -> Array:
            predict = own_predict or (fit.predict if is_keras else estimators.predict)
            output = predict(model, inputs if is_keras else estimators.flat(inputs))
            return _checked(output, len(inputs), len(task.classes))

        training = inputs_of(job.train.ids), job.train.array().astype(np.float32)
        if recipe.balance:
            training = task.balance(*training, job.copies)
        held_out: dict[Part, Array] = {}
        validation = None
        if job.validation:
            held_out["validation"] = inputs_of(job.validation.ids)
            validation = held_out["validation"], job.validation.array().astype(np.float32)

        history = {}
        recipe_as_trained = asdict(recipe) if is_keras else {"balance": recipe.balance}
        if is_keras:
            gc.collect()  # The last trial's model is held by reference cycles.
            if model.compiled:
                recipe_as_trained |= {"optimizer": "compiled by the entry", "learning_rate": None}
            history = fit.fit(model, recipe, training, validation, seed, report, augment, own_predict and probabilities)
        else:
            estimators.fit(model, *training)

        if job.test_ids:
            held_out["test"] = inputs_of(job.test_ids)
        outputs = {part: probabilities(model, inputs) for part, inputs in held_out.items()}

    finite = all(np.isfinite(values).all() for values in [*outputs.values(), np.array(history.get("loss", []))])
    return Trial(
        spec=spec,
        status="done" if finite else "diverged",
        # A model that has diverged to NaN predicts no class.
        predictions={part: Probabilities.of(np.nan_to_num(values)) for part, values in outputs.items()},
        history={name: [v if math.isfinite(v) else None for v in values] for name, values in history.items()},
        recipe=recipe_as_trained,
        parameters=model.count_params() if is_keras else None,
        seconds=round(time.perf_counter() - started, 2),
        provenance=provenance(model if is_keras else None),
    )


def _build(module: ModuleType, spec: TrialSpec) -> tuple[Any, Recipe]:
    hp = keras_tuner.HyperParameters()
    hp.values = dict(spec.hyperparameters)
    model, recipe = entry_code.build(module, hp, TASKS[spec.task].info(spec.axes))
    if unseen := sorted(hp.values.keys() - spec.hyperparameters.keys()):
        raise ValueError(f"The search did not know of {some(unseen)}. Declare it outside any `if` or loop.")
    return model, replace(recipe, epochs=min(recipe.epochs, spec.max_epochs or recipe.epochs))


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
