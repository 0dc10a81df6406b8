"""PTB-XL's 71 SCP-ECG statements, and the label sets that are made of them."""

import csv
from collections.abc import Mapping

import numpy as np
import pandas as pd

from harness.core.interface import Array
from harness.tasks.base import FOLDS

RECORDS = "ecg-records.csv"
_STATEMENTS = list(csv.DictReader((FOLDS / "ecg-statements.csv").read_text("utf-8").splitlines()))
# In the order of scp_statements.csv.
CODES = tuple(row["code"] for row in _STATEMENTS)
# For each label set, the class that each of its statements counts towards.
LABEL_SETS = {
    "all": {code: code for code in CODES},
    "diagnostic": {row["code"]: row["code"] for row in _STATEMENTS if row["subclass"]},
    "subdiagnostic": {row["code"]: row["subclass"] for row in _STATEMENTS if row["subclass"]},
    "form": {row["code"]: row["code"] for row in _STATEMENTS if row["form"] == "1"},
    "rhythm": {row["code"]: row["code"] for row in _STATEMENTS if row["rhythm"] == "1"},
}


def classes_of(label_set: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(label_set.values()))


def statement_labels(statements: "pd.Series[str]", label_set: Mapping[str, str] = LABEL_SETS["all"]) -> Array:
    """Records × classes, from text such as `NORM:100 SR:0`. A statement counts at any likelihood."""
    classes, (which, distinct) = classes_of(label_set), statements.factorize()
    columns = {code: classes.index(name) for code, name in label_set.items()}
    labels = np.zeros((len(distinct), len(classes)), bool)
    for row, listed in enumerate(distinct.tolist()):
        for statement in str(listed).split():
            if (column := columns.get(statement.partition(":")[0])) is not None:
                labels[row, column] = True
    return labels[which]
