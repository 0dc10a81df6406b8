"""The published tables and their tolerances, from benchmarks/published/."""

import csv
from dataclasses import dataclass
from functools import cache

from pydantic import Field

from harness.documents import Document, read_document
from harness.files import BENCHMARKS
from harness.interface import Value, Values
from harness.scoring.metrics import Scores


class Publication(Document):
    source: str
    # Columns of the table beside this file.
    axes: list[str] = Field(default_factory=list)
    hyperparameters: list[str]
    percent: list[str] = Field(default_factory=list)
    tolerances: Scores
    # A published value below this is shown but not judged.
    judged_from: float = 0
    # Set where the rows are the cells of a grid: each entry's best cell is then a claim too.
    best_tolerance: float | None = None
    # Set where each row is the winner of a search this long: searching again is then a claim too.
    search_trials: int | None = None
    headlines: list[str]
    notes: list[str]


@dataclass(frozen=True)
class PublishedRow:
    name: str
    entry: str
    axes: Values
    hyperparameters: Values
    # As fractions, whatever the table prints.
    scores: Scores
    note: str


@cache
def publication(track: str) -> Publication | None:
    path = BENCHMARKS / "published" / f"{track}.yaml"
    return read_document(path, Publication) if path.exists() else None


@cache
def published_rows(track: str) -> list[PublishedRow]:
    if (about := publication(track)) is None:
        return []
    with (BENCHMARKS / "published" / f"{track}.csv").open(encoding="utf-8", newline="") as file:
        return [
            PublishedRow(
                name=row["entry"] + "/" + "-".join(row[key] for key in about.axes or about.hyperparameters),
                entry=row["entry"],
                axes={axis: _typed(row[axis]) for axis in about.axes},
                hyperparameters={name: _typed(row[name]) for name in about.hyperparameters if row[name]},
                scores={
                    metric: round(float(row[metric]) / (100 if metric in about.percent else 1), 6)
                    for metric in about.tolerances
                },
                note=row.get("note", ""),
            )
            for row in csv.DictReader(file)
        ]


def _typed(text: str) -> Value:
    return int(text) if text.isdigit() else float(text) if text[0].isdigit() else text
