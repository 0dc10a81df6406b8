"""Batches, which name rows of a data set until a compiled step needs them."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from harness.core.inputs import arrays_of, each, length
from harness.core.interface import Array, Inputs
from harness.training.keras.fast.operations import Tensor
from harness.training.keras.fast.rewrite import Block, occupancy

_gather = jax.jit(lambda arrays, rows: jax.tree.map(lambda array: array[rows].astype(np.float32), arrays))


class Batch(NamedTuple):
    # Inputs, labels and any sample weights: the batch's own, or those of a `DeviceDataset`, of which it takes `rows`.
    arrays: tuple[Tensor, ...]
    rows: Array | None
    # How many rows count. The others only fill the batch, so that a partial one needs no program of its own.
    real: int
    # For each block of the stem, how many places each row has to have computed.
    places: Array

    @classmethod
    def of(cls, inputs: Inputs, labels: Array, blocks: list[Block], weights: Array | None = None) -> "Batch":
        arrays = tuple(each(partial(np.asarray, dtype=np.float32), part) for part in _parts(inputs, labels, weights))
        return cls(arrays, None, length(arrays[0]), _places(blocks, arrays[0]))

    @property
    def size(self) -> int:
        return len(self.places)

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        return tuple((self.size, *array.shape[1:]) for array in jax.tree.leaves(self.arrays))

    def data(self) -> tuple[Tensor, ...]:
        """Its `arrays`, in float32."""
        return self.arrays if self.rows is None else _gather(self.arrays, self.rows)


def stacked(batches: Sequence[Batch], steps: int) -> tuple[Tensor, ...]:
    """The arrays and real rows of one trial's batches, each along a new first axis, repeated to so many steps."""
    filled = [batches[index % len(batches)] for index in range(steps)]
    real = np.array([batch.real for batch in filled], np.float32)
    if filled[0].rows is None:
        return *jax.tree.map(lambda *arrays: np.stack(arrays), *(batch.arrays for batch in filled)), real
    return *_gather(filled[0].arrays, np.array([batch.rows for batch in filled])), real


class DeviceDataset:
    """Samples kept on the device, where its batches are gathered."""

    def __init__(self, inputs: Inputs, labels: Array, blocks: list[Block], weights: Array | None = None) -> None:
        # JAX has no 64-bit types, and would wrap large integers around.
        inputs = each(lambda array: array.astype(np.float32) if array.itemsize > 4 else array, inputs)
        self.arrays = jax.device_put(_parts(inputs, labels, weights))
        self.places = _places(blocks, inputs)

    def __len__(self) -> int:
        return len(self.places)

    def batches(self, order: Array, size: int, pad: bool) -> Iterator[Batch]:
        filled = np.resize(order, len(order) + pad * (-len(order) % size))
        for start in range(0, len(order), size):
            rows = filled[start : start + size]
            yield Batch(self.arrays, rows, min(size, len(order) - start), self.places[rows])


def _parts(inputs: Inputs, labels: Array, weights: Array | None) -> tuple[Any, ...]:
    return (inputs, labels) if weights is None else (inputs, labels, weights)


def _places(blocks: list[Block], inputs: Inputs) -> Array:
    """Only a model with one input has blocks."""
    return occupancy(blocks, arrays_of(inputs)[0])
