"""What training runs on, and how much work that can hold at once."""

import math
import os
from dataclasses import dataclass, replace
from typing import Self

import psutil

from harness.core.cgroups import memory_limit
from harness.execution.driver import Card, card_of, listed_gpus, unsupported
from harness.training.engines import backend_gpus, cores, cpu_name
from harness.training.job import Shape

_GB = 2**30
# Unless the user sets a limit. Without NVIDIA's Multi-Process Service, the workers of a GPU take turns on it.
_MOST_WORKERS_ON_CPU, _MOST_WORKERS_ON_GPU = 8, 8
# What the largest built-in trial needs, with room to spare.
_RAM_PER_WORKER, _GPU_MEMORY_PER_WORKER = 6 * _GB, 5 * _GB
# Beyond this many samples in a step, a GPU should gain nothing from more trials in it.
_SAMPLES_PER_STEP = 1024
VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Gpu:
    # As CUDA_VISIBLE_DEVICES takes it.
    id: str
    name: str
    # What JAX may use, of the memory that was free. TensorFlow does not tell, and 0 stands for that.
    memory: int = 0
    # The one that found it.
    backend: str | None = None
    takes_one_process: bool = False
    # Why it cannot train, if the card or its driver is too old.
    problem: str | None = None

    def __str__(self) -> str:
        return f"GPU {self.id} ({self.name})"


@dataclass(frozen=True)
class Device:
    """A machine's CPU, or one of its GPUs with a share of its cores and RAM."""

    cores: int
    ram: int
    gpu: Gpu | None = None
    # The user's limit, in place of the default.
    most_workers: int | None = None

    @property
    def name(self) -> str:
        return self.gpu.name if self.gpu else cpu_name(self.cores)

    @property
    def visibility(self) -> dict[str, str]:
        """The environment that keeps a worker to its GPU."""
        return {VISIBLE_GPUS: self.gpu.id} if self.gpu else {}

    @property
    def workers(self) -> int:
        """With several, one builds and compiles its next trial while the others compute."""
        most = self.most_workers or (_MOST_WORKERS_ON_GPU if self.gpu else _MOST_WORKERS_ON_CPU)
        if self.gpu:
            most = 1 if self.gpu.takes_one_process else min(most, self.gpu.memory // _GPU_MEMORY_PER_WORKER)
        return max(1, min(self.cores, self.ram // _RAM_PER_WORKER, most))

    def width(self, shape: Shape, trials: int) -> int:
        """How many of these trials to step together: as many as fit, in even turns."""
        memory = self.gpu.memory if self.gpu else 0
        most = max(1, min(memory // self.workers // shape.bytes, _SAMPLES_PER_STEP // shape.batch_size))
        return math.ceil(trials / math.ceil(trials / most))

    def one_of(self, devices: int) -> Self:
        return replace(self, cores=max(1, self.cores // devices), ram=self.ram // devices)


def this_machine() -> Device:
    return Device(cores(), int(min(psutil.virtual_memory().total, memory_limit())))


def describe(backend: str) -> list[Device]:
    """Each GPU, or else the CPU. It runs in a worker, so that the answer is what the backend sees."""
    cards = listed_gpus()  # Before the backend takes any of their memory.
    machine, found = this_machine(), backend_gpus(backend)
    # A scheduler may have chosen the GPUs, and the backend counts only those.
    ids = os.environ[VISIBLE_GPUS].split(",") if VISIBLE_GPUS in os.environ else map(str, range(len(found)))
    gpus = [Gpu(number.strip(), name, memory, backend) for number, (name, memory) in zip(ids, found, strict=False)]
    return [replace(machine, gpu=_as_listed(gpu, cards)).one_of(len(gpus)) for gpu in gpus] or [machine]


def _as_listed(gpu: Gpu, cards: list[Card]) -> Gpu:
    """Adds what only the driver knows. JAX's limit is a share of all the memory, whoever holds it."""
    if not (card := card_of(gpu.id, gpu.name, cards)):
        return gpu
    memory = int(gpu.memory * card.free_share)
    return replace(gpu, memory=memory, takes_one_process=card.takes_one_process, problem=unsupported(card))
