"""Whether a worker's backend has a GPU, and can compute on it. Only workers call these functions."""

import os

import numpy as np

from harness.training.engines import backend_gpus


def has_gpu() -> bool:
    """Both backends carry on with the CPU when CUDA fails to start."""
    try:
        return bool(backend_gpus(os.environ["KERAS_BACKEND"]))
    except (RuntimeError, AssertionError):  # JAX's two ways of finding no platform that it may use.
        return False


def convolve() -> None:
    """Raises unless a small convolution comes out right. On a GPU it needs the driver, the compiler and cuDNN."""
    rng = np.random.default_rng(0)
    # Small whole numbers are exact in every precision.
    images, kernel = (rng.integers(-3, 4, shape).astype(np.float32) for shape in [(2, 16, 16, 8), (3, 3, 8, 8)])
    if os.environ["KERAS_BACKEND"] == "jax":
        import jax

        layout = "NHWC", "HWIO", "NHWC"
        computed = jax.lax.conv_general_dilated(images, kernel, (1, 1), "VALID", dimension_numbers=layout)
    else:
        import tensorflow as tf

        computed = tf.nn.conv2d(images, kernel, 1, "VALID")
    windows = np.lib.stride_tricks.sliding_window_view(images, (3, 3), axis=(1, 2))
    # cuDNN may go through a transform, which rounds.
    if not np.allclose(computed, np.einsum("nyxihw,hwio->nyxo", windows, kernel), atol=0.5):
        raise ArithmeticError("A convolution came out wrong.")
