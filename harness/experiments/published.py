"""The published tables and their tolerances, from benchmarks/published/."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import Literal

from pydantic import Field

from harness.core.documents import Document, OneOrMore, read_document
from harness.core.files import BENCHMARKS
from harness.core.interface import Value, Values
from harness.metrics.scores import Scores
from harness.tasks import get_track


class Summary(Document):
    """One number from the rows whose names match any of the patterns."""

    rows: OneOrMore[str]
    by: Literal["mean", "max", "deviation"] = "mean"


class Conclusion(Document):
    """It holds if `of` − `minus` lies between the bounds."""

    says: str
    test: str
    metric: str
    of: Summary
    minus: Summary
    at_least: float | None = None
    at_most: float | None = None


class Context(Document):
    """Others' scores on a task, under protocols that no track has."""

    title: str
    protocol: str
    columns: list[str]
    rows: list[list[str]]


class Publication(Document):
    name: str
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
    # Further rows that it names as its best models. A run trains them as early as the headlines.
    named_best: list[str] = Field(default_factory=list)
    # The printed tables of scores by their titles, as patterns for the rows' names.
    tables: dict[str, OneOrMore[str]]
    # The same for its tables of layers.
    topologies: dict[str, OneOrMore[str]] = Field(default_factory=dict)
    conclusions: dict[str, Conclusion]
    # Whether to ask, on each track of its task, if any network beats the baseline.
    ask_about_baseline: bool = False
    assumptions: list[str]
    errata: list[str]


@dataclass(frozen=True)
class PublishedRow:
    name: str
    entry: str
    axes: Values
    hyperparameters: Values
    # As fractions, whatever the table prints.
    scores: Scores
    parameters: int | None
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
                parameters=int(row["parameters"]) if "parameters" in row else None,
                note=row.get("note", ""),
            )
            for row in csv.DictReader(file)
        ]


def rows_matching(track: str, patterns: Sequence[str]) -> list[PublishedRow]:
    return [row for pattern in patterns for row in published_rows(track) if fnmatchcase(row.name, pattern)]


def rows_of(track: str, entry: str, axes: Values) -> list[PublishedRow]:
    return [row for row in published_rows(track) if (row.entry, row.axes) == (entry, axes)]


def best_row(track: str, rows: Sequence[PublishedRow]) -> PublishedRow:
    return max(rows, key=lambda row: row.scores[get_track(track).metric])


@cache
def headline_rows(track: str) -> set[str]:
    """The names of the models that a publication calls its best. A headline `entry/best` is a grid's winning cell."""
    about = publication(track)
    return {
        best_row(track, rows_matching(track, [name.removesuffix("best") + "*"])).name
        if name.endswith("/best")
        else name
        for name in (about.headlines + about.named_best if about else [])
    }


def context(task: str) -> Context | None:
    path = BENCHMARKS / "published" / f"context-{task}.yaml"
    return read_document(path, Context) if path.exists() else None


def _typed(text: str) -> Value:
    return int(text) if text.isdigit() else float(text) if text[0].isdigit() else text
