"""The thesis' three ways to make a volume of k slices, and its balancing rotations."""

import hashlib

import numpy as np
from cachetools import LRUCache, cached

from harness.interface import Array, Nodule

SIDE = 64
STRATEGIES = ("first", "alternating", "centred")


def chosen_slices(strategy: str, count: int, depth: int, widest: int) -> list[int]:
    """Which of a nodule's `count` slices go into a volume, counting from 0."""
    if count <= depth or strategy == "first":
        return list(range(min(count, depth)))
    if strategy == "alternating":
        # Halves round up; Python's round() would send them to the even neighbour.
        return [(2 * step * (count - 1) + depth - 1) // (2 * (depth - 1)) for step in range(depth)]
    start = min(max(widest - depth // 2, 0), count - depth)
    return list(range(start, start + depth))


def volume(nodule: Nodule, strategy: str, depth: int) -> Array:
    """Height × width × depth × 1, with black slices after the nodule's own."""
    chosen = nodule.slices[chosen_slices(strategy, len(nodule.slices), depth, nodule.widest_slice)]
    padded = np.pad(chosen, [(0, depth - len(chosen)), (0, 0), (0, 0)])
    return padded.transpose(1, 2, 0)[..., None]


def with_rotations(inputs: Array, labels: Array, copies: tuple[int, ...]) -> tuple[Array, Array]:
    """Each volume at `copies[label]` evenly spaced in-plane angles, 0° included."""
    if inputs.ndim < 3:
        raise ValueError("balance=True rotates images, but these inputs are not samples × height × width × ….")
    counts = np.take(copies, labels[:, 0].astype(int))
    turned = [
        _rotated(sample, 360 * turn / count) if turn else sample
        for sample, count in zip(inputs, counts, strict=True)
        for turn in range(count)
    ]
    return np.stack(turned), np.repeat(labels, counts, axis=0)


# Folds share most of their nodules, and rotating them takes as long as an epoch.
@cached(
    LRUCache(maxsize=2**29, getsizeof=lambda rotated: rotated.nbytes),
    key=lambda sample, angle: (hashlib.sha256(sample.tobytes()).digest(), sample.shape, sample.dtype, angle),
)
def _rotated(sample: Array, angle: float) -> Array:
    from scipy import ndimage

    return np.asarray(ndimage.rotate(sample, angle, axes=(0, 1), reshape=False, order=3, mode="constant"))
