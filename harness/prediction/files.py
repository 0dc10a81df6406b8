"""The two tables of `harness predict`: what the user knows of the samples, and the predictions."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from harness.core.errors import InputError, some
from harness.core.files import write_atomically
from harness.data.outside import GivenMeta
from harness.data.tables import read_table
from harness.records.model import CODE


def read_meta(path: Path) -> pd.DataFrame:
    table = read_table(path, ["id"], optional=None)
    return pd.DataFrame(list(table.rows.values()), columns=table.columns)


def meta_by_id(table: pd.DataFrame, ids: Sequence[str] | None = None) -> GivenMeta:
    """Without its empty cells. With `ids`, its rows belong to those in order."""
    table = table.rename(columns=lambda name: str(name).strip().lower())
    if ids is None:
        if "id" not in table and isinstance(table.index, pd.RangeIndex):
            raise InputError(f"--meta needs a column `id`, with the samples' names, but has {some(list(table))}.")
        table = table.dropna(how="all")
        ids = [str(name).strip() for name in table.get("id", table.index)]
    elif len(table) != len(ids):
        raise InputError(f"`meta` has {len(table):,} rows for {len(ids):,} samples. Give one for each, in order.")
    if (index := pd.Index(ids)).has_duplicates:
        raise InputError(f"--meta has several rows for {some(index[index.duplicated()].tolist())}. Keep one.")
    return {
        name: {str(column): value for column, value in row.items() if not pd.isna(value) and str(value).strip()}
        for name, row in zip(ids, table.to_dict("records"), strict=True)
    }


def require_writable(out: Path, inputs: Sequence[Path], model_folder: Path) -> None:
    """Refuses an `--out` that would lose anything but earlier predictions, before the time to predict is spent."""
    if out.resolve().is_relative_to(model_folder / CODE):
        raise InputError(f"{out} would change the model's code. Give another --out.")
    if out.exists():
        if not out.is_file():
            raise InputError(f"{out} is no ordinary file. Give --out a name such as predictions.csv.")
        is_read = any(map(out.samefile, filter(Path.exists, inputs)))
        with out.open(encoding="utf-8-sig", errors="replace") as file:
            is_replaceable = file.read(3) in ("", "id,")
        if is_read or not is_replaceable or out.resolve().parent.parent == model_folder:
            raise InputError(f"{out} exists, and holds no earlier predictions. Give another --out, or delete it.")
    out.parent.mkdir(parents=True, exist_ok=True)
    try:
        tempfile.TemporaryFile(dir=out.parent).close()
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error.strerror}. Give another --out.") from error


def write_predictions(frame: pd.DataFrame, out: Path) -> None:
    """Nine digits tell any two float32 values apart."""
    write_atomically(out, frame.to_csv(float_format="%.9g", lineterminator="\n").encode(errors="backslashreplace"))
