"""What a prepared data set holds and leaves out, in numbers and as a picture."""

import hashlib
import io
import os
from dataclasses import dataclass
from itertools import count as count_from
from pathlib import Path

import pandas as pd

from harness.core.errors import InputError, unknown
from harness.core.files import cache_folder, cache_get, cache_put, write_atomically
from harness.data.ids import match_ids
from harness.data.prepared import Prepared
from harness.data.reading import DataSource
from harness.tasks import main_track
from harness.tasks.base import Task, Track

_SAMPLES_DRAWN = 4


@dataclass(frozen=True)
class TrackCounts:
    # By fold, then "samples" and each class.
    folds: dict[str, dict[str, int]]
    # Prepared samples that the track's rules leave out, and its samples that are not prepared.
    unlabelled: int
    missing: int


def count(track: Track, prepared: Prepared) -> TrackCounts:
    listed = track.folds(prepared.own_folds)
    folds = listed[listed.index.isin(prepared.ids)]
    table = _labels(track, folds).astype(int)
    table.insert(0, "samples", 1)
    sums = table.groupby(folds["fold"]).sum().rename(index=str)
    sums.loc["all"] = table.sum()
    by_fold = {str(fold): {str(name): int(n) for name, n in row.items()} for fold, row in sums.iterrows()}
    return TrackCounts(by_fold, len(prepared.ids) - len(folds), len(listed) - len(folds))


def excluded(task: Task, source: DataSource, rule: str) -> dict[str, int]:
    with task.read(source, rule) as reader:
        reasons = reader.excluded()
        reader.require_usable(task.name, found=1, partial=True)
    return dict(sorted((+reasons).items()))


def picture_path(task: Task, asked: Path | None) -> Path:
    """A path that is free, or has an unchanged picture of an earlier call. By default, the first such in runs/."""
    if asked is None:
        names = (f"{task.name}-{number}.png" if number > 1 else f"{task.name}.png" for number in count_from(1))
        return next(path for name in names if _may_write(path := Path("runs", name)))
    if not _may_write(asked):
        raise InputError(f"{asked} is there already, and is not known to be this command's. Move it, or change --out.")
    return asked


def _may_write(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return not os.path.lexists(path)
    drawn = cache_get(cache_folder() / "pictures", str(path.resolve()))
    return bool(drawn) and drawn == hashlib.sha256(path.read_bytes()).hexdigest()


def write_picture(task: Task, prepared: Prepared, path: Path, ids: list[str]) -> None:
    """Of the samples named, or else of one or more from each class."""
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    if (kind := path.suffix[1:].lower()) not in (kinds := figure.canvas.get_supported_filetypes()):
        raise InputError(f"{path}: {unknown('picture format', kind, kinds)}")
    track = main_track(task.name)
    labels = _labels(track, track.folds(prepared.own_folds).reindex(prepared.ids).fillna(0))
    ids = list(dict.fromkeys(match_ids(ids, prepared.ids)))
    for name in ids:
        if name not in prepared.ids:
            raise InputError(unknown("sample", name, prepared.ids))
    if not ids:
        typical = labels.loc[labels.sum(axis=1).sort_values(kind="stable").index]
        each = max(_SAMPLES_DRAWN // len(labels.columns), 1)
        ids = list(dict.fromkeys(name for label in labels for name in typical.index[typical[label].to_numpy()][:each]))
    samples = task.samples(prepared.arrays(), prepared.ids.get_indexer(pd.Index(ids)))
    captions = (f"{name}: {', '.join(labels.columns[labels.loc[name].to_numpy()])}" for name in ids)
    task.draw(figure, dict(zip(captions, samples, strict=True)))
    figure.savefig(picture := io.BytesIO(), format=kind, dpi=110)
    write_atomically(path, picture.getvalue())
    cache_put(cache_folder() / "pictures", str(path.resolve()), hashlib.sha256(picture.getvalue()).hexdigest())


def _labels(track: Track, folds: pd.DataFrame) -> pd.DataFrame:
    labels = folds[list(track.classes)].astype(bool)
    if track.negative_class:
        labels.insert(0, track.negative_class, ~labels.any(axis=1))
    return labels
