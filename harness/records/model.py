"""A kept model: the folder that a run leaves for an experiment's winner."""

from typing import Annotated, Literal

from pydantic import Field

from harness.core.files import digest
from harness.records.trial import Provenance, Record, Trial, TrialSpec

RECORD, CARD = "model.json", "README.md"
# It holds `<entry>/`, with entry.yaml and all the code that the entry imports.
CODE = "entries"

_Name = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


def trial_name(trial: Trial) -> str:
    """Tells two trainings of one trial apart, by the validation predictions if there are any: results keep those."""
    predictions = trial.predictions.get("validation") or trial.predictions.get("test")
    return digest(trial.spec.key, predictions and predictions.model_dump())


class Member(Record):
    """The model of one fold and seed."""

    spec: TrialSpec
    provenance: Provenance
    # The SHA-256 of each file in its folder.
    files: dict[_Name, str]
    # The `trial_name` of the stored trial that it stands for.
    trial: _Name
    # How far its predictions lie from that trial's at most. It is 0 unless the trial was trained again.
    difference: float = 0.0

    @property
    def folder(self) -> str:
        return f"seed-{self.spec.seed}_{self.spec.split}"


class Model(Record):
    format: Literal[1] = 1
    # The experiment's.
    id: str
    track: str
    task: str
    classes: tuple[str, ...]
    entry: _Name
    # Equal for the seeds that belong together.
    variant: str
    # Why its scores cannot be compared with others, such as "synthetic data".
    caveats: list[str]
    members: list[Member]
