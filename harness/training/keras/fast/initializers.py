"""Keras' initial weights, value for value, without the compilation that JAX needs for each new shape.

For a network of twenty layers, those compilations take longer than that of its training step.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np
from jax.extend.random import define_prng_impl

from harness.training.keras import compat
from harness.training.keras.fast.operations import Tensor, threefry

_CHUNK = 2**17
# JAX's generator, from some way into its stream: a key is a seed and an offset. It is never seeded or split.
_FROM_OFFSET = define_prng_impl(
    key_shape=(3,),
    random_bits=lambda key, _bit_width, shape: threefry(key, key[2] + jnp.arange(*shape, dtype=jnp.uint32)),
    **dict.fromkeys(("seed", "split", "fold_in"), NotImplemented),
)


@cache
def initialize_in_chunks() -> None:
    compat.wrap_initializers_draws(lambda draw: partial(_in_chunks, draw))
    for kind, value in ((keras.initializers.Zeros, 0), (keras.initializers.Ones, 1)):
        kind.__call__ = staticmethod(partial(_filled, value))


def _in_chunks(draw: Callable[..., Tensor], shape: Any, seed: Any = None, **settings: Any) -> Tensor:
    """An element's random bits depend on its flat index alone, so chunks of one size can make up any shape."""
    seed, size = compat.draw_seed(seed), math.prod(shape)
    is_float32 = keras.backend.standardize_dtype(settings.get("dtype")) == "float32"
    if isinstance(seed, jax.core.Tracer) or not (size and is_float32) or any(map(np.ndim, settings.values())):
        return draw(shape, seed=seed, **settings)
    keys = (np.array([*np.asarray(seed), start], np.uint32) for start in range(0, size, _CHUNK))
    chunks = [draw((_CHUNK,), seed=jax.random.wrap_key_data(key, impl=_FROM_OFFSET), **settings) for key in keys]
    return jax.device_put(np.concatenate(chunks)[:size].reshape(shape))


def _filled(value: int, shape: Any, dtype: Any = None) -> Tensor:
    return jax.device_put(np.full(shape, value, keras.backend.standardize_dtype(dtype)))
