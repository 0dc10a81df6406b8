"""Chooses an engine, a Keras backend and its settings. They are fixed at import, hence one worker for each choice."""

import ast
import math
import os
import platform
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from harness.core.cgroups import cpu_quota
from harness.core.entries import Source
from harness.core.errors import InputError, unknown
from harness.core.files import cache_folder
from harness.core.imports import parse
from harness.records.trial import FULL_PRECISION, Provenance, Trial

_TENSORFLOW_ASKED = "TensorFlow was asked for, and the fast engine runs on JAX."
_USES_KERAS = re.compile(rb"keras(?!_tuner)|tensorflow")
# Packages whose networks are not Keras models, each with the library whose trainer takes them.
_OTHER_LIBRARIES = dict.fromkeys(("timm", "torch", "torchaudio", "torchvision"), "torch")
# Engines and backends apply to Keras models alone.
_KERAS_ENGINES = ("fast", "fit")
KERAS_BACKENDS = ("tensorflow", "jax")
ONEDNN = "TF_ENABLE_ONEDNN_OPTS"
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
# From this kernel width on, oneDNN computes a convolution's weight gradient about 80 times slower.
_SLOW_ONEDNN_WIDTH = 15
# Otherwise glibc hands tensors back to the kernel after each step, and page faults double the time.
_KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**32),
    "MALLOC_TOP_PAD_": str(2**28),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
# Either library would take most of the GPU at its first operation, and an entry may use one beside the other.
_GPU_MEMORY_ON_DEMAND = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
# A waiting thread of PyTorch spins 300,000 times by default, on the core that another worker needs.
_SHARE_CORES = {"GOMP_SPINCOUNT": "1000"}
_CACHE_SETTINGS = {
    # Every new worker compiles the same small programs, which JAX would not keep by default.
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    # Processes that share XLA's autotune cache crash each other. A cached program holds its tuned kernels anyway.
    "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES": "none",
}


@dataclass(frozen=True)
class Stage:
    """One way to try a job. A job that fails in one stage goes on to the next."""

    # Labels its checkpoints: a trial resumes only in the stage that began it.
    name: str
    # Of its worker processes.
    environment: dict[str, str] = field(hash=False)
    # Whether a call needs the device to itself.
    whole_device: bool
    # Whether jobs of one shape may be stepped together.
    groups: bool
    engine: str
    precision: str = FULL_PRECISION


@dataclass(frozen=True)
class Engine:
    # "fast" or "fit", as the user chooses for Keras models. For any other network, `for_entry` names its library.
    name: str
    # Of the plain engine, which also takes what the fast one cannot.
    backend: str
    # Of the fast engine's matrix products.
    precision: str = FULL_PRECISION
    # Why the plain engine stands in for the fast one.
    fallback: str | None = None
    # "auto" takes the GPUs if there are any; "gpu" insists on them.
    device: str = "auto"
    # Which of "engine" and "backend" the user has named. Trials that another has stored do not serve then.
    named: tuple[str, ...] = ()
    # The user's limit on the workers of each device.
    workers: int | None = None

    def __str__(self) -> str:
        return f"the fast engine in {self.precision}" if self.name == "fast" else f"the plain engine and {self.backend}"

    @property
    def main_backend(self) -> str:
        return "jax" if self.name == "fast" else self.backend

    @property
    def trainer(self) -> str:
        """As `Trial.trainer`."""
        return f"{self.name}-{self.main_backend}-{self.precision}"

    def stages(self, widest_kernel: int = 0) -> list[Stage]:
        """The ways to try a job, in order."""
        settings = environment(self.backend, widest_kernel)
        plain = Stage(f"fit-{self.backend}", settings, whole_device=True, groups=False, engine="fit")
        name = f"fast-{self.precision}"
        settings = environment("jax") | compilation_cache() | _CACHE_SETTINGS | _SHARE_CORES
        if self.name not in _KERAS_ENGINES:  # In the fast engine's workers, which are running already.
            return [Stage(self.name, settings, whole_device=False, groups=False, engine="fit")]
        fast = Stage(name, settings, whole_device=False, groups=True, engine="fast", precision=self.precision)
        return [fast, plain] if self.name == "fast" else [plain]

    def for_entry(self, folder: Path) -> Self:
        """Spares an entry that does not use Keras the import of TensorFlow, unless the user has named a backend.

        Its worker still needs a backend, since Keras Tuner imports Keras. Other libraries have one way to train.
        """
        files = _code_of(folder)
        libraries = [_OTHER_LIBRARIES[name] for name in _imported_packages(files) if name in _OTHER_LIBRARIES]
        if libraries and not imports_keras(folder):
            return replace(self, name=libraries[0], backend="jax", precision=FULL_PRECISION, fallback=None)
        if self.backend == "jax" or "backend" in self.named:
            return self
        return self if any(_USES_KERAS.search(path.read_bytes()) for path in files) else replace(self, backend="jax")

    def like(self, trials: Sequence[Trial]) -> Self:
        """The engine that trained these trials, since the backends draw different random numbers."""
        origin = max(trials, key=lambda trial: trial.precision != FULL_PRECISION).provenance
        if origin is None or origin.backend not in KERAS_BACKENDS:
            return self
        precision = origin.precision if origin.engine == "fast" else FULL_PRECISION
        return replace(self, name=origin.engine, backend=origin.backend, precision=precision, named=("backend",))

    def accepts(self, stored: Trial) -> bool:
        """Whether a stored trial answers what the user has asked for."""
        origin = stored.provenance
        if origin is None or origin.backend not in KERAS_BACKENDS:
            return True
        if "backend" in self.named and origin.backend != self.backend:
            return False
        if self.name == "fast" and origin.settings.get("fallback") not in (None, _TENSORFLOW_ASKED):
            return True  # The fast engine has tried it, and would hand it to the plain one again.
        return stored.precision == self.precision and ("engine" not in self.named or origin.engine == self.name)

    def would_train_as(self, origin: Provenance) -> bool:
        """Whether its trials go the way that one with this origin went. Only a Keras model has several."""
        if origin.backend not in KERAS_BACKENDS:
            return True
        # A trial that fell back to the plain engine was one that the fast engine had been asked for.
        asked_for = "fast" if self.fallback else self.name
        return ("fast" if "fallback" in origin.settings else origin.engine) == asked_for

    @property
    def visibility(self) -> dict[str, str]:
        return NO_GPU if self.device == "cpu" else {}


def imports_keras(folder: Path) -> bool:
    """Whether the entry in this folder does, so that the choice of an engine matters to it."""
    return any(_USES_KERAS.search(name.encode()) for name in _imported_packages(_code_of(folder)))


def _code_of(folder: Path) -> list[Path]:
    return [path for path in Source.of(folder).files.values() if path.suffix == ".py"]


def _imported_packages(files: Sequence[Path]) -> Iterator[str]:
    for node in (node for tree in map(parse, files) if tree for node in ast.walk(tree)):
        match node:
            case ast.Import(aliases):
                yield from (alias.name.partition(".")[0] for alias in aliases)
            case ast.ImportFrom(str() as module):
                yield module.partition(".")[0]


def choose_engine(
    name: str | None, backend: str | None, precision: str | None, device: str = "auto", workers: int | None = None
) -> Engine:
    backend, device = backend or os.environ.get("KERAS_BACKEND"), "gpu" if device == "cuda" else device
    named = tuple(option for option, value in (("engine", name), ("backend", backend)) if value)
    name = name or "fast"
    for option, kind, value, valid in [
        ("--engine", "engine", name, _KERAS_ENGINES),
        ("--backend or KERAS_BACKEND", "backend", backend or "jax", KERAS_BACKENDS),
        ("--precision", "precision", precision or "float32", ("float32", "bfloat16")),
        ("--device or HARNESS_DEVICE", "device", device, ("auto", "cpu", "gpu")),
    ]:
        if value not in valid:
            raise InputError(f"{option}: {unknown(kind, value, valid)}")
    if backend and not find_spec(backend):
        raise InputError(f"The {backend} backend is not installed. Install it, or choose the other.")
    engine = Engine(name, backend or plain_backend(device), device=device, named=named, workers=_worker_limit(workers))
    if name == "fast" and backend != "tensorflow":
        return replace(engine, precision=precision or Engine.precision)
    if precision == "bfloat16":
        raise InputError("--precision: only the fast engine, on JAX, computes in bfloat16. Leave it out.")
    return replace(engine, name="fit", fallback=_TENSORFLOW_ASKED if name == "fast" else None)


def _worker_limit(given: int | None) -> int | None:
    text = os.environ.get("HARNESS_WORKERS", "") if given is None else str(given)
    if text and not (text.isdecimal() and int(text)):
        raise InputError(f"--workers or HARNESS_WORKERS: give a whole number from 1, not '{text}'.")
    return int(text) if text else None


def cores() -> int:
    return math.ceil(min(len(os.sched_getaffinity(0)), cpu_quota()))


def cpu_name(count: int) -> str:
    return f"{count} CPU core{'s' * (count > 1)} ({platform.machine()})"


def backend_gpus(backend: str) -> list[tuple[str, int]]:
    """The name and usable bytes of each, or 0 where the backend does not tell. Only a worker may call it."""
    if backend == "jax":
        import jax

        found = jax.local_devices() if jax.default_backend() != "cpu" else []
        return [(gpu.device_kind, gpu.memory_stats()["bytes_limit"]) for gpu in found]
    import tensorflow as tf

    found = tf.config.list_physical_devices("GPU")
    return [(tf.config.experimental.get_device_details(gpu).get("device_name", "GPU"), 0) for gpu in found]


def has_nvidia_driver() -> bool:
    return bool(shutil.which("nvidia-smi")) or Path("/dev/nvidiactl").exists()


def was_given_a_gpu() -> bool:
    """In a worker, whether its trials are meant to train on a GPU."""
    return os.environ.get("CUDA_VISIBLE_DEVICES", "") not in ("", "-1") and has_nvidia_driver()


def plain_backend(device: str) -> str:
    """JAX where it has CUDA and a GPU driver; otherwise TensorFlow, which is the faster on a CPU."""
    jax_has_gpu = device != "cpu" and find_spec("jax_plugins") and has_nvidia_driver()
    return "jax" if jax_has_gpu or not find_spec("tensorflow") else "tensorflow"


def environment(backend: str, widest_kernel: int = 0) -> dict[str, str]:
    settings = _KEEP_FREED_MEMORY | _GPU_MEMORY_ON_DEMAND | {"KERAS_BACKEND": backend}
    if backend == "jax":
        return settings
    return settings | {ONEDNN: "1" if has_avx512() and widest_kernel < _SLOW_ONEDNN_WIDTH else "0"}


@cache
def has_avx512() -> bool:
    """Without it, oneDNN trains 3D convolutions up to 35 times slower than TensorFlow's own code."""
    return "avx512f" in Path("/proc/cpuinfo").read_text()


def compilation_cache() -> dict[str, str]:
    return {"JAX_COMPILATION_CACHE_DIR": str(cache_folder() / "compiled")}
