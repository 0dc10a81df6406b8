"""The thesis' three ways to make a volume of k slices, and its balancing rotations."""

import numpy as np
from cachetools import LRUCache, cached

from harness.core.inputs import arrays_of, each
from harness.core.interface import Array, Inputs, Nodule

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


def as_arrays(nodule: Nodule) -> dict[str, Array]:
    """Its rows of the prepared arrays."""
    return {
        "slices": nodule.slices,
        "counts": np.array([len(nodule.slices)], np.int32),
        "widest": np.array([nodule.widest_slice], np.int32),
        "voxel_mm": np.array([[nodule.pixel_spacing, nodule.slice_thickness]], np.float32),
    }


def with_rotations(inputs: Inputs, labels: Array, copies: tuple[int, ...]) -> tuple[Inputs, Array]:
    """Each volume at `copies[label]` evenly spaced in-plane angles, 0° included. Inputs beside it are repeated."""
    if all(array.ndim < 3 for array in arrays_of(inputs)):
        raise ValueError("balance=True rotates images, but these inputs are not samples × height × width × ….")
    counts = np.take(copies, labels[:, 0].astype(int))
    return each(lambda array: _rotated(array, counts), inputs), np.repeat(labels, counts, axis=0)


def _rotated(inputs: Array, counts: Array) -> Array:
    turned = np.repeat(inputs, counts, axis=0)
    if inputs.ndim < 3:
        return turned
    planes = turned.reshape(*turned.shape[:3], -1)
    for start, count in zip(np.cumsum(counts) - counts, counts, strict=True):
        for index in range(planes.shape[-1]):
            planes[start + 1 : start + count, :, :, index] = _turns(planes[start, :, :, index], int(count))
    return planes.reshape(turned.shape)


# Folds, strategies and depths share most of their slices, and rotating them takes as long as a whole trial.
@cached(
    LRUCache(maxsize=2**29, getsizeof=lambda turns: turns.nbytes),
    key=lambda plane, count: (plane.tobytes(), plane.shape, plane.dtype, count),
)
def _turns(plane: Array, count: int) -> Array:
    from scipy import ndimage

    spline, turns = ndimage.spline_filter(plane, 3, mode="constant"), np.empty((count - 1, *plane.shape), plane.dtype)
    for turn, output in enumerate(turns, 1):
        ndimage.rotate(spline, 360 * turn / count, reshape=False, output=output, mode="constant", prefilter=False)
    return turns
