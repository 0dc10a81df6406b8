"""A model's inputs: one array, or several in a dict or a tuple. Each array has one row a sample."""

from collections.abc import Callable
from typing import Any

import numpy as np

from harness.core.interface import Array, Inputs


def arrays_of(inputs: Inputs) -> list[Array]:
    return list(inputs.values() if isinstance(inputs, dict) else inputs if isinstance(inputs, tuple) else [inputs])


def each(function: Callable[[Any], Any], inputs: Inputs) -> Any:
    """The same dict or tuple, with the function applied to each array."""
    if isinstance(inputs, dict):
        return {name: function(array) for name, array in inputs.items()}
    return tuple(map(function, inputs)) if isinstance(inputs, tuple) else function(inputs)


def length(inputs: Inputs) -> int:
    return len(arrays_of(inputs)[0])


def take(inputs: Inputs, rows: Array | slice) -> Inputs:
    return each(lambda array: array[rows], inputs)


def as_float32(inputs: Inputs) -> Inputs:
    return each(lambda array: array.astype(np.float32, copy=False), inputs)


def as_rows(inputs: Inputs) -> Array:
    """All the values of each sample in one row, as an estimator takes them."""
    tables = [array.reshape(len(array), -1) for array in arrays_of(inputs)]
    return tables[0] if len(tables) == 1 else np.hstack(tables)


def shaped_like(inputs: Inputs, rows: Array) -> Inputs:
    """The reverse of `as_rows`."""
    pieces = iter(np.split(rows, np.cumsum([array[0].size for array in arrays_of(inputs)]), axis=1))
    return each(lambda array: next(pieces).reshape(array.shape), inputs)


def from_prepare(prepare: Callable[[slice], Any], samples: int) -> Inputs:
    """Calls an entry's `prepare` on all the samples. It may return one input a sample, or several such arrays."""
    output = prepare(slice(None))
    if isinstance(output, list | tuple):
        several = all(np.ndim(item) and len(item) == samples for item in output)
        # Two arrays of two rows may be two inputs, or one input of two samples. A single sample tells which.
        if several and len(output) == samples:
            several = samples > 1 and len(prepare(slice(1))) == samples
        output = tuple(output) if several else np.asarray(output)
    inputs: Inputs = each(np.asarray, output)
    for array in arrays_of(inputs):
        if array.shape[:1] != (samples,):
            raise ValueError(f"prepare returned {len(np.atleast_1d(array))} inputs for {samples} samples.")
    return inputs
