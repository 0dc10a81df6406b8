"""Compares one step of a compiled program with the same step of the model as written."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import cache
from typing import Any

import jax
import keras
import numpy as np

from harness import __version__
from harness.core.files import cache_folder, computed_once, digest
from harness.core.interface import Array
from harness.training.keras.fast import tuning
from harness.training.keras.fast.batches import Batch
from harness.training.keras.fast.program import (
    Logs,
    Program,
    State,
    copy_of,
    evaluation_step,
    keep_rates,
    state_of,
    variables,
)
from harness.training.keras.fast.rewrite import dropouts
from harness.training.worker import TrialContext

# The share of a value by which rounding may move it.
_VALUE_TOLERANCE = 1e-4
# Rounding can tip a ReLU or a maximum the other way, which moves a gradient far more than it moves a value.
_GRADIENT_TOLERANCE = 0.05
# That depends on the weights and a wrong rewrite does not, so a difference has to show with each of a few sets of them.
_FURTHER_ATTEMPTS = 2
# Of a padded batch. The model as written gets these rows alone.
_REAL_ROWS = 4
# These programs take one step, so optimising them would take longer than it saves.
_NO_AUTOTUNING: dict[str, Any] = {"xla_gpu_autotune_level": 0}
_QUICK_COMPILATION = _NO_AUTOTUNING | {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_parallel_codegen_split_count": 1,
    "xla_cpu_use_fusion_emitters": False,
}


def remembered_difference(context: TrialContext, program: Program, batch: Batch, text: str) -> str | None:
    """`difference`, found once for all the folds, seeds, learning rates and dropout rates that share a program."""
    spec, model = context.job.spec, context.trainer.model
    rates = [layer.rate for layer in dropouts(model)]
    arguments = [*rates, context.recipe.learning_rate]
    # A wrong rewrite may give two models one text, so what the model was built from counts too.
    values = {name: value for name, value in spec.hyperparameters.items() if value not in arguments}
    # Layers with equal rates would not show that they had been given each other's.
    equal_rates = [rates.index(rate) for rate in rates]
    versions = __version__, keras.__version__, jax.__version__, jax.default_backend()

    def compare() -> dict[str, str | None]:
        # An entry's own `predict` is given the model as written.
        return {"difference": difference(program, model, batch, keep_rates(model), evaluates=not context.own_predict)}

    # Workers that wait for the verdict then find the compiled program in the cache too.
    key = versions, digest(text), spec.entry_source, values, equal_rates
    verdict = computed_once(cache_folder() / "compared", key, compare)
    return str(verdict["difference"]) if verdict["difference"] else None


def difference(program: Program, model: Any, batch: Batch, keep: Array, evaluates: bool = True) -> str | None:
    """The first thing that the two disagree on, if any. The model's variables are left as they are."""
    # The rounding of bfloat16, or of a GPU's TF32, would hide a mistake. Otherwise the very program that trains is run.
    if program.precision != "float32" or not tuning.on_cpu():
        convolutions, program = program.convolutions, Program(program.model, program.pads, "float32", **_NO_AUTOTUNING)
        program.convolutions = convolutions
    if program.pads:
        batch = batch._replace(real=max(1, min(_REAL_ROWS, batch.real, batch.size - 1)))
    data = jax.tree.map(lambda array: np.asarray(array)[: batch.real], batch.data())

    def steps(state: State, data: tuple[Array, ...]) -> tuple[Any, Any]:
        weights, others, _, metrics = state
        trained = model.train_step(state, data)
        # Samples have weights only in training.
        return trained, evaluates and evaluation_step(model, (weights, others, metrics), data[:2])

    # Unoptimised, the gradient of a maximum can come out as NaN. So later attempts compile as the plain engine does.
    references = [jax.jit(steps, compiler_options=_quick_compilation()), *[jax.jit(steps)] * _FURTHER_ATTEMPTS]

    def differences(as_written: Any, start: State) -> Iterator[str]:
        # The program is compiled meanwhile. Tracing stays on this thread, since it swaps the model's layers.
        with ThreadPoolExecutor(1) as compiler:
            compiler.submit(program.traced_train(batch).lower().compile)
            if evaluates:
                compiler.submit(program.traced_test(batch).lower().compile)
            (expected_logs, expected), evaluated = as_written(start, data)
        logs, state = program.train(copy_of([start]), [[batch]], [keep])
        for name in _values_that_differ(model, (logs, state[1]), (expected_logs, expected[1])):
            yield f"{name} in training"
        for name in _updates_that_differ(model, start, state, expected):
            yield f"the gradient of {name}"
        if evaluates:
            expected_outputs, expected_logs, (expected_others, _) = evaluated
            outputs, logs, state = program.test(start, batch, keep)
            found = {"outputs": np.asarray(outputs)[: batch.real], **logs}, state[1]
            wanted = {"outputs": expected_outputs, **expected_logs}, expected_others
            yield from (f"{name} at test time" for name in _values_that_differ(model, found, wanted))

    with nullcontext() if tuning.on_cpu() else jax.default_matmul_precision("highest"):
        for seed, as_written in enumerate(references):
            if not (first := next(differences(as_written, _revealing_state(model, seed)), None)):
                break
    return first


@cache
def _quick_compilation() -> dict[str, Any]:
    """The options that this release of XLA has. It refuses the others."""
    known = {}
    for name, value in _QUICK_COMPILATION.items():
        with suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda: None, compiler_options={name: value}).lower().compile()
            known[name] = value
    return known


def _revealing_state(model: Any, seed: int) -> State:
    """The model's state, changed where its starting values would hide a mistake or magnify rounding."""
    rng, (weights, others, optimizer, metrics) = np.random.default_rng(seed), jax.device_get(state_of(model))
    # A bias of zeros could be left out unseen, and a scale of zeros hides its whole branch.
    weights = [
        weight + rng.normal(0, 0.1, weight.shape).astype(weight.dtype) if (weight == weight.flat[:1]).all() else weight
        for weight in weights
    ]
    # Divided by a running mean of zero, a gradient that is all rounding would move a weight as far as a real one.
    optimizer = [slot + np.asarray(1e-6, slot.dtype) if slot.ndim else slot for slot in optimizer]
    for index, variable in enumerate(model.optimizer.variables):
        if variable.name == "learning_rate":  # Small steps are lost in the weights' last bits.
            optimizer[index] = np.ones_like(optimizer[index])
    return tuple(jax.device_put((weights, others, optimizer, metrics)))


def _values_that_differ(model: Any, found: tuple[Logs, list[Any]], expected: tuple[Logs, list[Any]]) -> Iterator[str]:
    """Each side is a step's logs, and its non-trainable variables, such as statistics and random generators."""
    yield from (f"the {name}" for name in expected[0] if _differ(found[0][name], expected[0][name], _VALUE_TOLERANCE))
    for variable, value, wanted in zip(model.non_trainable_variables, found[1], expected[1], strict=True):
        if _differ(value, wanted, _VALUE_TOLERANCE):
            yield variable.path


def _updates_that_differ(model: Any, start: State, found: State, expected: State) -> Iterator[str]:
    """A step keeps no gradients, but they show in how it moves the weights and the optimiser's variables."""
    for group in (0, 2):
        starts = jax.device_get(start[group])
        moves = [np.asarray(wanted) - before for wanted, before in zip(expected[group], starts, strict=True)]
        # Some true gradients are zero, such as that of a bias before batch normalisation, and leave only rounding.
        floor = 1e-4 * max((_size(move) for move in moves if move.ndim and np.isfinite(move).all()), default=0)
        for variable, value, move, before in zip(variables(model)[group], found[group], moves, starts, strict=True):
            if _differ(np.asarray(value) - before, move, _GRADIENT_TOLERANCE, floor + 1e-7 * _size(before)):
                yield variable.path


def _differ(found: Any, expected: Any, tolerance: float, floor: float = 1e-6) -> bool:
    found, expected = np.asarray(found), np.asarray(expected)
    if expected.dtype.kind != "f" or found.shape != expected.shape or not np.isfinite(expected).all():
        return not np.array_equal(found, expected, equal_nan=True)
    return not _size(found - expected) <= tolerance * _size(expected) + floor


def _size(array: Array) -> float:
    """The root mean square."""
    return float(np.linalg.norm(array) / np.sqrt(max(array.size, 1)))
