"""Recognises a sample's id as spreadsheets, NumPy and file names spell it."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from decimal import Decimal

from harness.core.spreadsheets import from_cell

# 9, 00009, 9.0000, 9,0 and 9e0.
_NUMBER = re.compile(r"\+?\d{1,20}([.,]\d{0,30})?(e[+-]?\d{1,2})?")
# records100/00000/00009_lr.hea, 00009_hr, and the PhysioNet Challenge's HR00009.mat.
_RECORD = re.compile(r"(?:.*[/\\])?(?:hr)?(\d{1,20})(?:_[lh]r)?(?:\.(?:hea|dat|mat))?")
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,'\s]\d{3}")


def match_ids(cells: Sequence[str], known: Collection[str]) -> list[str]:
    """The id that each cell means. A cell that is no spelling of an id stays as it is."""
    by_lower_case = {name.lower(): name for name in known}
    # 9.000 is 9, unless a cell such as 9.001 shows that the file groups thousands.
    is_grouped = any(_GROUPED.fullmatch(cell) and not cell.endswith("000") for cell in cells)
    # A spreadsheet saves the id 007 as 7, which means it unless another id is that number too.
    numbers = {name: whole_number(name) for name in known if not name.isdecimal() or name.startswith("0")}
    counts = Counter(numbers.values())
    by_number = {number: name for name, number in numbers.items() if counts[number] == 1 and number not in known}

    def meant(cell: str) -> str:
        number = whole_number(cell, is_grouped)
        return by_number.get(number, number) if number else cell

    return [cell if cell in known else by_lower_case.get(cell.lower()) or meant(cell) for cell in map(from_cell, cells)]


def whole_number(cell: str, is_grouped: bool = False) -> str | None:
    """In plain digits, if the cell is a spelling of one."""
    cell = cell.lower()
    if is_grouped and _GROUPED.fullmatch(cell):
        return cell[:-4] + cell[-3:]
    if record := _RECORD.fullmatch(cell):
        return str(int(record[1]))
    if _NUMBER.fullmatch(cell) and (number := Decimal(cell.replace(",", "."))) == int(number):
        return str(int(number))
    return None
