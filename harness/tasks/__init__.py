"""The built-in tasks and tracks, and the registry. Nothing outside this package branches on a task's name."""

from harness.tasks.base import all_tasks, all_tracks, get_task, get_track, main_track, register_task, register_track
from harness.tasks.ecg import EcgTask
from harness.tasks.ecg.tracks import ECG, ECG_PAPER, LABEL_SET_TRACKS
from harness.tasks.lung import LungTask
from harness.tasks.lung.tracks import LUNG, LUNG_THESIS

__all__ = ["all_tasks", "all_tracks", "get_task", "get_track", "main_track", "register_task", "register_track"]

register_task(LungTask(), LUNG_THESIS, LUNG)
register_task(EcgTask(), ECG_PAPER, ECG, *LABEL_SET_TRACKS)
