"""A bundle is a folder of results. A result holds all that is needed to score one experiment again."""

import json
import re
from collections.abc import Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from harness.core.declarations import NOTHING_DECLARED, Declarations
from harness.core.entries import SourceFacts
from harness.core.errors import InputError
from harness.core.files import digest
from harness.records.dataset import Dataset
from harness.records.experiment import Experiment
from harness.records.store import read_record, write_record
from harness.records.trial import FULL_PRECISION, LabelledIds, Part, Rankings, Record, Trial

# In place of the source's hash, for predictions made outside the harness.
OUTSIDE = "outside"
# The folder in a bundle for the trials of experiments that have no result yet.
UNFINISHED = "unfinished"


class Result(Record):
    format: Literal[5] = 5
    experiment: Experiment
    # What its writer computed, for readers and for `harness verify`. Leaderboards score the predictions themselves.
    scores: dict[str, float] | None = None
    # None for predictions made outside the harness, and before format 3.
    source: SourceFacts | None = None
    credit: Annotated[str, Field(max_length=2**20)]
    description: Annotated[str, Field(max_length=2**20)]
    data: Annotated[str, Field(pattern=r"^[0-9a-f]+$")]
    truth: dict[str, dict[Part, LabelledIds]]
    # Every point tried, in order, without test predictions. With many classes, it has only `Rankings`.
    search: list[Trial]
    # The chosen point on each split that the track scores.
    evaluation: list[Trial]
    # Why there is no score, if there is none.
    error: str | None = None
    # What defines its track, if that is a user's own data set.
    dataset: Dataset | None = None
    # For a kept model that was evaluated: the `trial_name` of each of its members with this seed.
    members: tuple[str, ...] = ()

    @field_validator("format", mode="before")
    @classmethod
    def _migrate(cls, given: object) -> object:
        """Format 4 lacks `dataset`, `members` and rankings, 3 also declarations, 2 `source`, and 1 `scores`."""
        return 5 if given in (1, 2, 3, 4) else given

    @field_validator("truth")
    @classmethod
    def _share_samples(cls, truth: dict[str, dict[Part, LabelledIds]]) -> dict[str, dict[Part, LabelledIds]]:
        """All results on a track list the same samples, which would otherwise take half of a leaderboard's memory."""
        return {
            split: {part: _shared(*(tuple(column) for _, column in samples)) for part, samples in parts.items()}
            for split, parts in truth.items()
        }

    @model_validator(mode="after")
    def _check_dataset(self) -> Self:
        if self.experiment.dataset != (self.dataset.version if self.dataset else ""):
            raise ValueError("its data set is not the one that its experiment names")
        return self

    @model_validator(mode="after")
    def _check_predictions(self) -> Self:
        for trial in self.search + self.evaluation:
            for part, predictions in trial.predictions.items():
                truth, values = self.truth.get(trial.spec.split, {}).get(part), predictions.array()
                if truth is None or not truth.labels or values.shape != truth.array().shape:
                    raise ValueError(f"the {part} predictions of {trial.spec.split} do not match its samples")
                if not ((values >= 0) & (values <= 1)).all():
                    raise ValueError(f"the {part} predictions of {trial.spec.split} are not probabilities")
        if any(isinstance(values, Rankings) for trial in self.evaluation for values in trial.predictions.values()):
            raise ValueError("a scored trial has rankings in place of its predictions")
        return self

    @property
    def declarations(self) -> Declarations:
        return self.source.declarations if self.source else NOTHING_DECLARED

    @property
    def precision(self) -> str:
        """Reduced if that of any trial is."""
        reduced = {trial.precision for trial in self.search + self.evaluation} - {FULL_PRECISION}
        return min(reduced, default=FULL_PRECISION)

    @property
    def file_name(self) -> str:
        ending = "" if self.precision == FULL_PRECISION else f"-{self.precision}"
        return f"{self.experiment.stem}_{self.data[:8]}{ending}.json"

    @property
    def trials(self) -> list[Trial]:
        """Each trial once; a winner in its evaluated form."""
        return list({trial.spec.key: trial for trial in self.search + self.evaluation}.values())

    @property
    def seal(self) -> str:
        """Names what was run and predicted. Verification records are kept under it, so it must never change."""
        return self._seal

    @cached_property
    def _seal(self) -> str:
        trials = [
            trial.model_dump(include={"predictions"}) | {"spec": trial.spec.identity()}
            for trial in self.search + self.evaluation
        ]
        return digest(self.experiment.identity(), self.data, trials)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Without the cached seal, which the update may change."""
        other = super().model_copy(update=update, deep=deep)
        vars(other).pop("_seal", None)
        return other


@lru_cache(maxsize=128)
def _shared(ids: tuple[str, ...], patients: tuple[str, ...], labels: tuple[str, ...]) -> LabelledIds:
    return LabelledIds(ids=list(ids), patients=list(patients), labels=list(labels))


def write_result(bundle: Path, result: Result) -> None:
    write_record(bundle / result.file_name, result)


def result_files(bundle: Path) -> list[Path]:
    return [bundle] if bundle.is_file() else sorted(bundle.glob("[!.]*.json"))


def stated_experiment(path: Path) -> Experiment | None:
    """The experiment at the start of a result's file, unchecked. None if only reading all of the file can tell."""
    try:
        with path.open("rb") as file:
            start = file.read(2**14).decode(errors="replace")
        content = re.sub(r'^\s*\{\s*"format":\s*\d+,\s*"experiment":\s*', "", start)
        return Experiment.model_validate(json.JSONDecoder().raw_decode(content)[0])
    except (OSError, ValueError, RecursionError):
        return None


def read_bundle(bundle: str | Path) -> list[Result]:
    """Reads results as they are stored. `harness.results` gives their scores and predictions as DataFrames.

    Args:
        bundle: A folder of results, such as a run's bundle/ or a leaderboard's results/, or one of its files.

    Returns:
        The results, in the order of their file names.

    Raises:
        InputError: If a file is damaged, or comes from a later release.

    Examples:
        >>> from harness.bundle import read_bundle
        >>> done = harness.run("smoke", only="ecg/prior")
        >>> [(result.experiment.id, len(result.evaluation)) for result in read_bundle(done.out / "bundle")]
        [('ecg/prior', 1)]
    """
    return [read_record(path, Result) for path in result_files(Path(bundle).expanduser())]


def find_bundle(path: Path, or_empty: bool = False) -> Path:
    """The bundle that a user means: one result, a folder of them, or that of a run or a leaderboard."""
    bundle = next((path / name for name in ("bundle", "results") if (path / name).is_dir()), path)
    # A run that was stopped early leaves one without results, and so may a shard.
    is_bundle = (bundle.name == "bundle" and bundle.is_dir()) or (bundle / UNFINISHED).is_dir()
    if not (result_files(bundle) or (or_empty and is_bundle)):
        raise InputError(f"{path} holds no results. Give a run's folder, such as runs/paper, or its bundle.")
    return bundle
