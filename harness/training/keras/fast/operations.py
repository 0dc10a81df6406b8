"""Faster equals of Keras' matrix product, pooling and dropout, as functions of JAX arrays."""

import math
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Tensor: TypeAlias = Any
# The constants of Threefry-2x32 with 20 rounds (Salmon et al. 2011), which is JAX's generator.
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = 0x1BD11BDA


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def matmul(left: Tensor, right: Tensor, precision: str, tf32: bool = True) -> Tensor:
    """Operands are rounded to `precision`, in the gradient too. Sums and results stay float32.

    With `tf32`, a GPU may round float32 operands further, as it does for Keras' own layers.
    """
    return _matmul_forward(left, right, precision, tf32)[0]


def _matmul_forward(left: Tensor, right: Tensor, precision: str, tf32: bool) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    left, right = left.astype(precision), right.astype(precision)
    return _product(left, right, tf32), (left, right)


def _matmul_backward(
    precision: str, tf32: bool, operands: tuple[Tensor, Tensor], gradient: Tensor
) -> tuple[Tensor, ...]:
    left, right = operands
    gradient = gradient.astype(precision)
    return _product(gradient, right.mT, tf32), _product(left.mT, gradient, tf32)


def _product(left: Tensor, right: Tensor, tf32: bool) -> Tensor:
    return jnp.matmul(left, right, precision=None if tf32 else "highest", preferred_element_type=jnp.float32)


matmul.defvjp(_matmul_forward, _matmul_backward)


def largest(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """The maximum over some axes. As in Keras' pooling, the first of equals takes the whole gradient."""
    return _largest(x, axes, tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape))).squeeze(axes)


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _largest(x: Tensor, axes: tuple[int, ...], window: tuple[int, ...]) -> Tensor:
    return _max_and_argmax(x, axes, window)[0]


def _max_and_argmax(x: Tensor, axes: tuple[int, ...], window: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    best, *others = (
        x[tuple(slice(at, at + 1) if axis in axes else slice(None) for axis, at in enumerate(place))]
        for place in np.ndindex(window)
    )
    argmax = jnp.zeros(best.shape, jnp.int32)
    for index, other in enumerate(others, 1):
        best, argmax = jnp.maximum(best, other), jnp.where(other > best, index, argmax)
    return best, argmax


def _gradient_to_argmax(
    _axes: tuple[int, ...], window: tuple[int, ...], argmax: Tensor, gradient: Tensor
) -> tuple[Tensor]:
    return (jnp.where(argmax == jnp.arange(math.prod(window)).reshape(window), gradient, 0),)


_largest.defvjp(_max_and_argmax, _gradient_to_argmax)


def pool_by_reshaping(x: Tensor, mode: str, sizes: tuple[int, ...], strides: tuple[int, ...], padding: str) -> Tensor:
    """It costs far less than a sliding window and its gradient.

    Windows are channels-last and do not overlap. Those of an average must need no padding.
    """
    pads = lax.padtype_to_pads(x.shape[1:-1], sizes, strides, padding.upper())
    shape, config, kept = [len(x)], [], [slice(None)]
    for length, size, stride, (before, after) in zip(x.shape[1:-1], sizes, strides, pads, strict=True):
        outputs = (before + length + after - size) // stride + 1
        shape += [outputs, stride]
        kept += [slice(None), slice(size)]
        config.append((before, outputs * stride - before - length, 0))
    windows = lax.pad(x, jnp.asarray(-jnp.inf, x.dtype), [(0, 0, 0), *config, (0, 0, 0)]).reshape(*shape, -1)
    return (largest if mode == "max" else jnp.mean)(windows[tuple(kept)], tuple(range(2, len(shape), 2)))


def max_over_windows(x: Tensor, size: int, stride: int, padding: str) -> Tensor:
    """MaxPooling1D whose windows overlap. XLA takes the gradient of its own one element at a time."""
    [pads] = lax.padtype_to_pads([x.shape[1]], [size], [stride], padding.upper())
    padded = jnp.pad(x, [(0, 0), pads, (0, 0)], constant_values=-jnp.inf)
    reach = padded.shape[1] - size + 1
    shifted = [lax.slice_in_dim(padded, start, start + reach, stride, axis=1) for start in range(size)]
    return largest(jnp.stack(shifted), (0,))


def dropout(x: Tensor, keep: Tensor, seed: Tensor) -> Tensor:
    """Keras' dropout, mask for mask, with the rate as a run-time value.

    The mask of an element depends on its flat index alone, so padding a batch does not change it.
    """
    bits = threefry(seed, jnp.arange(x.size, dtype=jnp.uint32).reshape(x.shape))
    return jnp.where((bits >> 9) * 2.0**-23 < keep, x / keep, 0)


def threefry(seed: Tensor, counts: Tensor) -> Tensor:
    """JAX's random bits at these flat indices. On a CPU, its own function passes through memory five times."""
    keys = seed[0], seed[1], seed[0] ^ seed[1] ^ _PARITY
    left, right = keys[0], counts + keys[1]
    for done in range(1, 21):
        turn = _ROTATIONS[(done - 1) % 8]
        left += right
        right = left ^ (right << turn | right >> 32 - turn)
        if done % 4 == 0:
            left += keys[done // 4 % 3]
            right += keys[(done // 4 + 1) % 3] + done // 4
    return left ^ right
