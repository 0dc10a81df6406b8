"""Trained models that may yet win. Each is a folder, named by `trial_name`."""

import hashlib
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from harness.core.files import write_atomically
from harness.records.model import Member, trial_name
from harness.records.trial import Trial
from harness.training.job import SavedModel

# It is written last, so a candidate that has it is whole.
_MEMBER = "member.json"


class Candidates:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __contains__(self, name: str) -> bool:
        return (self._folder / name / _MEMBER).exists()

    def __getitem__(self, name: str) -> Member:
        return Member.model_validate_json((self._folder / name / _MEMBER).read_bytes())

    def add(self, stored: Trial, trained: Trial, saved: SavedModel) -> None:
        """`saved` is the model of `trained`, which is the stored trial or another training of it."""
        assert trained.provenance
        gaps = (abs(values.array() - trained.predictions[part].array()) for part, values in stored.predictions.items())
        member = Member(
            spec=stored.spec,
            provenance=trained.provenance,
            files={name: hashlib.sha256(content).hexdigest() for name, content in sorted(saved.files.items())},
            trial=trial_name(stored),
            difference=max(float(gap.max()) for gap in gaps),
        )
        for name, content in saved.files.items():
            write_atomically(self._folder / member.trial / name, content)
        self._complete(member)

    def copy_in(self, member: Member, source: Path) -> None:
        shutil.copytree(source, self._folder / member.trial, dirs_exist_ok=True)
        self._complete(member)

    def move_in(self, member: Member, source: Path) -> None:
        self.discard([member.trial])
        self._folder.mkdir(exist_ok=True)
        write_atomically(source / _MEMBER, member.model_dump_json())
        source.rename(self._folder / member.trial)

    def move_out(self, name: str, target: Path) -> None:
        shutil.rmtree(target, ignore_errors=True)  # What is left of a member that has lost a file.
        (self._folder / name).rename(target)
        (target / _MEMBER).unlink()

    def discard(self, names: Iterable[str]) -> None:
        for name in names:
            (self._folder / name / _MEMBER).unlink(missing_ok=True)
            shutil.rmtree(self._folder / name, ignore_errors=True)

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            self._folder.rmdir()

    def _complete(self, member: Member) -> None:
        write_atomically(self._folder / member.trial / _MEMBER, member.model_dump_json())
