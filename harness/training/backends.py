"""Chooses a Keras backend and its settings. They are fixed at import, hence one worker for each choice."""

import os
import shutil
from importlib.util import find_spec

from harness.errors import InputError, unknown

BACKENDS = ("tensorflow", "jax")
ONEDNN = "TF_ENABLE_ONEDNN_OPTS"
# From this kernel width on, oneDNN computes a convolution's weight gradient about 80 times slower.
_SLOW_ONEDNN_WIDTH = 15
# Otherwise glibc hands TensorFlow's tensors back to the kernel after each step, and page faults double the time.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32), "MALLOC_TOP_PAD_": str(2**28)}


def choose_backend(requested: str | None = None) -> str:
    """JAX where it has CUDA and a GPU driver; otherwise TensorFlow, which is the faster on a CPU."""
    if requested := requested or os.environ.get("KERAS_BACKEND"):
        if requested not in BACKENDS:
            raise InputError(f"--backend or KERAS_BACKEND: {unknown('backend', requested, BACKENDS)}")
        if not find_spec(requested):
            raise InputError(f"The {requested} backend is not installed. Install it, or choose the other.")
        return requested
    jax_has_gpu = find_spec("jax_plugins") and shutil.which("nvidia-smi")
    return "jax" if jax_has_gpu or not find_spec("tensorflow") else "tensorflow"


def environment(backend: str, widest_kernel: int = 0) -> dict[str, str]:
    if backend == "jax":
        return {"KERAS_BACKEND": backend, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    return _KEEP_FREED_MEMORY | {
        "KERAS_BACKEND": backend,
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        ONEDNN: "0" if widest_kernel >= _SLOW_ONEDNN_WIDTH else "1",
    }
