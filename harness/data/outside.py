"""Samples from outside the benchmark: other people's files and arrays, and what was found in reading them."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from harness.core.errors import InputError
from harness.core.files import visible_files
from harness.core.interface import Array
from harness.data.reading import Problems, describe_contents

# What a user tells of samples, such as their age: by id, and then by name.
GivenMeta: TypeAlias = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Sample:
    id: str
    # Each has the prepared arrays of one model input, with their first axis. Only a long recording has several.
    windows: Sequence[Mapping[str, Array]]
    # What is known of it, by the names that `Task.metadata` has.
    meta: Mapping[str, Any] = field(default_factory=dict)
    # Its id in the benchmark's real data, if its name or its annotation says that it is from there.
    benchmark_id: str | None = None
    # Whether it was given as a model's input, which holds less than an entry's `prepare` gets.
    is_partial: bool = False


@dataclass
class Findings(Problems):
    """`damaged` has each sample or file that cannot be used."""

    # What the user should know of those that can: for each remark, the ids that it is true of.
    notes: dict[str, list[str]] = field(default_factory=dict)

    def note(self, name: str, *remarks: str) -> None:
        for remark in dict.fromkeys(remarks):
            self.notes.setdefault(remark, []).append(name)


def files_in(paths: Sequence[Path]) -> list[str]:
    """The files among the paths and below them. One that is named twice is listed once."""
    found: dict[str, str] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"There is no file or folder {path}.")
        for file in visible_files(path) if path.is_dir() else [str(path)]:
            folder, name = os.path.split(file)
            found.setdefault(f"{os.path.realpath(folder)}/{name}", file)
    return list(found.values())


def nothing_in(paths: Sequence[Path], wanted: str) -> InputError:
    contents = "".join(describe_contents(path) for path in paths[:1] if path.is_dir())
    others = " and the other inputs" * (len(paths) > 1)
    return InputError(f"There is nothing to read in {paths[0]}{others}. {contents}Give {wanted}.")


def distinct_names(paths: Iterable[str]) -> list[str]:
    """The last part of each path. Paths that have the same one get as many of their folders as tell them apart."""
    parts = [Path(os.path.abspath(path)).parts for path in paths]  # noqa: PTH100 (links keep their own names)
    names, rows_by_name = [path[-1] for path in parts], defaultdict(list)
    for row, name in enumerate(names):
        rows_by_name[name].append(row)
    for rows in (rows for rows in rows_by_name.values() if len(rows) > 1):
        for depth in range(2, max(len(parts[row]) for row in rows) + 1):
            if len({parts[row][-depth:] for row in rows}) == len(rows):
                break
        for row in rows:
            names[row] = Path(*parts[row][-depth:]).as_posix()
    return numbered_if_repeated(names)


def numbered_if_repeated(names: Sequence[str]) -> list[str]:
    counts, so_far, numbered = Counter(names), Counter[str](), []
    for name in names:
        so_far[name] += 1
        numbered.append(name if counts[name] == 1 else f"{name} ({so_far[name]})")
    return numbered
