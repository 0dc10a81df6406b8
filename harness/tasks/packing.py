"""Packs a task's prepared data, and makes unpacked data what later runs use."""

import logging
from collections.abc import Sequence
from pathlib import Path

from harness.core.errors import InputError
from harness.data.packs import Manifest, intact_packs, read_pack, write_pack
from harness.data.prepared import Prepared
from harness.tasks import all_tasks, get_task
from harness.tasks.base import Task
from harness.tasks.preparation import use_unpacked

log = logging.getLogger(__name__)


def pack(task: Task, prepared: Prepared, sources: Sequence[Path], folder: Path, part_size: int) -> Manifest:
    """The task's tables of metadata go along, from whichever of the `sources` has them."""
    try:
        tables = task.tables(sources)
    except InputError as error:
        log.warning("The pack will have no metadata, which runs do not need. %s", error)
        tables = []
    return write_pack(prepared, tables, folder, part_size)


def unpack(place: Path) -> list[tuple[Prepared, Manifest]]:
    unpacked = []
    for path, manifest in intact_packs(place, [task.name for task in all_tasks()]).items():
        task = get_task(manifest.task)
        prepared = read_pack(path, manifest)
        use_unpacked(task, prepared)
        unpacked.append((prepared, manifest))
    return unpacked
