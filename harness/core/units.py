"""Quantities as people read and write them."""

import re
from collections.abc import Mapping
from decimal import Decimal

from harness.core.errors import InputError

# The default time between a trial's checkpoints.
CHECKPOINT_EVERY = "2m"
# The default size of a pack's parts.
PART_SIZE = "50MB"
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_PART = r"(\d{1,6}(?:\.\d{1,6})?) ?(min|[smhd]) ?"
_SIZE = re.compile(r"(\d{1,15}(?:\.\d{1,9})?|\.\d{1,9})\s*(?:([kmgt])(i?))?(?:b|bytes?)?")
_SMALLEST_SIZE = 10_000


def seconds_in(text: str, option: str) -> float:
    """A bare number is refused: Slurm would read it as minutes, and `timeout` as seconds."""
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text.lower()))
    if not re.fullmatch(f"(?:{_PART})+", text.lower().strip()) or not 0 < seconds <= 365 * 86400:
        raise InputError(f"{option}: give a time up to 365d with its unit, such as 90s, 45m or 5h30m, not '{text}'.")
    return seconds


def bytes_in(text: str, option: str) -> int:
    """MB and M are 1000² bytes, and MiB 1024², so a file of this size is within a limit written either way."""
    size = 0
    if match := _SIZE.fullmatch(text.lower().strip()):
        size = int(Decimal(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))
    if size < _SMALLEST_SIZE:
        raise InputError(f"{option}: give a size of 10kB or more, such as 500kB, 50MB or 1.5GiB, not '{text}'.")
    return size


def size_of(count: float) -> str:
    if count < 999_500:
        return f"{count / 1e3:.0f} kB"
    return f"{count / 1e6:.3g} MB" if count < 999_500_000 else f"{count / 1e9:.1f} GB"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 48 * 3600 else f"{seconds / 86400:.0f} days"


def point_in_words(values: Mapping[str, object]) -> str:
    """Hyperparameters with their values, as in `filters 16, dropout 0.25`."""
    shown = {name: f"{value:.3g}" if isinstance(value, float) else value for name, value in values.items()}
    return ", ".join(f"{name} {value}" for name, value in shown.items())
