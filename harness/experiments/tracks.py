"""The tracks that a matrix names."""

import logging
from collections.abc import Sequence
from pathlib import Path

from harness.core.entries import Entry
from harness.core.errors import InputError, some
from harness.core.interface import Values
from harness.tasks import all_tracks, find_track, get_task
from harness.tasks.base import Track

log = logging.getLogger(__name__)


class Tracks:
    """Tracks by name, or data sets by a path from the matrix file's folder. Each is opened once."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.found: dict[str, Track] = {}
        self._checked: set[tuple[str, str]] = set()

    def names(self, given: Sequence[str]) -> list[str]:
        every = [track.name for track in all_tracks() if not track.test_only] if "all" in given else []
        return [self.get(name).name for item in given for name in (every if item == "all" else [item])]

    def get(self, given: str) -> Track:
        if given not in self.found:
            track = self.found[given] = find_track(given, self.home)
            if track.test_only:
                raise InputError(
                    f"{given} is only for testing, so nothing trains on it. Train on another track, and then run "
                    f"`harness evaluate <run>/models/<experiment id> {given}`."
                )
            if self.found.setdefault(track.name, track) != track:
                raise InputError(f"two data sets are named {track.name}. Give {given} another name in dataset.yaml.")
        return self.found[given]

    def by_own_name(self, rule: Values) -> Values:
        return rule | {"track": self.get(str(rule["track"])).name} if "track" in rule else rule

    def for_entry(self, name: str, entry: Entry) -> Track:
        """The track, once it is known to have what the entry declares. A user's own data set may lack that."""
        track = self.get(name)
        if track.version and (name, entry.name) not in self._checked:
            self._checked.add((name, entry.name))
            if entry.card.targets:
                raise InputError(
                    f"entries: {entry.name} also trains on the benchmark's {some(entry.card.targets)}, which {name} "
                    "does not have. Leave it out, or take `targets` out of its entry.yaml."
                )
            table = get_task(track.task).read_sample_table()
            for column in entry.card.uses:
                if column not in table:
                    raise InputError(
                        f"entries: {entry.name} uses {column}, which is unknown for every sample of {name}. "
                        f"Add a column `{column}` to the labels file."
                    )
                if lacking := table.index[table[column].isna()].tolist():
                    log.warning("%s uses %s, and gets it as missing for %s.", entry.name, column, some(lacking))
        return track
