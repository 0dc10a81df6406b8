"""Tests that an entry's hooks need nothing from its training that a saved model lacks."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from harness.core.errors import BrokenRuleError, summary
from harness.core.inputs import as_rows
from harness.core.interface import Array
from harness.training.entries.entry_code import modules_of
from harness.training.trainer import forget_trainers

if TYPE_CHECKING:
    from harness.training.worker import TrialContext

_LOST_STATE = (
    "`prepare` or `predict` depends on what training left in a variable of the entry's code, so the model would "
    "predict something else once it is loaded. Learn that with Recipe(preprocess=...), or keep it in the model."
)
# An entry's `predict` gets whole batches of the usual sizes, which are compiled already.
_ROWS_TO_PREPARE, _ROWS_TO_PREDICT = 32, 128


def require_same_when_reloaded(trained: "TrialContext") -> None:
    """Gives a few held-out samples to a fresh copy of the entry's code, and lends it the trained model.

    That spares reading the weights and compiling the model again. Call it only once the trial has ended.
    """
    from harness.training.worker import open_trial

    if not (trained.prepare or trained.own_predict):
        return
    expected = _outputs(trained)
    with _set_aside(trained.module), open_trial(trained.job) as fresh:
        fresh.trainer, fresh.preprocess = trained.trainer, trained.preprocess
        try:
            found = _outputs(fresh)
        except Exception as error:
            raise BrokenRuleError(f"{_LOST_STATE} ({summary(error)})") from error
    if found.shape != expected.shape:
        raise BrokenRuleError(_LOST_STATE)
    # A hook that draws random numbers also differs from itself.
    differs = not np.allclose(found, expected, rtol=1e-4, atol=1e-5)
    if differs and np.abs(found - expected).mean() > 3 * np.abs(_outputs(trained) - expected).mean():
        raise BrokenRuleError(_LOST_STATE)


def _outputs(context: "TrialContext") -> Array:
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    ids = context.job.validation.ids if context.job.validation else context.job.test_ids
    inputs = context.inputs_of(ids[: _ROWS_TO_PREDICT if context.own_predict else _ROWS_TO_PREPARE])
    return np.nan_to_num(context.probabilities(inputs) if context.own_predict else as_rows(inputs).astype(np.float32))


@contextmanager
def _set_aside(entry: ModuleType) -> Iterator[None]:
    """Meanwhile the entry can be imported anew. Compiled code cannot be loaded twice, so it stays."""
    modules = {
        module.__name__: module for module in modules_of(entry) if not str(vars(module).get("__file__")).endswith(".so")
    }
    for name in modules:
        del sys.modules[name]
        forget_trainers(name)
    try:
        yield
    finally:
        sys.modules.update(modules)
