"""Finds tasks and tracks by name: the built-in ones, those of installed packages, and those of users' data sets."""

import logging
import threading
from importlib.metadata import entry_points

from harness.core.errors import InputError, summary, unknown
from harness.tasks.base import Task, Track

# Each entry point in this group is a function that calls `register_task` or `register_track`.
ENTRY_POINTS = "harness.tasks"

log = logging.getLogger(__name__)

_tasks: dict[str, Task] = {}
_tracks: dict[str, Track] = {}
# Users' data sets are not listed with the others. Their tasks' names include their version.
_own_tasks: dict[str, Task] = {}
# For pages and messages, which have only a name: the track that had it last.
_own_tracks: dict[str, Track] = {}
_loading, _loaded = threading.RLock(), threading.Event()


def register_task(task: Task, *tracks: Track) -> None:
    """Adds a task with its tracks. Jobs take it to workers by pickle, so its class must be importable there."""
    if _tasks.setdefault(task.name, task) is not task:
        raise InputError(f"There is a task named {task.name} already. Choose another name.")
    for track in tracks:
        register_track(track)


def register_track(track: Track) -> None:
    """Adds a track to a registered task. It shares that task's prepared arrays and entries."""
    get_task(track.task)
    if _tracks.setdefault(track.name, track) != track:
        raise InputError(f"There is a track named {track.name} already. Choose another name.")


def register_own(track: Track, task: Task | None = None) -> None:
    _own_tracks[track.name] = track
    if task:
        _own_tasks[task.name] = task


def get_task(name: str) -> Task:
    if not (task := _tasks.get(name) or _own_tasks.get(name)):
        _load_packages()
        if not (task := _tasks.get(name)):
            raise InputError(unknown("task", name, _tasks))
    return task


def get_track(name: str) -> Track:
    """For a name that a user has given there is `find_track`, and for a result's track `track_of`."""
    if not (track := registered_track(name) or _own_tracks.get(name)):
        raise InputError(unknown("track", name, _tracks))
    return track


def registered_track(name: str) -> Track | None:
    """A built-in track, or that of a package."""
    if name not in _tracks:
        _load_packages()
    return _tracks.get(name)


def all_tasks() -> list[Task]:
    _load_packages()
    return list(_tasks.values())


def all_tracks(task: str | None = None) -> list[Track]:
    """The tracks of one task, or of all, in the order of their registration."""
    _load_packages()
    return [track for track in _tracks.values() if task in (None, track.task)]


def main_track(task: str) -> Track:
    """The task's first ranked track, on which a new entry is checked and run, or else its first track."""
    return max(all_tracks(task), key=lambda track: track.ranked)


def _load_packages() -> None:
    """Once, and only when needed. A package that fails adds nothing, and stops no command that can do without it."""
    with _loading:
        if _loaded.is_set():
            return
        _loaded.set()
        for point in sorted(entry_points(group=ENTRY_POINTS), key=lambda point: point.name):
            tasks, tracks = set(_tasks), set(_tracks)
            try:
                point.load()()
                for name in _tasks.keys() - tasks:
                    if not all_tracks(name):
                        raise InputError(f"Task {name} has no track")
            except (Exception, SystemExit) as error:
                for name in _tasks.keys() - tasks:
                    del _tasks[name]
                for name in _tracks.keys() - tracks:
                    del _tracks[name]
                log.warning(
                    "The package %s adds no task, because its entry point %s fails. %s. Update it, or uninstall it.",
                    *(point.dist.name if point.dist else point.name, point.value, summary(error).rstrip(".")),
                )
