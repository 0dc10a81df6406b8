"""The list of the samples that a model was trained or validated on, which is saved with it."""

import csv
import hashlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from cachetools import LRUCache, cached

from harness.core.files import digest
from harness.core.interface import Array, Values
from harness.data.splits import Split
from harness.tasks.base import Task
from harness.training.job import Job

FILE = "seen.csv"
_HEADER = ("id", "part", "digest")
_BLOCK = 256


def input_digest(values: Array) -> str:
    """Recognises a sample's input under any name. It does not give the values away."""
    return hashlib.sha256((values + 0).tobytes()).hexdigest()[:16]  # Adding makes -0.0 into 0.0.


def write_seen(job: Job, folder: Path) -> None:
    digests = _digests(job.task, job.spec.data, job.spec.axes)
    parts = {"training": job.train.ids, "validation": job.validation.ids if job.validation else []}
    with (folder / FILE).open("w", encoding="utf-8", newline="") as file:
        rows = ((name, part, digests[name]) for part, ids in parts.items() for name in ids)
        csv.writer(file, lineterminator="\n").writerows([_HEADER, *rows])


def seen_bytes(split: Split) -> int:
    """The size of the file for a model that is trained on this split."""
    validation, blank = split.held_out.get("validation"), input_digest(np.zeros(0))
    parts = {"training": split.train.ids, "validation": validation.ids if validation else []}
    lines = sum(len("".join(ids)) + len(ids) * len(f",{part},{blank}\n") for part, ids in parts.items())
    return len(",".join(_HEADER)) + 1 + lines


def read_seen(folder: Path) -> Iterator[dict[str, str]]:
    with (folder / FILE).open(encoding="utf-8", newline="") as file:
        yield from csv.DictReader(file)


@cached(LRUCache(maxsize=16), key=lambda task, data, axes: digest(task.name, data, axes))
def _digests(task: Task, data: str, axes: Values) -> dict[str, str]:
    """Of all the samples, since a worker's later trials need them too."""
    prepared, digests = task.prepared(data), list[str]()
    for start in range(0, len(prepared.ids), _BLOCK):
        rows = np.arange(start, min(start + _BLOCK, len(prepared.ids)))
        digests += map(input_digest, task.inputs(task.samples(prepared.arrays(), rows), axes))
    return dict(zip(prepared.ids, digests, strict=True))
