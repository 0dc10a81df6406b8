"""Writes a new entry from a template, with a matrix that runs it."""

import json
import os
import re
from pathlib import Path

from harness.core.documents import LONGEST_NAME, NAME_PATTERN
from harness.core.entries import entry_folders
from harness.core.errors import InputError, unknown
from harness.core.files import BENCHMARKS, write_atomically
from harness.tasks import get_task, main_track

KINDS = ("keras", "sklearn", "torch")
_CARD = """\
name: {name}
tasks: [{task}]
credit: ""       # who made it
description: ""  # one sentence, shown on the leaderboard
"""
_MATRIX = """\
tracks: {track}
groups:
  - entries: {name}
    search: none  # or grid, or {{method: bayesian, trials: 10}}
    seeds: [0]

  - entries: {baseline}
"""


def require_new_name(name: str) -> None:
    """Refuses a malformed name, and a built-in one: results with that name would pass for the built-in entry's."""
    if not re.fullmatch(NAME_PATTERN, name) or len(name) > LONGEST_NAME:
        raise InputError(
            f"'{name}' cannot be a name. Use up to {LONGEST_NAME} letters, digits, dots, hyphens and underscores."
        )
    if name.lower() in ("all", *entry_folders(BENCHMARKS), *(path.stem for path in BENCHMARKS.glob("*.yaml"))):
        raise InputError(f"The name {name} is taken in {BENCHMARKS}. Choose another.")


def new_entry(name: str, task_name: str, kind: str, home: Path) -> tuple[Path, Path]:
    """Returns the entry's folder and the matrix file."""
    require_new_name(name)
    task = get_task(task_name)
    if kind not in KINDS:
        raise InputError(f"--kind: {unknown('kind', kind, KINDS)}")
    folder, matrix = home / "entries" / name, home / f"{name}.yaml"
    if taken := next((path for path in (folder, matrix) if os.path.lexists(path)), None):
        raise InputError(f"{taken} exists already. Choose another name, or another folder with --in.")
    if not (template := BENCHMARKS / "templates" / f"{task.kind}_{kind}.py").is_file():
        raise InputError(f"There is no template for task {task.kind}. Copy an entry from the package that adds it.")
    track = main_track(task.kind)
    write_atomically(folder / "model.py", template.read_bytes())
    # Quoted, or a name such as 1.0 would be read as a number.
    words = {"name": json.dumps(name), "task": task.kind, "track": track.name, "baseline": track.baseline}
    write_atomically(folder / "entry.yaml", _CARD.format(**words))
    write_atomically(matrix, _MATRIX.format(**words))
    return folder, matrix
