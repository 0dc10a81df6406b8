"""Conv1D as matrix products: over windows, or over tiles in a Fourier or Winograd transform."""

import math
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from harness.core.interface import Array
from harness.training.keras.fast.operations import Tensor, matmul

# Writing a number to memory and reading it back takes as long as about this many multiplications.
_TRAFFIC = 64
_LONGEST_TILE = 128
# Where Winograd's transforms evaluate a tile, and infinity. Each further point would magnify rounding more.
_POINTS = (0, 1, -1, 2, -1 / 2, -2, 1 / 2)


class Transforms(NamedTuple):
    """Real matrices for which back((of_tile tile) × (of_kernel kernel)) is the valid part of a convolution."""

    of_tile: Array
    of_kernel: Array
    back: Array
    magnifies_rounding: bool = False


def convolve(
    x: Tensor, kernel: Tensor, stride: int, dilation: int, padding: str, precision: str, or_direct: bool = False
) -> Tensor:
    """Keras' Conv1D before bias and activation. With `or_direct`, it is left to XLA where that is cheaper on a CPU."""
    batch, length, _ = x.shape
    span = (len(kernel) - 1) * dilation + 1
    if padding == "causal":
        before, after = span - 1, 0
    else:
        [(before, after)] = lax.padtype_to_pads([length], [span], [stride], padding.upper())
    outputs = (before + length + after - span) // stride + 1

    direct_cost = _direct_cost(batch * outputs, *kernel.shape) if or_direct and precision == "float32" else math.inf
    as_written = kernel, stride, dilation, (before, after)

    # On a short input, the outer taps meet nothing but padding.
    first = max(0, -(((outputs - 1) * stride - before) // dilation))
    kernel, before = kernel[first : (before + length - 1) // dilation + 1], before - first * dilation

    # With `stride` steps folded into channels, a strided convolution is a shorter one of stride 1.
    # A kernel that is shorter than its stride reads only some of them.
    taps, read = math.ceil(len(kernel) / stride), min(stride, len(kernel))
    kernel = jnp.pad(kernel, [(0, taps * read - len(kernel)), (0, 0), (0, 0)]).reshape(taps, -1, kernel.shape[-1])

    def folded(steps: int) -> Tensor:
        window = _window(x, before, steps * stride).reshape(batch, steps, stride, -1)
        return window[:, :, :read].reshape(batch, steps, -1)

    _, channels, filters = kernel.shape
    cost = partial(_cost, batch, outputs, taps, channels, filters)
    transforms = min([None, *(_usable_transforms(outputs, taps, precision) if dilation == 1 else [])], key=cost)
    if taps > 1 and direct_cost < cost(transforms):
        return direct_convolution(x, *as_written)
    if transforms is None:
        padded = folded(outputs + (taps - 1) * dilation)
        windows = jnp.concatenate([padded[:, tap * dilation :][:, :outputs] for tap in range(taps)], axis=-1)
        rows = matmul(windows.reshape(batch * outputs, -1), kernel.reshape(-1, kernel.shape[-1]), precision)
        return rows.reshape(batch, outputs, -1)
    tile, hop = transforms.of_tile.shape[1], len(transforms.back)
    hops = folded((math.ceil(outputs / hop) + 1) * hop).reshape(batch, -1, hop, kernel.shape[1])
    tiles = folded(tile)[:, None] if hop >= outputs else jnp.concatenate([hops[:, :-1], hops[:, 1:, : taps - 1]], 2)
    return _transformed(tiles, kernel, transforms, precision)[:, :outputs]


@partial(jax.jit, static_argnums=(2, 3, 4))
def direct_convolution(x: Tensor, kernel: Tensor, stride: int, dilation: int, padding: tuple[int, int]) -> Tensor:
    """Under `jit`, it keeps its name in a lowered step, which tells it from the convolutions that no rule covers."""
    layout = "NWC", "WIO", "NWC"
    return lax.conv_general_dilated(x, kernel, [stride], [padding], rhs_dilation=[dilation], dimension_numbers=layout)


def has_other_convolutions(lowered: str) -> bool:
    """Whether a step's StableHLO has a convolution that `convolve` has not chosen."""
    functions = lowered.split("func.func ")
    chosen = f"private @{direct_convolution.__name__}"
    return any("stablehlo.convolution" in text and not text.startswith(chosen) for text in functions)


def _window(x: Tensor, before: int, length: int) -> Tensor:
    """`length` steps, starting `before` ahead of the first, with zeros outside."""
    return lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), (before, length - before - x.shape[1], 0), (0, 0, 0)])


def _transformed(tiles: Tensor, kernel: Tensor, transforms: Transforms, precision: str) -> Tensor:
    batch, count, tile, channels = tiles.shape
    taps, _, filters = kernel.shape
    # In TF32, each transform would add as much error as a whole direct convolution has.
    inputs = matmul(transforms.of_tile, jnp.moveaxis(tiles, 2, 0).reshape(tile, -1), precision, False)
    weights = matmul(transforms.of_kernel, kernel.reshape(taps, -1), precision, False)
    inputs, weights = inputs.reshape(-1, batch * count, channels), weights.reshape(-1, channels, filters)
    mixed = matmul(inputs, weights, precision, not transforms.magnifies_rounding)
    steps = matmul(transforms.back, mixed.reshape(len(mixed), -1), precision, False)
    return jnp.moveaxis(steps.reshape(-1, batch, count, filters), 0, 2).reshape(batch, -1, filters)


@cache
def _fourier(tile: int, taps: int) -> Transforms:
    """Half-integer frequencies pair up with none left over, and a complex product takes Gauss' three real ones."""
    waves = np.exp(-2j * np.pi * np.outer(np.arange(tile // 2) + 0.5, np.arange(tile)) / tile)
    x, w, y = waves, waves[:, :taps].conj(), waves[:, : tile - taps + 1].conj().T * 2 / tile
    of_tile = np.concatenate([x.real + x.imag, x.real, x.imag])
    of_kernel = np.concatenate([w.real, w.imag - w.real, w.real + w.imag])
    back = np.concatenate([y.real - y.imag, -y.imag, -y.real], axis=1)
    return Transforms(of_tile.astype(np.float32), of_kernel.astype(np.float32), back.astype(np.float32))


@cache
def _winograd(tile: int, taps: int) -> Transforms:
    """Polynomials are multiplied at real points, which takes one product for each step of the tile."""

    def values(terms: int) -> Array:
        return np.vstack([np.vander(_POINTS[: tile - 1], terms, increasing=True), np.eye(terms)[-1]], dtype=np.float32)

    return Transforms(np.linalg.inv(values(tile)).T, values(taps), values(tile - taps + 1).T, magnifies_rounding=True)


def _usable_transforms(outputs: int, taps: int, precision: str) -> list[Transforms]:
    # A tile may reach into the next hop, but not past it.
    tiles = [tile for tile in range(taps, _LONGEST_TILE + 1) if tile - taps + 1 >= min(taps - 1, outputs)]
    fourier = [_fourier(tile, taps) for tile in tiles if tile % 2 == 0]
    winograd = [_winograd(tile, taps) for tile in tiles if 1 < tile <= len(_POINTS) + 1 and precision == "float32"]
    return fourier + winograd


def _cost(batch: int, outputs: int, taps: int, channels: int, filters: int, transforms: Transforms | None) -> float:
    """In multiplications, over transformed tiles or else over plain windows."""
    if transforms is None:
        return batch * outputs * taps * channels * (filters + 2 * _TRAFFIC * (taps > 1))
    (products, tile), hop = transforms.of_tile.shape, len(transforms.back)
    tiles = batch * math.ceil(outputs / hop)
    mixing = channels * filters * (tiles + taps + _TRAFFIC)
    return products * (mixing + tiles * (channels * (tile + 2 * _TRAFFIC) + filters * (hop + 2 * _TRAFFIC)))


def _direct_cost(places: int, taps: int, channels: int, filters: int) -> float:
    """In the unit of `_cost`, as fitted to timings on a CPU. XLA is slow on a large kernel with few places to apply it.

    So few channels are a model's input, whose gradient is not needed.
    """
    return taps * channels * filters * ((1.5 if channels < 16 else 2.5) * places + 2000)
