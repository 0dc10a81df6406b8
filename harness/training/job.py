"""What a worker is sent to train one trial."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from harness.bundle import Truth
from harness.tasks.splits import Split
from harness.trial import TrialSpec


@dataclass(frozen=True)
class Job:
    """Test samples travel as ids alone, so their labels never reach the entry's code."""

    spec: TrialSpec
    entry_folder: Path
    train: Truth
    validation: Truth | None
    test_ids: list[str]
    copies: tuple[int, ...]

    @classmethod
    def of(cls, spec: TrialSpec, entry_folder: Path, split: Split) -> Self:
        test_ids = split.held_out["test"].ids if "test" in split.held_out else []
        return cls(spec, entry_folder, split.train, split.held_out.get("validation"), test_ids, split.copies)
