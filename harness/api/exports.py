"""Tables and predictions for papers, spreadsheets and other programs."""

from pathlib import Path

from harness.api.calls import PathLike, as_path, user_call
from harness.api.rows import find_row, find_rows
from harness.core.errors import InputError, unknown
from harness.core.files import write_atomically
from harness.report.exports import as_csv, as_latex, predictions_frame, rows_frame

_FORMATS = ("csv", "latex")


@user_call()
def export(
    subject: str | None = None,
    within: PathLike = "leaderboard",
    *,
    format: str | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
) -> str:
    """A track's table or a row's predictions as text, as `harness export` gives them.

    Args:
        subject: A track, such as "ecg", for its table; or a row's id, such as "ecg/beatnet", for its predictions. By
            default, the tables of all tracks.
        within: A leaderboard's folder, a run's, a bundle, or one result.
        format: "csv", or for a table "latex". By default CSV, unless `out` ends in .tex.
        seed: One seed of a row. By default all of them, told apart by the column `seed`.
        out: Also write it into this file. One that holds something else is never replaced.

    Returns:
        The text. `score` of a row's predictions gives that row's metrics.

    Raises:
        InputError: If there is no such track, row or seed, or if `out` would be lost.

    Examples:
        >>> harness.export("ecg/beatnet", seed=0).splitlines()[0]
        'id,NORM,STTC,CD,MI,HYP,seed'
        >>> "& prior & 0.500 &" in harness.export("lung", format="latex")
        True
    """
    path = None if out is None else as_path(out)
    chosen = format or ("latex" if path and path.suffix == ".tex" else "csv")
    if chosen not in _FORMATS:
        raise InputError(unknown("format", chosen, _FORMATS))
    if subject is not None and (not isinstance(subject, str) or "/" in subject):
        if chosen != "csv":
            raise InputError("A row's predictions are exported as CSV. For a table in LaTeX, give only its track.")
        content = as_csv(predictions_frame(find_row(subject, within), seed))
    elif seed is not None:
        raise InputError("--seed chooses among a row's predictions. Give a row's id, such as ecg/beatnet.")
    else:
        rows = find_rows(subject, within)
        content = as_latex(rows) if chosen == "latex" else as_csv(rows_frame(rows))
    if path:
        _write_new(path, content)
    return content


def _write_new(path: Path, content: str) -> None:
    # Excel reads a file as UTF-8 only if it starts with a byte order mark.
    encoded = content.encode("ascii" if content.isascii() else "utf-8-sig")
    if not (path.exists() or path.is_symlink()):
        write_atomically(path, encoded)
    elif not (path.is_file() and path.read_bytes() == encoded):
        raise InputError(f"{path} exists already, and would be lost. Delete it, or give another --out.")
