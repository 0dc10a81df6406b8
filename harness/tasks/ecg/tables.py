"""Finds and reads PTB-XL's two tables, as published or as saved again by a spreadsheet."""

import csv
import io
import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from harness.core.errors import InputError, some
from harness.tasks.ecg.tracks import CLASSES, ECG, ECG_PAPER, committed_records

DATABASE, STATEMENTS = "ptbxl_database.csv", "scp_statements.csv"
_OLDER_VERSIONS = {21837: "1.0.1 or 1.0.0", 21801: "1.0.2"}
_FIX = "Download the published files of 1.0.3 into an empty folder, with `harness data fetch ecg --source FOLDER`."
_LINES_ABOVE_HEADER = 20
_METADATA = ["age", "sex", "height", "weight", "device", "site"]
SIGNAL_QUALITY = ["baseline_drift", "static_noise", "burst_noise", "electrodes_problems"]
# Any age over 89 is published as 300.
OLDEST = 90


def read_tables(folder: Path) -> pd.DataFrame:
    """Every record, with each superclass's highest likelihood, or NaN where no statement has that class.

    In `statements`, each has its likelihood after a colon: `NORM:100 SR:0`.
    """
    path = folder / STATEMENTS
    try:
        class_of = _classes(_read_csv(path, ["diagnostic_class"], whole=True))
        path = folder / DATABASE
        records = _read_csv(path, ["ecg_id", "patient_id", "scp_codes", "strat_fold", "filename_lr"])
        numbers, patients, folds = (_integers(records[name]) for name in ("ecg_id", "patient_id", "strat_fold"))
        which, distinct = records["scp_codes"].factorize()
        statements = [_statements(str(codes)) for codes in distinct.tolist()]
    except FileNotFoundError as error:
        raise InputError(f"{folder} has no {path.name}. {_FIX}") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path} is not PTB-XL's table: {str(error).strip().rstrip('.')}. {_FIX}") from error
    ids = pd.Index([str(number) for number in numbers], name="id")
    if ids.has_duplicates:
        raise InputError(f"{path} repeats ecg_id {some(ids[ids.duplicated()].tolist())}. {_FIX}")
    likelihoods = np.array([_likelihoods(listed, class_of) for listed in statements])
    texts = [" ".join(f"{code}:{likelihood:g}" for code, likelihood in listed.items()) for listed in statements]
    catalogue = pd.DataFrame(likelihoods[which], index=ids, columns=list(CLASSES)).assign(
        patient=[str(patient) for patient in patients],
        fold=folds,
        statements=[texts[row] for row in which.tolist()],
        file=[name.strip().replace("\\", "/") for name in records["filename_lr"].tolist()],
    )
    return catalogue.iloc[np.argsort(numbers)]


def read_metadata(folder: Path) -> pd.DataFrame:
    """The columns that tell nothing of the diagnosis, by id. What the table lacks is missing."""
    table = _columns(folder, _METADATA)
    numbers = table.apply(lambda column: pd.to_numeric(column.str.replace(",", "."), errors="coerce")).astype(float)
    return numbers.assign(
        age=numbers["age"].clip(upper=OLDEST),
        sex=numbers["sex"].map({0: "male", 1: "female"}).astype(str),
        device=table["device"].str.split().str.join(" ").replace("", None).astype(str),
    )


def read_records(folder: Path) -> pd.DataFrame:
    """Every record's patient, fold and metadata, a 0/1 column for each fault of its signal, and its statements."""
    records, faults = read_tables(folder), (_columns(folder, SIGNAL_QUALITY) != "").astype(int)
    return records[["patient", "fold"]].join(read_metadata(folder)).join(faults).join(records["statements"])


def _columns(folder: Path, names: list[str]) -> pd.DataFrame:
    """As text, by id. A column that the table lacks is empty."""
    records = _read_csv(folder / DATABASE, ["ecg_id"], whole=True)
    records.index = pd.Index(_integers(records["ecg_id"])).astype(str)
    return records.loc[:, ~records.columns.duplicated()].reindex(columns=names, fill_value="").astype(str)


def matched_to_folds(records: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """The benchmark's records; those that the tables omit get no file. Tables that disagree with it are refused."""
    if version := _OLDER_VERSIONS.get(len(records)):
        raise InputError(f"{folder} holds PTB-XL {version} ({len(records):,} records), whose labels differ. {_FIX}")
    for track in (ECG, ECG_PAPER):
        expected = track.folds()
        found, listed = track.draw_folds(records), expected[records.index.get_indexer(expected.index) >= 0]
        if not found.equals(listed):
            found, listed = found.align(listed)
            if differing := found.index[(found != listed).any(axis=1)].tolist():
                raise InputError(
                    f"The tables in {folder} differ from PTB-XL 1.0.3 in {len(differing):,} records "
                    f"(ecg_id {some(differing)}). {_FIX}"
                )
    return records.reindex(committed_records().index)


def _read_csv(path: Path, wanted: Sequence[str], whole: bool = False) -> pd.DataFrame:
    """As text, under whichever delimiter reveals the header."""
    content = path.read_bytes()
    if b"\0" in content[:100]:
        raise UnicodeError
    # The wanted cells are ASCII, so the encoding of the reports beside them does not matter.
    text = content.decode("utf-8-sig", errors="replace")
    lines = io.StringIO(text, newline=None)
    for _ in range(_LINES_ABOVE_HEADER):
        line = lines.readline()
        for delimiter in ",;\t":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            header = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells]
            if set(wanted) <= set(header):
                if twice := [name for name in wanted if header.count(name) > 1]:
                    raise ValueError(f"it has more than one column {some(twice)}")
                columns = [index for index, name in enumerate(header) if whole or name in wanted]
                table = pd.read_csv(
                    lines,
                    sep=delimiter,
                    names=range(len(header)),
                    usecols=columns,
                    index_col=False,
                    dtype=object,
                    na_filter=False,
                    skipinitialspace=True,
                ).set_axis([header[index] for index in columns], axis=1)
                table = table[(table != "").any(axis=1)]
                if table.empty:
                    raise ValueError("it has no rows")
                return table
    raise ValueError(f"it has no header line with {', '.join(wanted)}")


def _classes(statements: pd.DataFrame) -> dict[str, str]:
    """The column of codes has no name, and saving the table again can put row numbers before it."""
    columns = [[cell.strip() for cell in column] for column in statements.to_numpy().T]
    for codes in columns:
        if "NORM" in codes and len(set(codes)) == len(codes):
            classes = columns[statements.columns.tolist().index("diagnostic_class")]
            return dict(zip(codes, map(str.upper, classes), strict=True))
    raise ValueError("no column has each statement's code once")


def _integers(column: "pd.Series[str]") -> list[int]:
    """Ids are published as 15709.0, which spreadsheets save as 15709 or 15709,0."""
    whole = re.compile(r"\s*(\d+)(?:[.,]0{1,2})?\s*").fullmatch
    numbers: list[int] = []
    for cell in column.tolist():
        if not (match := whole(cell)):
            raise ValueError(f"row {len(numbers) + 1:,} has '{cell}' for {column.name}, not a whole number")
        numbers.append(int(match[1]))
    return numbers


def _statements(codes: str) -> dict[str, float]:
    try:
        return {code: float(likelihood) for code, likelihood in json.loads(codes.replace("'", '"')).items()}
    except (ValueError, TypeError, AttributeError):
        raise ValueError(f"\"{codes}\" in scp_codes is not like {{'NORM': 100.0}}") from None


def _likelihoods(statements: dict[str, float], class_of: dict[str, str]) -> list[float]:
    highest: dict[str | None, float] = {}
    for code, likelihood in statements.items():
        name = class_of.get(code)
        highest[name] = max(likelihood, highest.get(name, 0))
    return [highest.get(name, np.nan) for name in CLASSES]
