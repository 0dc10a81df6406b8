"""A data set's labels file, and everything that can be wrong with its cells."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from harness.core.errors import InputError, some
from harness.data.ids import whole_number
from harness.data.outside import GivenMeta
from harness.data.tables import plain, read_table
from harness.records.dataset import PARTS, TEST, TRAIN, VALIDATION
from harness.tasks.own.records import Records

_LABELS = {"1": 1, "true": 1, "yes": 1, "y": 1, "0": 0, "false": 0, "no": 0, "n": 0}
_PARTS = {part: part for part in PARTS} | {"training": TRAIN, "val": VALIDATION, "valid": VALIDATION, "testing": TEST}
_UNKNOWN = {"", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "-", "?"}


@dataclass(frozen=True)
class Labels:
    path: Path
    classes: tuple[str, ...]
    # In the order of its ids: the patient, a 0/1 column a class, and the fold if the file gives one.
    table: pd.DataFrame
    meta: GivenMeta
    has_patients: bool


def read_labels(path: Path, classes: Sequence[str], described: Sequence[str], records: Records) -> Labels:
    """`described` are the further columns that the task understands. All faults are raised together."""
    described = [name for name in described if name not in map(str.lower, classes)]
    try:
        found = read_table(path, ["id", *classes], ["patient", "fold", *described])
    except InputError as error:
        if classes[1:] or "," not in classes[0]:
            raise
        raise InputError(f"{error} For several classes, write `classes: [{classes[0]}]`, with brackets.") from error
    if not found.rows:
        raise InputError(f"{path} has no rows below its header. Add one for each record.")
    # By "line 2", or "row 2" in a workbook.
    cells = pd.DataFrame(list(found.rows.values()), [place.rpartition(", ")[2] for place in found.rows], found.columns)
    problems: list[str] = []

    def parsed(column: str, parse: Callable[[str], object], fix: str) -> "pd.Series[str]":
        values = cells[column].map({cell: parse(cell) for cell in set(cells[column])})
        if wrong := [f"{_quoted(cell)} on {line}" for line, cell in cells[column][values.isna()].items()]:
            problems.append(f"{path}: column {column} has {some(wrong, most=3)}. {fix}")
        return values

    parsed("id", lambda cell: cell or None, "Give each row the name of its record, or remove the row.")
    ids = _ids(cells["id"], records, path, problems)
    table = pd.DataFrame({name: parsed(name, _label, "Give each row 0 or 1.") for name in classes})
    if has_patients := "patient" in cells:
        keys = parsed("patient", _patient, "Name each row's patient, so that none is both trained and tested on.")
        patients = cells["patient"].map(lambda cell: _number(cell) or cell).groupby(keys).transform("min")
    table.insert(0, "patient", patients if has_patients else ids)
    if "fold" in cells and cells["fold"].any():
        fix = "Give every row a fold's number, or every row one of train, validation and test."
        is_numbered = cells["fold"].map(_fold_number).notna().mean() > 0.5
        table["fold"] = parsed("fold", _fold_number if is_numbered else lambda cell: _PARTS.get(cell.lower()), fix)
    if problems:
        raise InputError(some(problems, most=20, separator="\n"))
    meta = {
        name: {column: cell for column in described if (cell := row.get(column, "")).lower() not in _UNKNOWN}
        for name, row in zip(ids, cells.to_dict("records"), strict=True)
    }
    table = table.set_axis(pd.Index(ids, dtype=str, name="id")).sort_index()
    return Labels(path, tuple(classes), table, meta, has_patients)


def _ids(cells: "pd.Series[str]", records: Records, path: Path, problems: list[str]) -> list[str]:
    """The name of each row's record."""
    ids, lines, missing, ambiguous = [], defaultdict(list), [], []
    for line, cell in cells.items():
        name, *others = records.named(cell) or [cell]
        ids.append(name)
        if others:
            ambiguous.append(f"{cell} ({some([name, *others], most=2, separator=' or ')})")
        elif cell:
            lines[name].append(str(line))
            missing += [cell] * (name not in records.by_name)
    if missing:
        problems.append(
            f"{path} names records that are missing from {records.folder}: {records.listing(missing)}. Add their files "
            f"or remove their rows. An id is a record's name, such as {next(iter(records.by_name))}."
        )
    if ambiguous:
        problems.append(f"{path} has ids that fit several records: {some(ambiguous, most=3)}. Give the path instead.")
    if repeated := [f"{name} ({' and '.join(places[:3])})" for name, places in lines.items() if len(places) > 1]:
        problems.append(f"{path} has repeated ids: {some(repeated)}. Keep one row for each record.")
    return ids


def _quoted(cell: str) -> str:
    return f"'{cell[:40]}'" if cell else "an empty cell"


def _number(cell: str) -> str | None:
    return whole_number(cell) if re.fullmatch(r"\d+([.,]0{1,2})?", cell) else None


def _label(cell: str) -> int | None:
    return _LABELS.get(re.sub(r"[.,]0+$", "", cell.lower()))


def _patient(cell: str) -> str | None:
    """Equal for two spellings of one patient, such as 007 and 7."""
    return None if cell.lower() in _UNKNOWN else _number(cell) or plain(cell)


def _fold_number(cell: str) -> str | None:
    return _number(re.sub(r"(?i)^fold[ _-]?", "", cell))
