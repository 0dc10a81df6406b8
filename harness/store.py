"""Stored JSON: sealed records, the trial store, and remembered answers."""

import json
import logging
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from harness.errors import InputError
from harness.files import digest, write_atomically
from harness.trial import Record, Trial, TrialSpec

R = TypeVar("R", bound=Record)
log = logging.getLogger(__name__)


class DamagedRecordError(InputError):
    pass


def write_record(path: Path, record: Record) -> None:
    content = record.model_dump(mode="json")
    write_atomically(path, json.dumps({**content, "checksum": digest(content)}, separators=(",", ":")) + "\n")


def read_record(path: Path, schema: type[R]) -> R:
    kind = schema.__name__.lower()
    try:
        content = json.loads(path.read_bytes())
        if content["format"] > schema.model_fields["format"].default:
            raise InputError(f"{path} has format {content['format']}, from a later release. Upgrade the harness.")
        if content.pop("checksum") != digest(content):
            raise DamagedRecordError(f"{path} was edited after it was written: its checksum is wrong.")
        return schema.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        reason = " ".join([*map(str, first["loc"]), first["msg"].removeprefix("Value error, ").lower()])
        raise DamagedRecordError(f"{path} is not a sound {kind} file: {reason}.") from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DamagedRecordError(f"{path} is not a {kind} file: it is something else, or cut short.") from error


class Store:
    """Trials, one file each, under the hash of their inputs."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._damaged: set[str] = set()

    def get(self, spec: TrialSpec) -> Trial | None:
        """The finished trial, if there is one. A failed, damaged or outdated one is to be trained again."""
        try:
            trial = read_record(self.folder / f"{spec.key}.json", Trial)
        except FileNotFoundError:
            return None
        except DamagedRecordError as error:
            if spec.key not in self._damaged:
                self._damaged.add(spec.key)
                log.warning("%s It will be trained again.", error)
            return None
        return trial if trial.status != "failed" and trial.spec == spec and not trial.outdated else None

    def put(self, trial: Trial) -> None:
        write_record(self.folder / f"{trial.spec.key}.json", trial)


def recall(folder: Path, question: object) -> Any:
    """The answer that `remember` kept for a question, or None."""
    try:
        return json.loads((folder / f"{digest(question)}.json").read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def remember(folder: Path, question: object, answer: object) -> None:
    write_atomically(folder / f"{digest(question)}.json", json.dumps(answer))
