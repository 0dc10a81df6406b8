"""Finds a kept model's folder, and checks that its files are as the run wrote them."""

import re
from pathlib import Path

from harness.core.entries import unchanged_source
from harness.core.errors import InputError, some
from harness.core.files import file_sha256
from harness.records.model import CODE, RECORD, Model
from harness.records.store import read_record

_FIX = "Copy the model's whole folder again."


def find_model(path: Path) -> tuple[Path, Model]:
    """The model's folder and record. If the path is that of a member, the record has only that member."""
    folder = path.resolve().parent if path.name == RECORD else path.resolve()
    if not path.exists():
        raise InputError(f"There is no model {path}. Give a folder that a run has left, <run>/models/<experiment id>.")
    if (folder / RECORD).is_file():
        return folder, _read(folder)
    if (folder.parent / RECORD).is_file():
        model = _read(folder.parent)
        if members := [member for member in model.members if member.folder == folder.name]:
            return folder.parent, model.model_copy(update={"members": members})
    inside = path / "models" if (path / "models").is_dir() else path
    found = sorted(str(record.parent) for depth in range(1, 7) for record in inside.glob("*/" * depth + RECORD))
    advice = f"Give one of {some(found)}." if found else "Give the whole folder <run>/models/<experiment id>."
    raise InputError(f"{path} is not a model's folder: it has no {RECORD}. {advice}")


def _read(folder: Path) -> Model:
    model = read_record(folder / RECORD, Model)
    if not model.members or not all(re.fullmatch(r"[\w.-]+", member.folder) for member in model.members):
        raise InputError(f"{folder / RECORD} does not name members inside its own folder. {_FIX}")
    return model


def require_intact(folder: Path, model: Model) -> None:
    code = folder / CODE / model.entry
    for member in model.members:
        for name, checksum in member.files.items():
            if file_sha256(path := _existing(folder / member.folder / name)) != checksum:
                raise InputError(f"{path} is damaged or was edited: its checksum is wrong. {_FIX}")
    _existing(code / "model.py")
    for source in {member.spec.entry_source for member in model.members}:
        if not unchanged_source(code, source):
            raise InputError(
                f"The code in {folder / CODE} is not what the model was trained with: a file was edited, added or "
                f"removed. {_FIX}"
            )


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise InputError(f"The model is incomplete: {path} is missing. {_FIX}")
    return path
