"""Tests that what is computed for a held-out sample does not depend on the other held-out samples."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import combinations
from types import ModuleType
from typing import Any, TypeVar

import keras
import numpy as np

from harness.core.errors import BrokenRuleError
from harness.core.inputs import as_rows
from harness.core.interface import Array, Inputs
from harness.training import seeding
from harness.training.entries.entry_code import modules_of

_SUPPORTED_WAY = (
    "To fit a scaler or PCA on the training part alone, have `recipe` return "
    "Recipe(preprocess=make_pipeline(StandardScaler(), PCA(5)))."
)
DEPENDENT_INPUTS = (
    "A held-out sample's input depends on the other held-out samples, which leaks. "
    f"`prepare`, and the `transform` of any `preprocess`, must treat each sample by itself. {_SUPPORTED_WAY}"
)
DEPENDENT_PREDICTIONS = (
    "A held-out sample's prediction depends on the other held-out samples, which leaks. The model and `predict` must "
    f"treat each sample by itself: use no statistic of a batch or a part, such as its mean or ranks. {_SUPPORTED_WAY}"
)
# By chance, the same function looks like two different ones over this many rounds once in 92,378 times.
_MOST_ROUNDS = 10
# Of a value's size. Rounding in float32 is a hundred times smaller.
_TOLERANCE = 1e-4
# Of those that have changed, this many values a sample are followed through the rounds.
_MOST_COLUMNS = 2000
_Output = TypeVar("_Output", bound=Inputs)


def compute_independently(
    compute: Callable[[Array], _Output],
    samples: int,
    entry: ModuleType,
    refusal: str,
    tested: int | None = None,
    rounding: float = 1e-9,
) -> _Output:
    """What `compute` gives for the row numbers of a part, once its first `tested` rows have proved independent.

    The test calls it again from the state that the entry had before, and leaves no trace.
    """
    with _same_random_numbers_afterwards():
        before = _EntryState(modules_of(entry))
    outputs = compute(np.arange(samples))

    def again(rows: Array) -> Array:
        with before.restored():
            return _one_array(compute(rows))

    with _same_random_numbers_afterwards():
        if depends_on_others(again, _one_array(outputs)[:tested], rounding):
            raise BrokenRuleError(refusal)
    return outputs


def _one_array(outputs: Inputs) -> Array:
    return outputs if isinstance(outputs, np.ndarray) else as_rows(outputs)


def depends_on_others(compute: Callable[[Array], Array], first: Array, rounding: float) -> bool:
    """`compute` takes row numbers and gives one output for each. `first` is its output for all the rows in order.

    Each sample is computed again in its own place, with half of the others replaced. If its output moves by more than
    `rounding`, that may just be chance, as with dropout. So both ways are then repeated: they must differ by more than
    each differs from itself.
    """
    if len(first) < 2:
        return False
    probe, rng = _Probe(compute, first.shape, rounding), np.random.default_rng(0)
    rows, original = np.arange(len(first)), _table(first, first.shape)
    altered = probe.in_two_calls(rows, replace=True)
    if not probe.moved(original, altered).any():
        return False
    # Other samples can make the fast engine compile a larger program, which rounds differently from then on.
    again = probe.call(rows)
    if not (moved := probe.moved(again, altered)).any():
        return False
    # A generator with a fixed seed repeats exactly, but the samples before one decide which numbers it gets.
    seeded = not probe.moved(original, again).any() and any(map(probe.varies_by_place, rows[moved.any(axis=1)][:3]))
    columns = rng.permutation(np.flatnonzero(moved.any(axis=0)))[:_MOST_COLUMNS]
    scale = np.abs(again[:, columns]).mean(axis=0) + np.abs(altered[:, columns]).mean(axis=0)
    rounds: list[list[Array]] = []
    while len(rounds) < _MOST_ROUNDS:
        orders = {replace: rng.permutation(rows) if seeded else rows for replace in (False, True)}
        rounds.append([probe.in_two_calls(order, replace)[:, columns] / scale for replace, order in orders.items()])
        if len(rounds) > 1 and not _ways_differ_most(np.array(rounds)):
            return False
    return True


@dataclass(frozen=True)
class _Probe:
    compute: Callable[[Array], Array]
    shape: tuple[int, ...]
    rounding: float

    def call(self, rows: Array) -> Array:
        return _table(self.compute(rows), self.shape)

    def in_two_calls(self, order: Array, replace: bool) -> Array:
        """The even rows with one sample in all the odd rows' places, and the reverse. Every sample is left out once."""
        even, odd = (self.call(np.where(order % 2 == kept, order, kept) if replace else order) for kept in (0, 1))
        return np.where(order[:, None] % 2 == 0, even, odd)[np.argsort(order)]

    def moved(self, before: Array, after: Array) -> Array:
        size = np.abs(before)
        return np.abs(after - before) > self.rounding + _TOLERANCE * (size + size.mean(axis=0))

    def varies_by_place(self, row: int) -> bool:
        """Whether copies of one sample get different outputs, away from the two ends."""
        samples = self.shape[0]
        try:
            middle = self.call(np.full(samples, row))[samples // 4 : samples - samples // 4]
        except Exception:  # Only code that looks at the other samples can mind that they are alike.
            return False
        return bool(self.moved(middle[:1], middle).any())


def _table(output: Array, shape: tuple[int, ...]) -> Array:
    """Samples × values. Padding to the longest sample is harmless, so outputs are first cut or padded to one shape."""
    if output.shape != shape and output.ndim == len(shape):
        padded = np.pad(output, [(0, max(wanted - size, 0)) for wanted, size in zip(shape, output.shape, strict=True)])
        output = padded[tuple(map(slice, shape))]
    return np.nan_to_num(output.reshape(len(output), -1).astype(np.float32), copy=False, posinf=0, neginf=0)


def _ways_differ_most(rounds: Array) -> bool:
    """A permutation test: whether the means of the two ways lie further apart than those of any other two halves."""
    tables = rounds.swapaxes(0, 1).reshape(2 * len(rounds), -1)
    tables -= tables.mean(axis=0)
    halves = np.array([(0, *others) for others in combinations(range(1, len(tables)), len(rounds) - 1)])
    signs = np.full((len(halves), len(tables)), -1.0)
    np.put_along_axis(signs, halves, 1, axis=1)
    distances = ((signs @ (tables @ tables.T)) * signs).sum(axis=1)
    return bool(distances[0] > distances[1:].max())


class _EntryState:
    """The global variables of an entry's modules as they are now, such as a scaler or a cache that a hook fills."""

    def __init__(self, modules: Iterable[ModuleType]) -> None:
        self._saved: list[tuple[dict[str, Any], str, Any]] = []
        copies: dict[int, Any] = {}
        for variables in map(vars, modules):
            for name, value in variables.items():
                if not (name.startswith("__") or isinstance(value, ModuleType | keras.Operation)):
                    # What cannot be copied, such as a pool of processes, is shared.
                    with suppress(Exception):
                        # A copy that fails halfway, as of a module with a tensor in a graph, must leave no parts.
                        self._saved.append((variables, name, copy.deepcopy(value, attempt := dict(copies))))
                        copies = attempt

    @contextmanager
    def restored(self) -> Iterator[None]:
        current = [variables.get(name) for variables, name, _ in self._saved]
        self._assign(copy.deepcopy([value for _, _, value in self._saved]))
        try:
            yield
        finally:
            self._assign(current)

    def _assign(self, values: list[Any]) -> None:
        for (variables, name, _), value in zip(self._saved, values, strict=True):
            variables[name] = value


@contextmanager
def _same_random_numbers_afterwards() -> Iterator[None]:
    state = seeding.random_state()
    yield
    seeding.set_random_state(state)
