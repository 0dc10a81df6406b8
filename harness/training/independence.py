"""Tests that what is computed for a held-out sample does not depend on the other held-out samples."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import combinations

import numpy as np

from harness.interface import Array

# By chance, the same function looks like two different ones over this many rounds once in 92,378 times.
_MOST_ROUNDS = 10
# Of a value's size. Rounding in float32 is a hundred times smaller.
_TOLERANCE = 1e-4
# Of large inputs, an even spread of this many values a sample is compared.
_MOST_COLUMNS = 2000


def depends_on_others(compute: Callable[[Array], Array], first: Array, rounding: float = 0) -> bool:
    """`compute` takes row numbers and gives one output for each. `first` is its output for all the rows in order.
    A difference of up to `rounding` does not count.

    Each sample is computed again in its own place, with half of the others replaced. An output that changes may just
    be random, as with dropout, so both ways are then repeated: they must differ by more than each differs from itself.
    """
    if len(first) < 2:
        return False
    rows, shape = np.arange(len(first)), first.shape

    def in_two_calls(replace: bool) -> Array:
        """The even rows with one sample in all the odd places, and the reverse. So every sample is left out once."""
        given = (np.where(rows % 2 == kept, rows, kept) if replace else rows for kept in (0, 1))
        even, odd = (_table(compute(chosen), shape) for chosen in given)
        return np.where(rows[:, None] % 2 == 0, even, odd)

    original, altered = [_table(first, shape)], [in_two_calls(replace=True)]
    scale = np.maximum(np.abs(original[0]).mean(axis=0), np.abs(original[0]).mean() / 100) + np.finfo(np.float32).tiny
    allowed = rounding + _TOLERANCE * (scale + np.abs(original[0]))
    if (np.abs(original[0] - altered[0]) <= allowed).all():
        return False
    while len(original) < _MOST_ROUNDS:
        # Both take two calls, or a number that is drawn once a call would tell them apart.
        original.append(in_two_calls(replace=False))
        altered.append(in_two_calls(replace=True))
        # Other samples can make the fast engine compile a larger program, which rounds differently from then on.
        if len(original) == 2 and (np.abs(original[1] - altered[1]) <= allowed).all():
            return False
        if not _best_split_is_the_middle([table / scale for table in original + altered]):
            return False
    return True


@contextmanager
def same_random_numbers_afterwards() -> Iterator[None]:
    """So that a test before training does not change the training."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    yield
    random.setstate(python)
    np.random.set_state(numpy)  # noqa: NPY002


def _table(output: Array, shape: tuple[int, ...]) -> Array:
    """Samples × values. Padding to the longest sample is harmless, so outputs are first cut or padded to one shape."""
    if output.shape != shape and output.ndim == len(shape):
        padded = np.pad(output, [(0, max(wanted - size, 0)) for wanted, size in zip(shape, output.shape, strict=True)])
        output = padded[tuple(map(slice, shape))]
    table = output.reshape(len(output), -1)
    if table.shape[1] > _MOST_COLUMNS:
        table = table[:, np.random.default_rng(0).choice(table.shape[1], _MOST_COLUMNS, replace=False)]
    return np.nan_to_num(table.astype(np.float32), posinf=0, neginf=0)


def _best_split_is_the_middle(tables: list[Array]) -> bool:
    """A permutation test: whether the halves' means lie further apart than those of any other split into halves."""
    count, mean = len(tables), np.mean(tables, axis=0)
    centred = np.array([(table - mean).ravel() for table in tables])
    products = centred @ centred.T
    halves = np.array([(0, *others) for others in combinations(range(1, count), count // 2 - 1)])
    signs = np.full((len(halves), count), -1.0)
    np.put_along_axis(signs, halves, 1, axis=1)
    distances = ((signs @ products) * signs).sum(axis=1)
    return bool(distances[0] > distances[1:].max())
