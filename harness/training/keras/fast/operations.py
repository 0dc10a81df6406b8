"""Faster equals of Keras' convolution, pooling and dropout, as functions of JAX arrays."""

import math
from functools import cache, partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from harness.core.interface import Array

Tensor: TypeAlias = Any
# Writing a number to memory and reading it back takes as long as about this many multiplications.
_TRAFFIC = 64
_LONGEST_TILE = 64
# The constants of Threefry-2x32 with 20 rounds (Salmon et al. 2011), which is JAX's generator.
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = 0x1BD11BDA


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def matmul(left: Tensor, right: Tensor, precision: str) -> Tensor:
    """Operands are rounded to `precision`, in the gradient too. Sums and results stay float32."""
    return _matmul_forward(left, right, precision)[0]


def _matmul_forward(left: Tensor, right: Tensor, precision: str) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    left, right = left.astype(precision), right.astype(precision)
    return _product(left, right), (left, right)


def _matmul_backward(precision: str, operands: tuple[Tensor, Tensor], gradient: Tensor) -> tuple[Tensor, Tensor]:
    left, right = operands
    gradient = gradient.astype(precision)
    return _product(gradient, right.mT), _product(left.mT, gradient)


def _product(left: Tensor, right: Tensor) -> Tensor:
    return jnp.matmul(left, right, preferred_element_type=jnp.float32)


matmul.defvjp(_matmul_forward, _matmul_backward)


def convolve(x: Tensor, kernel: Tensor, stride: int, dilation: int, padding: str, precision: str) -> Tensor:
    """Keras' Conv1D before bias and activation, as matrix products over windows or over the spectra of tiles."""
    batch, length, _ = x.shape
    span = (len(kernel) - 1) * dilation + 1
    if padding == "causal":
        before, after = span - 1, 0
    else:
        [(before, after)] = lax.padtype_to_pads([length], [span], [stride], padding.upper())
    outputs = (before + length + after - span) // stride + 1

    # On a short input, the outer taps meet nothing but padding.
    first = max(0, -(((outputs - 1) * stride - before) // dilation))
    kernel, before = kernel[first : (before + length - 1) // dilation + 1], before - first * dilation

    # With `stride` steps folded into channels, a strided convolution is a shorter one of stride 1.
    taps = math.ceil(len(kernel) / stride)
    kernel = jnp.pad(kernel, [(0, taps * stride - len(kernel)), (0, 0), (0, 0)]).reshape(taps, -1, kernel.shape[-1])

    def folded(steps: int) -> Tensor:
        return _window(x, before, steps * stride).reshape(batch, steps, -1)

    tile = _cheapest_tile(batch, outputs, *kernel.shape) if dilation == 1 else None
    if tile is None:
        padded = folded(outputs + (taps - 1) * dilation)
        windows = jnp.concatenate([padded[:, tap * dilation :][:, :outputs] for tap in range(taps)], axis=-1)
        rows = matmul(windows.reshape(batch * outputs, -1), kernel.reshape(-1, kernel.shape[-1]), precision)
        return rows.reshape(batch, outputs, -1)
    hop = tile - taps + 1
    hops = folded((math.ceil(outputs / hop) + 1) * hop).reshape(batch, -1, hop, kernel.shape[1])
    tiles = folded(tile)[:, None] if hop >= outputs else jnp.concatenate([hops[:, :-1], hops[:, 1:, : taps - 1]], 2)
    return _by_spectra(tiles, kernel, precision)[:, :outputs]


def _window(x: Tensor, before: int, length: int) -> Tensor:
    """`length` steps, starting `before` ahead of the first, with zeros outside."""
    return lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), (before, length - before - x.shape[1], 0), (0, 0, 0)])


def _by_spectra(tiles: Tensor, kernel: Tensor, precision: str) -> Tensor:
    batch, count, tile, channels = tiles.shape
    taps, _, filters = kernel.shape
    of_tile, of_kernel, back = _transforms(tile, taps)
    spectra = matmul(of_tile, jnp.moveaxis(tiles, 2, 0).reshape(tile, -1), precision)
    response = matmul(of_kernel, kernel.reshape(taps, -1), precision)
    mixed = matmul(spectra.reshape(-1, batch * count, channels), response.reshape(-1, channels, filters), precision)
    steps = matmul(back, mixed.reshape(len(mixed), -1), precision)
    return jnp.moveaxis(steps.reshape(-1, batch, count, filters), 0, 2).reshape(batch, -1, filters)


@cache
def _transforms(tile: int, taps: int) -> tuple[Array, ...]:
    """Real matrices A, G and B for which B((A tile) × (G kernel)) is the valid part of the convolution.

    They are a Fourier transform at half-integer frequencies, which pair up with none left over, and
    Gauss' three real multiplications for each complex one.
    """
    waves = np.exp(-2j * np.pi * np.outer(np.arange(tile // 2) + 0.5, np.arange(tile)) / tile)
    x, w, y = waves, waves[:, :taps].conj(), waves[:, : tile - taps + 1].conj().T * 2 / tile
    of_tile = np.concatenate([x.real + x.imag, x.real, x.imag])
    of_kernel = np.concatenate([w.real, w.imag - w.real, w.real + w.imag])
    back = np.concatenate([y.real - y.imag, -y.imag, -y.real], axis=1)
    return tuple(matrix.astype(np.float32) for matrix in (of_tile, of_kernel, back))


def _cheapest_tile(batch: int, outputs: int, taps: int, channels: int, filters: int) -> int | None:
    """None where plain windows cost less than any tile."""
    costs: dict[int | None, float] = {None: batch * outputs * taps * channels * (filters + _TRAFFIC * (taps > 1))}
    for tile in range(taps + taps % 2, _LONGEST_TILE + 1, 2):
        hop = tile - taps + 1
        # A tile may reach into the next hop, but not past it.
        if hop >= min(taps - 1, outputs):
            tiles, products = batch * math.ceil(outputs / hop), 1.5 * tile
            mixing = channels * filters * (tiles + taps + _TRAFFIC)
            transforms = tiles * (channels * (tile + 2 * _TRAFFIC) + filters * (hop + 2 * _TRAFFIC))
            costs[tile] = products * (mixing + transforms)
    return min(costs, key=costs.__getitem__)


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


def dropout(x: Tensor, keep: Tensor, seed: Tensor) -> Tensor:
    """Keras' dropout, mask for mask, with the rate as a run-time value.

    The mask of an element depends on its flat index alone, so padding a batch does not change it.
    """
    bits = threefry(seed, jnp.arange(x.size, dtype=jnp.uint32).reshape(x.shape))
    return jnp.where((bits >> 9) * 2.0**-23 < keep, x / keep, 0)


def threefry(seed: Tensor, counts: Tensor) -> Tensor:
    """JAX's random bits at these flat indices. On a CPU, JAX's own function makes a pass through memory for every four rounds."""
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
