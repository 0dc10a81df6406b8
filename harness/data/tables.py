"""Reads the tables that people save: CSV in any of its dialects, or a spreadsheet's workbook."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from harness.core.errors import InputError, some
from harness.core.spreadsheets import from_cell

_MOST_BYTES = 100 * 2**20
_DELIMITERS = ",;\t| "
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# What else people call a column. It counts only where no column has the name itself.
_OTHER_NAMES = {
    "id": r"(ecg|record|nodule)[ _-]?(id|no\.?|number)|record",
    "patient": r"(patient|subject)[ _-]?(id|no\.?|number)?|mrn",
    "fold": r"strat_fold|split",
    "sex": r"gender",
}

# Each row's place, such as "mine.csv, line 2", and its cells.
_Lines: TypeAlias = Iterator[tuple[str, list[str]]]


class Table(NamedTuple):
    # All its columns' names, in lower case.
    header: list[str]
    # Those that were asked for and are there, as they were asked for.
    columns: list[str]
    # The cells of those columns, by each row's place.
    rows: dict[str, list[str]]


def read_table(path: Path, wanted: Sequence[str], optional: Sequence[str] | None = ()) -> Table:
    """The rows below the first line that names all the `wanted` columns. `optional=None` takes any others too."""
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path} exceeds the limit of {_MOST_BYTES // 2**20} MB. Keep only the columns it needs.")
    is_workbook, names = path.suffix.lower() in _WORKBOOKS, set(header_of(wanted))
    tables, nearest = [], list[str]()
    for lines in _sheets(path) if is_workbook else _dialects(path):
        for _, cells in lines:
            header = header_of(cells)
            if find_columns(header, wanted, (), path):
                tables.append(_table(header, lines, wanted, optional, path))
            elif not any(nearest) or len(names.intersection(header)) > len(names.intersection(nearest)):
                nearest = header
        if tables and not is_workbook:
            break
    if len(tables) > 1:
        raise InputError(f"{path} has several sheets with the columns {some(wanted)}. Keep one, or hide the others.")
    if not tables:
        lacking = [name for name in wanted if not find_columns(nearest, [name], (), path)]
        found = some([name[:40] for name in nearest if name], most=15) or "nothing"
        advice = " Save it as CSV UTF-8." * ("\N{REPLACEMENT CHARACTER}" in found)
        raise InputError(
            f"{path} needs a header line with the columns {some(wanted, most=15)}. "
            f"It lacks {some(lacking)}, and has {found}.{advice}"
        )
    return tables[0]


def header_of(cells: Iterable[object]) -> list[str]:
    return [plain(from_cell(str(cell))) for cell in cells]


def plain(text: str) -> str:
    """Equal for spellings that differ only in case, in spaces, or in how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", text).split()).lower()


def find_columns(header: list[str], wanted: Sequence[str], optional: Sequence[str], source: object) -> dict[str, int]:
    """The place of each wanted column, and then of each optional one. It is empty if a wanted one is missing."""
    places = {}
    for name in (*wanted, *optional):
        key, others = plain(name), _OTHER_NAMES.get(name)
        found = [place for place, cell in enumerate(header) if cell == key]
        found = found or [place for place, cell in enumerate(header) if others and re.fullmatch(others, cell)]
        found = found or [place for place, cell in enumerate(header) if cell == _as_in_r(key)]
        if found:
            places[name] = found
        elif name in wanted:
            return {}
    if twice := [name for name, found in places.items() if len(found) > 1]:
        raise InputError(f"{source} has more than one column {some(twice)}. Keep one.")
    return {name: place for name, [place] in places.items()}


def _as_in_r(name: str) -> str:
    """R renames the columns LAO/LAE and 1AVB to LAO.LAE and X1AVB."""
    return re.sub(r"^(?=[\d_])", "x", re.sub(r"[^\w.]", ".", name))


def _table(
    header: list[str], lines: _Lines, wanted: Sequence[str], optional: Sequence[str] | None, path: Path
) -> Table:
    columns = find_columns(header, wanted, list(filter(None, header)) if optional is None else optional, path)
    rows, width, needed = {}, len(header), max(columns[name] for name in wanted)
    for place, row in lines:
        if not "".join(row).strip():
            continue
        if len(row) <= needed or "".join(row[width:]).strip():
            hint = " Name every column, or from R save it with row.names=FALSE." if len(row) == width + 1 else ""
            raise InputError(f"{place}: the header has {width} cells, but this has {len(row)}.{hint}")
        row += [""] * (width - len(row))
        rows[place] = [row[column].strip() for column in columns.values()]
    return Table(header, list(columns), rows)


def _dialects(path: Path) -> Iterator[_Lines]:
    """The file's lines under each delimiter in turn."""
    # Another encoding in cells that nobody reads does no harm.
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8, or as a workbook named .xlsx.")

    def lines(delimiter: str) -> _Lines:
        # NumPy's savetxt starts the header with #.
        reader = csv.reader(io.StringIO(text.removeprefix("#")), delimiter=delimiter, skipinitialspace=True)
        try:
            for row in reader:
                yield f"{path}, line {reader.line_num}", row
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: not valid CSV: {error}.") from error

    return map(lines, _DELIMITERS)


def _sheets(path: Path) -> Iterator[_Lines]:
    """The rows of each visible sheet. A formula gives the value that was saved with it."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with CalamineWorkbook.from_path(path) as book:
            visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in visible]
    except CalamineError as error:
        raise InputError(f"{path} cannot be read as a workbook: {error}. Save it again, with no password.") from error
    for rows in (sheet.to_python(skip_empty_area=False) for sheet in sheets):
        yield ((f"{path}, row {number}", list(map(_text, row))) for number, row in enumerate(rows, 1))


def _text(cell: object) -> str:
    """A workbook keeps whole numbers as floats."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
