"""Recognises a lack of memory in what a failed call has printed."""

import re

# A false match costs one more attempt, so the list includes errors that only usually mean it.
_SIGNS = [
    # Python, NumPy and C++.
    "MemoryError",
    "bad_alloc",
    # XLA, TensorFlow, PyTorch and CUDA.
    "RESOURCE_?EXHAUSTED",
    "out.of.memory",
    "failed to allocate",
    "DefaultCPUAllocator",
    "Dst tensor is not initialized",
    # cuBLAS, cuDNN and cuFFT allocate for themselves, and cannot start on a full GPU.
    r"CU\w+_ALLOC(ATION)?_FAILED",
    "CU(BLAS|DNN)_STATUS_(NOT_INITIALIZED|INTERNAL_ERROR)",
    "create cu(blas|dnn|fft)",
    "initialize BLAS",
    "(No|without) BLAS support",
    "DNN library initialization failed",
    # Each way to compute a convolution needs some workspace.
    "No algorithm worked",
    "unable to find (a valid cuDNN algorithm|an engine to execute)",
]
_ANY_SIGN = re.compile("|".join(_SIGNS), re.IGNORECASE)


def ran_out_of_memory(output: str) -> bool:
    return bool(_ANY_SIGN.search(output))
