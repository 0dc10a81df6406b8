"""dataset.yaml, which says what a user's data set is."""

from collections import Counter
from typing import Annotated

from pydantic import BeforeValidator, Field, field_validator

from harness.core.documents import Document, Name, OneOrMore
from harness.core.errors import InputError, some
from harness.data.tables import header_of
from harness.tasks.registry import all_tasks, get_task, registered_track

DATASET_FILE = "dataset.yaml"
# One fold tests, one validates, and at least one trains.
FEWEST_FOLDS = 3
# A matrix's word for every track, and the pages beside which a track has its own.
_RESERVED = ("all", "readme", "claims", "context", "changes")
# Of a labels file and a predictions file.
_OTHER_COLUMNS = ("id", "patient", "fold", "seed", "seen_in")

# Diagnoses often go by numeric codes.
_ClassName = Annotated[str, BeforeValidator(lambda given: str(given) if type(given) is int else given)]


def is_taken(name: str) -> bool:
    return name.lower() in _RESERVED or registered_track(name.lower()) is not None


class Description(Document):
    name: Name
    task: str
    labels: str
    classes: OneOrMore[_ClassName]
    # How many to draw.
    folds: Annotated[int, Field(strict=True, ge=FEWEST_FOLDS, le=100)] | None = None

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if is_taken(name):
            raise ValueError(f"'{name}' is taken by a track or a page of the harness. Choose another name.")
        return name

    @field_validator("task")
    @classmethod
    def _check_task(cls, name: str) -> str:
        try:
            task = get_task(name.lower())
        except InputError:
            task = None
        if not (task and task.record_suffixes):
            kinds = dict.fromkeys(task.kind for task in all_tasks() if task.record_suffixes)
            raise ValueError(f"give {' or '.join(kinds)}, not '{name}'.")
        return task.kind

    @field_validator("classes")
    @classmethod
    def _check_classes(cls, classes: list[str]) -> list[str]:
        if twice := [name for name, count in Counter(header_of(classes)).items() if count > 1]:
            raise ValueError(f"{some(twice)} is listed twice. Keep one.")
        if taken := [name for name in header_of(classes) if name in ("", *_OTHER_COLUMNS)]:
            raise ValueError(f"'{taken[0]}' cannot be a class. List only the columns of 0 and 1.")
        return classes
