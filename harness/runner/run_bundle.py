"""Keeps a run's bundle current. Results that were copied or scored into it, and any other files, stay as they are."""

import json
import logging
import os
from contextlib import AbstractContextManager, suppress
from itertools import count
from pathlib import Path

from harness.bundle import Result, result_files
from harness.core.errors import InputError
from harness.core.files import locked
from harness.core.generated import GeneratedFiles, back_up, is_plain_file
from harness.records.store import read_record, record_bytes
from harness.records.trial import Trial
from harness.scoring.partial import PartialResult, completed, partial_files
from harness.training.engines import Engine

log = logging.getLogger(__name__)


def publishing(out: Path) -> AbstractContextManager[None]:
    """One run at a time changes the bundle, or reads it to write the leaderboard."""
    return locked(out / ".publishing")


class RunBundle:
    """Nothing is written before `open`."""

    def __init__(self, out: Path) -> None:
        self.out, self.path = out, out / "bundle"
        # Outside the bundle, or copying another machine's bundle over this one would bring its record along.
        self._generated = GeneratedFiles(out, ".generated-results")
        self._written: dict[str, Result] = {}
        self._at_start = {f"bundle/{path.name}": _modified(path) for path in result_files(self.path)}
        # An earlier release's own results, by name, and whether the store proves that.
        self._earlier: dict[str, bool] = {}
        # Of the results that are not this folder's own.
        self.other_tracks: set[str] = set()
        for name in self._at_start:
            if not self._generated.owns(name):
                with suppress(InputError, OSError):
                    self._classify(name, read_record(out / name, Result))
        self._at_start |= {str(path.relative_to(out)): _modified(path) for path in partial_files(self.path)}

    def open(self) -> None:
        """Starts the record, before training replaces any trial that proves an earlier result to be the run's own."""
        self.path.mkdir(parents=True, exist_ok=True)
        with publishing(self.out):
            if not self._generated.has_record:
                unproven = [name for name, proven in self._earlier.items() if not proven]
                back_up(self.out, unproven, "nothing shows which run wrote a failure that has no trials")
                self._generated.adopt(self._earlier)

    def add(self, result: Result) -> None:
        with publishing(self.out):
            self._write(result)

    def add_partial(self, partial: PartialResult | None, engine: Engine) -> Result | None:
        """Keeps it, in place of what this folder had of the same trials. Returns the result if it completes one."""
        if partial is None:
            return None
        with publishing(self.out):
            others = {}
            for path in partial_files(self.path):
                if path.name.startswith(partial.finished.experiment.stem):
                    with suppress(InputError, OSError):  # The leaderboard tells of a damaged one.
                        other = read_record(path, PartialResult)
                        if other.finished.file_name == partial.finished.file_name:
                            others[str(path.relative_to(self.out))] = other
            # Shards that share this folder have the same trials in its store, but not those that failed.
            usable = [other for other in others.values() if all(map(engine.accepts, other.finished.trials))]
            result = next(iter(completed([partial, *usable])), None)
            if result is None and self._generated.may_write(name := f"bundle/{partial.file_name}"):
                self._generated.write(name, record_bytes(partial))
                others.pop(name, None)
            keys = {trial.spec.key for trial in (result or partial.finished).trials}
            for name, other in others.items():
                if self._generated.owns(name) and keys >= {trial.spec.key for trial in other.finished.trials}:
                    (self.out / name).unlink()
        return result

    def prune(self, not_run: set[str]) -> None:
        """Removes the folder's own results that the matrix no longer has. Their trials stay.

        `not_run` has the stems of its experiments that this run has not written.
        """
        # On a user's data set, a corrected label replaces a result too, which they should hear of.
        rewritten = {result.file_name.rsplit("_", 2)[0] for result in self._written.values() if not result.dataset}
        with publishing(self.out):
            # A run of another matrix may have removed some, and one that is still going must see that they are in use.
            for name, result in list(self._written.items()):
                if self._generated.owns(name):
                    os.utime(self.out / name)
                else:
                    self._write(result)
            for name in self._generated.names():
                path = self.out / name
                unused = name not in self._written and _modified(path) == self._at_start.get(name)
                if unused and not path.name.startswith(tuple(not_run)):
                    if path.name.rsplit("_", 2)[0] not in rewritten:
                        log.info(
                            "%s leaves the leaderboard: this matrix lacks it, or its entry or data has changed.",
                            path.name,
                        )
                    path.unlink()
            self._generated.compact()

    def _write(self, result: Result) -> None:
        """Under its usual name or, where another file has that, under the first numbered one that is free."""
        name = usual = f"bundle/{result.file_name}"
        if not self._generated.may_write(name) and _is_cut_short(self.out / name):
            back_up(self.out, [name], "it is damaged, and is written again")
            self._generated.adopt([name])
        numbers = count(2)
        while not self._generated.may_write(name):
            name = f"{usual.removesuffix('.json')}_{next(numbers)}.json"
        self._generated.write(name, record_bytes(result))
        self._written[name] = result

    def _classify(self, name: str, result: Result) -> None:
        path = self.out / name
        as_written = is_plain_file(path) and path.name == f"{result.experiment.stem}_{result.data[:8]}.json"
        has_run = (self.out / "trials").is_dir() or (self.out / "leaderboard").is_dir()
        if as_written and has_run and not self._generated.has_record and all(map(self._is_stored, result.trials)):
            self._earlier[name] = bool(result.trials)
        else:
            self.other_tracks.add(result.experiment.track)

    def _is_stored(self, trial: Trial) -> bool:
        """With its time and provenance too, since an estimator predicts the same on another machine."""
        try:
            stored = read_record(self.out / "trials" / f"{trial.spec.key}.json", Trial)
        except (InputError, OSError):
            return False
        # A result leaves out the test predictions of the points that lost.
        shown = {part: stored.predictions.get(part) for part in trial.predictions}
        return stored.model_copy(update={"predictions": shown}) == trial


def _modified(path: Path) -> int:
    try:
        return path.lstat().st_mtime_ns
    except FileNotFoundError:
        return -1


def _is_cut_short(path: Path) -> bool:
    if not is_plain_file(path):
        return False
    content = path.read_bytes()
    try:
        json.loads(content)
    except (ValueError, RecursionError):
        return b'{"format":'.startswith(content[:10])
    return False
