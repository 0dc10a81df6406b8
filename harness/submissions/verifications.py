"""verified.json: what a leaderboard's maintainer has verified. It is in no result, so no submitter can set it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from harness.records.store import read_record, write_record
from harness.records.trial import Record
from harness.scoring.results import ScoredResult

Status = Literal["failed", "self-reported", "re-scored", "re-trained"]
# Weakest first.
STATUSES: tuple[Status, ...] = ("failed", "self-reported", "re-scored", "re-trained")
_FILE = "verified.json"


class Verification(Record):
    status: Status = "self-reported"
    # The track's value when it was trained again.
    retrained: float | None = None


class Verifications(Record):
    format: Literal[2] = 2
    # By `Result.seal`.
    results: dict[str, Verification] = Field(default_factory=dict)

    @field_validator("format", mode="before")
    @classmethod
    def _migrate(cls, given: object) -> object:
        """Format 1 has no status "failed", and is otherwise the same."""
        return 2 if given == 1 else given


def read_verifications(leaderboard: Path) -> dict[str, Verification]:
    return read_record(leaderboard / _FILE, Verifications).results if (leaderboard / _FILE).exists() else {}


def mark_failed(results: Iterable[ScoredResult], verifications: Mapping[str, Verification]) -> None:
    """Gives a caveat to each result that failed when it was trained again."""
    failed = {seal for seal, check in verifications.items() if check.status == "failed"}
    for scored in results:
        if failed and scored.result.seal in failed:
            scored.caveats.append("failed when it was trained again")
            scored.problems.append("It failed when it was trained again.")


def record_verifications(leaderboard: Path, checked: dict[str, Verification]) -> None:
    """Adds to the record. Scoring a result again does not replace the outcome of training it again."""
    known = read_verifications(leaderboard)
    retrained = {seal for seal, check in known.items() if check.status in ("re-trained", "failed")}
    new = {seal: check for seal, check in checked.items() if check.status != "re-scored" or seal not in retrained}
    write_record(leaderboard / _FILE, Verifications(results=dict(sorted((known | new).items()))))
