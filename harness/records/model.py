"""A kept model: the folder that a run leaves for an experiment's winner."""

from typing import Annotated, Literal

from pydantic import Field

from harness.records.trial import Provenance, Record, TrialSpec

RECORD = "model.json"
# It holds `<entry>/`, with entry.yaml and all the code that the entry imports.
CODE = "entries"

_Name = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class Member(Record):
    """The model of one fold and seed."""

    spec: TrialSpec
    provenance: Provenance
    # The SHA-256 of each file in its folder.
    files: dict[_Name, str]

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
