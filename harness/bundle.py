"""A bundle is a folder of results. A result holds all that is needed to score one experiment again."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from harness.errors import InputError
from harness.files import digest
from harness.interface import Array, Value, Values
from harness.matrix import Limits, Search
from harness.store import read_record, write_record
from harness.trial import Part, Record, Trial


class Experiment(Record):
    """One cell of an expanded matrix."""

    id: Annotated[str, Field(pattern=r"^\w[\w./-]*$")]
    track: str
    entry: str
    entry_source: str
    axes: Values
    search: Search
    # One value fixes a hyperparameter; several replace its range.
    hyperparameters: dict[str, list[Value]]
    limits: Limits
    synthetic: bool
    seed: int

    @property
    def stem(self) -> str:
        """The start of its result's file name."""
        return f"{self.id.replace('/', '_')}_seed{self.seed}_{digest(self.model_dump())[:8]}"


class Truth(Record):
    """The samples of one part of a split. A label is one digit a class."""

    ids: list[str]
    patients: list[str]
    labels: list[str]

    def array(self) -> Array:
        digits = np.frombuffer("".join(self.labels).encode(), np.uint8)
        return (digits == ord("1")).reshape(len(self.labels), -1)


class Result(Record):
    format: Literal[1] = 1
    experiment: Experiment
    credit: str
    description: str
    data: Annotated[str, Field(pattern=r"^[0-9a-f]+$")]
    truth: dict[str, dict[Part, Truth]]
    # Every point tried, in order, without test predictions.
    search: list[Trial]
    # The chosen point on each split that the track scores.
    evaluation: list[Trial]
    # Why there is no score, if there is none.
    error: str | None = None

    @property
    def file_name(self) -> str:
        return f"{self.experiment.stem}_{self.data[:8]}.json"

    @property
    def trials(self) -> list[Trial]:
        """Each trial once; a winner in its evaluated form."""
        return list({trial.spec.key: trial for trial in self.search + self.evaluation}.values())


def write_result(bundle: Path, result: Result) -> None:
    write_record(bundle / result.file_name, result)


def read_bundle(bundle: Path) -> list[Result]:
    return [read_record(path, Result) for path in sorted(bundle.glob("[!.]*.json"))]


def find_bundle(path: Path) -> Path:
    """The bundle that a user means: the folder itself, or the one inside a run's folder."""
    bundle = path / "bundle" if (path / "bundle").is_dir() else path
    if not any(bundle.glob("*.json")):
        raise InputError(f"{path} holds no results. Give a run's folder, such as runs/paper, or its bundle.")
    return bundle


def merge(bundles: Iterable[Path]) -> list[Result]:
    """Each result once. A finished result replaces a failed one; two finished ones must agree, as must
    the code behind each entry's name."""
    merged: dict[str, tuple[Path, Result]] = {}
    for bundle in bundles:
        for result in read_bundle(bundle):
            home, known = merged.setdefault(result.file_name, (bundle, result))
            if known.error:
                merged[result.file_name] = bundle, result
            elif not result.error and _predictions(known) != _predictions(result):
                raise InputError(
                    f"{home} and {bundle} hold different predictions in {result.file_name}. "
                    "Remove one of the two files, or build a separate leaderboard with --out."
                )
    versions: dict[str, tuple[Path, Result]] = {}
    for name, (bundle, result) in merged.items():
        path, other = versions.setdefault(result.experiment.entry, (bundle / name, result))
        if other.experiment.entry_source != result.experiment.entry_source:
            raise InputError(
                f"{path} and {bundle / name} come from different code under one name, {result.experiment.entry}. "
                "Remove the older code's results, or rename the entry."
            )
    return [merged[name][1] for name in sorted(merged)]


def _predictions(result: Result) -> list[object]:
    return [trial.predictions for trial in result.trials]
