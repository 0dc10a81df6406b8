"""The limits that a container, systemd or Slurm puts on this process, through control groups of version 1 or 2."""

import math
from collections.abc import Iterator
from pathlib import Path


def memory_limit(root: Path = Path("/")) -> float:
    """In bytes. Infinite if there is none."""
    names = "memory.max", "memory.high", "memory.limit_in_bytes"
    limits = [_read(group / name) for group in _groups("memory", root) for name in names]
    return min((int(limit) for limit in limits if limit.isdigit()), default=math.inf)


def cpu_quota(root: Path = Path("/")) -> float:
    """In cores. Infinite if there is none."""
    least = math.inf
    for group in _groups("cpu", root):
        text = _read(group / "cpu.max") or f"{_read(group / 'cpu.cfs_quota_us')} {_read(group / 'cpu.cfs_period_us')}"
        quota, _, period = text.partition(" ")
        if quota.isdigit() and period.isdigit():  # "max" and -1 stand for no quota.
            least = min(least, int(quota) / int(period))
    return least


def _groups(controller: str, root: Path) -> Iterator[Path]:
    """This process' group and all above it: Slurm limits the job, and runs its tasks in groups further down.

    A container may be told the host's path and see its own group at the top, where this also ends.
    """
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top, own = root / "sys/fs/cgroup" / (controllers and controller), Path(path.lstrip("/"))
            yield from (top / group for group in (own, *own.parents))


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
