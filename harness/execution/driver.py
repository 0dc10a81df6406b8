"""What the NVIDIA driver says of this machine's GPUs, and whether the locked CUDA packages support them."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

# From cuDNN's support matrix for CUDA 12, which is stricter than JAX's. docs/docker.md states them too.
LEAST_CAPABILITY, LEAST_DRIVER = "7.5", "525.60.13"
_BLACKWELL, _LEAST_BLACKWELL_DRIVER = "10.0", "570.26"
_FIELDS = "index,uuid,name,driver_version,memory.total,memory.free,compute_mode"


@dataclass(frozen=True)
class Card:
    """A line of nvidia-smi's answer, as text. It puts what it does not know in brackets, as in [N/A]."""

    index: str
    uuid: str
    name: str
    driver: str
    total_memory: str
    free_memory: str
    compute_mode: str
    capability: str = ""

    def __str__(self) -> str:
        return f"{self.name}, {self.total_memory}, {self.driver}"

    @property
    def free_share(self) -> float:
        free, total = _numbers(self.free_memory), _numbers(self.total_memory)
        return free[0] / total[0] if free and total else 1.0

    @property
    def takes_one_process(self) -> bool:
        """In exclusive-process mode it does, unless that process is NVIDIA's Multi-Process Service."""
        mps_control = Path(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"), "control")
        return self.compute_mode == "Exclusive_Process" and not os.access(mps_control, os.W_OK)


def listed_gpus() -> list[Card]:
    """Those that the driver reports, whether or not a backend can use them."""
    # A driver too old to know the compute capability refuses the whole query.
    lines = _query(f"{_FIELDS},compute_cap") or _query(_FIELDS)
    rows = [line.split(", ") for line in lines]
    return [Card(*row) for row in rows if len(row) in (7, 8)]


def card_of(gpu_id: str, name: str, cards: list[Card]) -> Card | None:
    """The card that a backend knows by this name, and CUDA_VISIBLE_DEVICES by this id."""
    alike = [card for card in cards if card.name == name]
    # CUDA numbers cards of different models fastest first, and nvidia-smi by their bus.
    same_order = len(alike) == len(cards) or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    matching = [card for card in alike if card.uuid.startswith(gpu_id) or (same_order and card.index == gpu_id)]
    return min(matching or alike, key=lambda card: card.free_share, default=None)


def unsupported(card: Card) -> str | None:
    """Names a card or driver that the locked CUDA packages do not support, and what to do about it."""
    capability, driver = _numbers(card.capability), _numbers(card.driver)
    if capability and capability < _numbers(LEAST_CAPABILITY):
        return (
            f"The {card.name} has compute capability {card.capability}, and cuDNN needs {LEAST_CAPABILITY} or more. "
            "Use a T4, an RTX 20-series card or a newer one."
        )
    least = _LEAST_BLACKWELL_DRIVER if capability >= _numbers(_BLACKWELL) else LEAST_DRIVER
    if driver and driver < _numbers(least):
        return f"The NVIDIA driver is {card.driver}, and CUDA 12 needs {least} or later for the {card.name}. Update it."
    return None


def _query(fields: str) -> list[str]:
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return []


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))
