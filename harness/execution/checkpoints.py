"""Unfinished trials on disk. Workers never touch them, so a trial can go on elsewhere."""

import json
import logging
import time
import zipfile
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from harness.core.files import atomic_file
from harness.training.job import Checkpoint, Job

# The last release that changed what a checkpoint holds. Those of any earlier one are not resumed.
_LAYOUT = "0.3.0"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoints:
    """`stage` names an engine and its settings. A trial goes on only in the stage that began it."""

    folder: Path
    # None saves none.
    seconds_between: float | None = None

    def attach(self, job: Job, stage: str) -> Job:
        resume = self._load(job.spec.key, stage)
        # A kill may come between a stopped trial's last checkpoint and its predictions.
        if resume and resume.epochs == job.spec.max_epochs:
            resume = None
        if resume:
            name = job.entry_folder.name
            log.info("A trial of %s on %s goes on after epoch %d.", name, job.spec.split, resume.epochs)
        elif job.continues and (earlier := self._load(job.continues, stage)):
            resume = replace(earlier, key=job.spec.key, seconds=0)  # The shorter trial has counted its own time.
        return replace(job, seconds_between_checkpoints=self.seconds_between, resume=resume)

    def save(self, checkpoint: Checkpoint, stage: str) -> None:
        about = {"writer": _writer(stage), "notes": checkpoint.notes, "seconds": checkpoint.seconds}
        with atomic_file(self._path(checkpoint.key)) as file:
            np.savez(file, allow_pickle=False, about=json.dumps(about), **checkpoint.arrays)

    def release(self, job: Job) -> None:
        """Removes those that a finished job has made needless. A longer trial may go on from one that `pauses`."""
        self.discard(job.continues, None if job.pauses else job.spec.key)

    def discard(self, *keys: str | None) -> None:
        for key in filter(None, keys):
            self._path(key).unlink(missing_ok=True)

    def sweep(self) -> None:
        """Removes the drafts that killed runs have left. A recent one may be another run's."""
        for draft in self.folder.glob(f".{'[0-9a-f]' * 32}.tmp"):
            with suppress(FileNotFoundError):
                if time.time() - draft.stat().st_mtime > 600:
                    draft.unlink()

    def _load(self, key: str, stage: str) -> Checkpoint | None:
        path = self._path(key)
        try:
            # Reading a member checks its CRC.
            with path.open("rb") as file, np.load(file) as stored:
                arrays = dict(stored)
            about = json.loads(arrays.pop("about").item())
        except FileNotFoundError:
            return None
        except (zipfile.BadZipFile, ValueError, EOFError, KeyError):
            log.warning("%s is damaged. Its trial starts again.", path)
            return None
        return Checkpoint(key, arrays, about["notes"], about["seconds"]) if about["writer"] == _writer(stage) else None

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.npz"


def _writer(stage: str) -> list[str]:
    return [stage, _LAYOUT, version("keras")]
