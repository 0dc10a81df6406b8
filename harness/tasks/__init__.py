"""The built-in tasks and tracks, and the registry. Nothing outside this package branches on a task's name."""

from harness.tasks.ecg import EcgTask
from harness.tasks.ecg.chapman import CHAPMAN, ChapmanTask
from harness.tasks.ecg.tracks import ECG, ECG_PAPER, LABEL_SET_TRACKS
from harness.tasks.lung import LungTask
from harness.tasks.lung.tracks import LUNG, LUNG_THESIS
from harness.tasks.own import find_track
from harness.tasks.own.track import dataset_of, track_of
from harness.tasks.registry import all_tasks, all_tracks, get_task, get_track, main_track, register_task, register_track

__all__ = [
    "all_tasks",
    "all_tracks",
    "dataset_of",
    "find_track",
    "get_task",
    "get_track",
    "main_track",
    "register_task",
    "register_track",
    "track_of",
]

register_task(LungTask(), LUNG_THESIS, LUNG)
register_task(EcgTask(), ECG_PAPER, ECG, *LABEL_SET_TRACKS)
register_task(ChapmanTask(), CHAPMAN)
