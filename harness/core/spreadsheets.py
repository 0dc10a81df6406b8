"""Keeps a spreadsheet from running a cell's text as a formula."""

import re

_FORMULA = re.compile(r"'*\s*[=+\-@]")


def as_cell(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def from_cell(cell: str) -> str:
    """The text that `as_cell` was given."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
