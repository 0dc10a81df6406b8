"""A user's own data set, as its results store it: all that defines its track, and no signal, image or path."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from harness.core.files import digest
from harness.records.trial import LabelledIds, Record

TRAIN, VALIDATION, TEST = PARTS = ("train", "validation", "test")


class Dataset(Record):
    # The task whose entries run on it.
    kind: str
    classes: Annotated[tuple[str, ...], Field(min_length=1)]
    # The fingerprint of its prepared arrays.
    data: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
    samples: LabelledIds
    # For each sample: all are numbers, or all are among `PARTS`.
    folds: Annotated[list[str], Field(min_length=1)]
    # What else is known of each sample, by column.
    meta: dict[str, list[float | str | None]]

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        samples, folds = self.samples, set(self.folds)
        columns = [samples.ids, set(samples.ids), samples.patients, samples.labels, self.folds, *self.meta.values()]
        if len(set(map(len, columns))) > 1 or set(map(len, samples.labels)) != {len(self.classes)}:
            raise ValueError("its columns do not have one value for each sample")
        if not (folds <= set(PARTS) or all(map(str.isdecimal, folds))):
            raise ValueError("its folds are neither numbers nor parts")
        return self

    @property
    def version(self) -> str:
        """Changes with any record, label, patient, fold or age. Results of different versions are never compared."""
        return digest(self.model_dump(include={"kind", "classes", "data", "samples", "folds", "meta"}))
