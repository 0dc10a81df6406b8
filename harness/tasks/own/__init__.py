"""A user's own data set as a track: a folder with dataset.yaml, records and a labels file."""

import os
from pathlib import Path

from harness.core.errors import InputError, unknown
from harness.tasks.base import Track
from harness.tasks.own.description import DATASET_FILE
from harness.tasks.own.folder import open_folder
from harness.tasks.registry import all_tracks, registered_track


def find_track(given: str | os.PathLike[str], home: Path = Path()) -> Track:
    """The track that a user means: a registered one by its name, or else a data set by its path from `home`.

    A data set is checked and prepared here, and gets its folds.
    """
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"A track's name or a data set's path is needed, not a {type(given).__name__}.")
    if isinstance(given, str) and (track := registered_track(given)):
        return track
    path = home / os.path.expanduser(given)  # noqa: PTH111 (pathlib raises on a name such as ~draft)
    folder = path.parent if path.name == DATASET_FILE else path
    if given and (folder / DATASET_FILE).is_file():
        return open_folder(folder)
    if given and folder.is_dir():
        raise InputError(f"{folder} has no {DATASET_FILE}. Write one, as docs/own-data.md shows.")
    if not isinstance(given, str) or "/" in given or path.is_file():
        raise InputError(f"There is no folder {folder}. Give the path of a folder that holds a {DATASET_FILE}.")
    names = [track.name for track in all_tracks()]
    raise InputError(f"{unknown('track', given, names)} For data of your own, give its folder's path.")
