"""Batches, which name rows of a data set until a compiled step needs them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from harness.core.interface import Array
from harness.training.keras.fast.operations import Tensor
from harness.training.keras.fast.rewrite import Block, occupancy

_gather = jax.jit(lambda arrays, rows: tuple(array[rows].astype(np.float32) for array in arrays))


class Batch(NamedTuple):
    # Inputs and labels: the batch's own, or those of a `DeviceDataset`, of which it takes `rows`.
    arrays: tuple[Tensor, Tensor]
    rows: Array | None
    # How many rows count. The others only fill the batch, so that a partial one needs no program of its own.
    real: int
    # For each block of the stem, how many places each row has to have computed.
    places: Array

    @classmethod
    def of(cls, inputs: Array, labels: Array, blocks: list[Block]) -> "Batch":
        inputs = np.asarray(inputs, np.float32)
        return cls((inputs, np.asarray(labels, np.float32)), None, len(inputs), occupancy(blocks, inputs))

    @property
    def size(self) -> int:
        return len(self.places)

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        return tuple((self.size, *array.shape[1:]) for array in self.arrays)

    def data(self) -> tuple[Tensor, Tensor]:
        """Its inputs and labels, in float32."""
        return self.arrays if self.rows is None else _gather(self.arrays, self.rows)


def stacked(batches: Sequence[Batch], length: int) -> tuple[Tensor, ...]:
    """The inputs, labels and real rows of one trial's batches, each along a new first axis, repeated to that length."""
    filled = [batches[index % len(batches)] for index in range(length)]
    real = np.array([batch.real for batch in filled], np.float32)
    if filled[0].rows is None:
        return *(np.stack(arrays) for arrays in zip(*(batch.arrays for batch in filled), strict=True)), real
    return *_gather(filled[0].arrays, np.array([batch.rows for batch in filled])), real


class DeviceDataset:
    """Samples kept on the device, where its batches are gathered."""

    def __init__(self, inputs: Array, labels: Array, blocks: list[Block]) -> None:
        # JAX has no 64-bit types, and would wrap large integers around.
        inputs = inputs.astype(np.float32) if inputs.itemsize > 4 else inputs
        self.arrays = jax.device_put((inputs, labels))
        self.places = occupancy(blocks, inputs)

    def __len__(self) -> int:
        return len(self.places)

    def batches(self, order: Array, size: int, pad: bool) -> Iterator[Batch]:
        filled = np.resize(order, len(order) + pad * (-len(order) % size))
        for start in range(0, len(order), size):
            rows = filled[start : start + size]
            yield Batch(self.arrays, rows, min(size, len(order) - start), self.places[rows])
