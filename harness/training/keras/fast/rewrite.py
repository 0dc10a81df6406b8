"""Swaps a model's layers for faster equals over the same weights, for as long as a step is being traced."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp
import keras
import numpy as np

from harness.core.interface import Array
from harness.training.keras import compat
from harness.training.keras.fast.operations import Tensor, convolve, dropout, largest, matmul, pool_by_reshaping

layers = keras.layers
_POOLS = {getattr(layers, f"{mode}Pooling{rank}D") for mode in ("Max", "Average") for rank in (1, 2, 3)}
_STEM_CONVOLUTIONS = (layers.Conv2D, layers.Conv3D)
_STEM_POOLS = (layers.MaxPooling2D, layers.MaxPooling3D)
# These never fall, so they can follow the pooling, on fewer numbers.
_MONOTONIC = {keras.activations.get(name) for name in ("linear", "relu", "leaky_relu", "elu", "tanh", "sigmoid")}


def ignores_padding(model: Any) -> bool:
    """Whether rows added to fill a batch can be kept from affecting the real ones."""
    if getattr(model, "activity_regularizer", None) is not None or "call" in vars(model):
        return False
    if type(model) is keras.Sequential and model.built:
        return all(map(ignores_padding, model.layers))
    if compat.is_functional(model):
        return all(map(ignores_padding, model.operations))
    activation = getattr(model, "activation", keras.activations.linear)
    keeps_rows_apart = type(model).__module__.startswith(compat.SAMPLE_BY_SAMPLE_MODULES)
    return keeps_rows_apart and activation.__module__.startswith("keras.")


def dropouts(model: Any) -> list[Any]:
    """The layers whose rates a compiled step takes as arguments. Build the model first: that may add some."""
    found = [layer for layer in compat.all_layers(model) if is_stock(layer, layers.Dropout)]
    return [layer for layer in found if 0 < layer.rate < 1 and layer.noise_shape is None]


@contextmanager
def rewritten(
    model: Any, keep: dict[Any, Tensor], real: Tensor | None, capacities: tuple[int, ...] | None, precision: str
) -> Iterator[None]:
    """`keep` maps dropout layers to one minus their rates, and `real` marks the rows of a padded batch that count.

    Without `capacities` for the stem, all convolutions stay direct.
    """
    changes: dict[Any, dict[str, Any]] = {}
    for layer in compat.all_layers(model):
        last = getattr(layer, "data_format", None) == "channels_last"
        if capacities is None and is_stock(layer, layers.Conv1D, *_STEM_CONVOLUTIONS):
            changes[layer] = {"convolution_op": partial(_rounded, layer.convolution_op, precision)}
        elif _is_simple_conv1d(layer):
            changes[layer] = {"call": partial(_convolve, layer, precision)}
        elif is_stock(layer, *_POOLS) and last and _can_reshape(layer):
            changes[layer] = {"call": partial(_pool, layer)}
        elif type(layer) is layers.BatchNormalization and real is not None:
            changes[layer] = {compat.MOMENTS_METHOD: partial(_moments, layer, real)}
    for layer, share in keep.items():
        changes[layer] = {"call": partial(_dropout, layer, share)}
    if capacities is not None and (blocks := find_blocks(model)):
        for block in blocks:
            changes[block.convolution] = changes[block.pool] = {"call": lambda inputs: inputs, **compat.NO_INPUT_CHECK}
        changes[blocks[0].convolution] = {"call": lambda inputs: run_blocks(blocks, capacities, inputs, precision)}
    with ExitStack() as patches:
        for layer, attributes in changes.items():
            patches.enter_context(compat.replaced(layer, **attributes))
        yield


def rewrites_convolutions(model: Any) -> bool:
    return bool(find_blocks(model)) or any(map(_is_simple_conv1d, compat.all_layers(model)))


def _is_simple_conv1d(layer: Any) -> bool:
    return is_stock(layer, layers.Conv1D) and layer.data_format == "channels_last" and layer.groups == 1


def _rounded(convolution: Callable[..., Tensor], precision: str, inputs: Tensor, kernel: Tensor) -> Tensor:
    return convolution(keras.ops.cast(inputs, precision), keras.ops.cast(kernel, precision)).astype(jnp.float32)


def _convolve(layer: Any, precision: str, inputs: Tensor) -> Tensor:
    kernel, x = map(keras.ops.convert_to_tensor, (layer.kernel, inputs))
    outputs = convolve(x, kernel, layer.strides[0], layer.dilation_rate[0], layer.padding, precision)
    return layer.activation(outputs + layer.bias.value if layer.use_bias else outputs)


def _can_reshape(layer: Any) -> bool:
    apart = all(size <= stride for size, stride in zip(layer.pool_size, layer.strides, strict=True))
    return apart and (layer.pool_mode == "max" or layer.padding == "valid")


def _pool(layer: Any, inputs: Tensor) -> Tensor:
    return pool_by_reshaping(inputs, layer.pool_mode, layer.pool_size, layer.strides, layer.padding)


def _dropout(layer: Any, keep: Tensor, inputs: Tensor, training: bool = False) -> Tensor:
    return dropout(inputs, keep, layer.seed_generator.next()) if training else inputs


def _moments(layer: Any, real: Tensor, inputs: Tensor, _mask: None) -> tuple[Tensor, Tensor]:
    axes = compat.reduction_axes(layer)
    weights = (real / real.mean()).reshape(-1, *[1] * (inputs.ndim - 1))
    mean = jnp.mean(inputs * weights, axes, keepdims=True)
    return mean.squeeze(axes), jnp.mean(jnp.square(inputs - mean) * weights, axes)


@dataclass(frozen=True)
class Block:
    """A convolution and a pooling of the stem, a model's opening blocks. They run only where the image is not blank.

    Far from a masked nodule, a block gives what it gives for an all-zero image. So that image is computed once,
    beside the places that differ from it. Features are rows of one table, and each place holds a row number.
    """

    convolution: Any
    pool: Any

    def geometry(self, axis: int) -> tuple[int, int, int, int]:
        """Along one axis: kernel width, padding before, pool width and outputs. An image has a depth of 1."""
        if axis == self.convolution.rank:
            return 1, 0, 1, 1
        width = self.convolution.kernel_size[axis]
        before = (width - 1) // 2 if self.convolution.padding == "same" else 0
        return width, before, self.pool.pool_size[axis], self.pool.output.shape[1 + axis]

    def sources(self, axis: int) -> Array:
        """The input that each output reads along an axis, by place in the pool and tap. Padding lies outside."""
        width, before, pool, outputs = self.geometry(axis)
        output, place, tap = np.ogrid[:outputs, :pool, :width]
        return np.asarray(output * pool + place + tap - before)

    def reached(self, marked: Array) -> Array:
        """Which outputs read a marked input: batch × height × width."""
        for axis in (0, 1):
            reads = (self.sources(axis)[..., None] == np.arange(marked.shape[1])).any(axis=(1, 2))
            marked = marked.swapaxes(1, 2) @ reads.T.astype(np.float32)
        return marked > 0


def is_stock(layer: Any, *kinds: type) -> bool:
    """Whether it computes just what one of these Keras classes does: it is no subclass, and has no `call` put in."""
    return type(layer) in kinds and "call" not in vars(layer)


def find_blocks(model: Any) -> list[Block]:
    """The blocks that follow the input in one unbranched line."""
    if not model.built or len(getattr(model, "inputs", ())) != 1 or None in model.inputs[0].shape[1:]:
        return []
    line = compat.opening_layers(model)
    # Blank stays blank under a mere change of scale.
    if line and is_stock(line[0], layers.Rescaling) and not np.any(line[0].offset):
        del line[0]
    blocks = []
    for convolution, pool in zip(line[::2], line[1::2], strict=False):
        if not (_is_simple_convolution(convolution) and _is_simple_pool(pool)):
            break
        blocks.append(Block(convolution, pool))
    return blocks


def _is_simple_convolution(layer: Any) -> bool:
    return (
        is_stock(layer, *_STEM_CONVOLUTIONS)
        and {*layer.strides, *layer.dilation_rate, layer.groups} == {1}
        and layer.data_format == "channels_last"
        and layer.activation in _MONOTONIC
        and layer.activity_regularizer is None
    )


def _is_simple_pool(layer: Any) -> bool:
    return (
        is_stock(layer, *_STEM_POOLS)
        and (layer.strides, layer.padding, layer.data_format) == (layer.pool_size, "valid", "channels_last")
        and layer.activity_regularizer is None
    )


def occupancy(blocks: list[Block], inputs: Array) -> Array:
    """How many of each block's places have to be computed: samples × blocks."""
    counts = np.zeros((len(inputs), len(blocks)), int)
    if blocks:
        marked = _not_blank(inputs)
        for level, block in enumerate(blocks):
            marked = block.reached(marked)
            counts[:, level] = marked.sum(axis=(1, 2))
    return counts


def run_blocks(blocks: list[Block], capacities: tuple[int, ...], x: Tensor, precision: str) -> Tensor:
    """The last pooling's output. No block may have more places to compute than its capacity."""
    batch, height, width = x.shape[:3]
    marked = _not_blank(x)
    # Row 0 is padding, and image 0 is the blank one.
    table = jnp.pad(x.reshape(batch * height * width, -1), [(1, 0), (0, 0)])
    rows = jnp.pad(1 + jnp.arange(batch * height * width).reshape(marked.shape), [(1, 0), (0, 0), (0, 0)])
    for block, capacity in zip(blocks, capacities, strict=True):
        marked = block.reached(marked)
        wanted = jnp.pad(marked, [(1, 0), (0, 0), (0, 0)], constant_values=True)
        places = jnp.nonzero(wanted, size=marked[0].size + capacity)
        table = jnp.pad(_run_block(block, table, rows, places, precision), [(1, 0), (0, 0)])
        numbers = jnp.cumsum(wanted).reshape(wanted.shape)
        rows = jnp.where(wanted, numbers, numbers[:1])
    return _take(table, rows[1:]).reshape(batch, *blocks[-1].pool.output.shape[1:])


def _not_blank(x: Tensor) -> Tensor:
    return x.reshape(*x.shape[:3], -1).any(axis=-1)


def _take(table: Tensor, rows: Tensor) -> Tensor:
    return table.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _run_block(block: Block, table: Tensor, rows: Tensor, places: tuple[Tensor, ...], precision: str) -> Tensor:
    image, top, left = places
    down = jnp.asarray(block.sources(0))[top].transpose(1, 0, 2)[:, None, :, :, None]
    across = jnp.asarray(block.sources(1))[left].transpose(1, 0, 2)[None, :, :, None, :]
    read = rows.at[image[:, None, None], down, across].get(mode="fill", fill_value=0, wrap_negative_indices=False)
    weights = _with_depth_in_channels(block)
    outputs = matmul(
        jnp.concatenate([_take(table, tap) for tap in read.reshape(-1, math.prod(read.shape[3:])).T], axis=1),
        weights,
        precision,
    )
    _, _, pool_depth, depth = block.geometry(2)
    outputs = largest(outputs.reshape(-1, len(image), outputs.shape[-1]), (0,))
    outputs = largest(outputs.reshape(len(image), pool_depth, depth, -1), (1,))
    layer = block.convolution
    return layer.activation(outputs + layer.bias.value if layer.use_bias else outputs).reshape(len(image), -1)


def _with_depth_in_channels(block: Block) -> Tensor:
    """A matrix from an in-plane window at every depth to the depths that the pool keeps."""
    layer = block.convolution
    kernel = keras.ops.convert_to_tensor(layer.kernel)
    kernel = kernel.reshape(*kernel.shape[:2], -1, *kernel.shape[-2:])
    depth = math.prod(layer.input.shape[3:-1])
    reads = (block.sources(2)[..., None] == np.arange(depth)).astype(np.float32)
    banded = jnp.einsum("hwtcf,optd->hwdcpof", kernel, reads, precision="highest")
    return banded.reshape(math.prod(banded.shape[:4]), -1)
