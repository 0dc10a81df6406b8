"""What a worker is sent to train one trial."""

from dataclasses import dataclass
from pathlib import Path

from harness.bundle import Truth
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
