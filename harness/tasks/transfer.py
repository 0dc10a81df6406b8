"""What a model from one track is scored on in another: the classes that they share, and which samples."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import pandas as pd

from harness.core.errors import InputError, some
from harness.data.splits import SearchFold, Split, all_tested
from harness.records.trial import LabelledIds, Part
from harness.tasks import all_tracks
from harness.tasks.base import Track

_NO_SAMPLES = LabelledIds(ids=[], patients=[], labels=[])


def homonyms(home: str, classes: Sequence[str], track: Track) -> list[str]:
    """Those of a model's classes whose name stands for something else on `track` than on its `home` track."""
    meanings = next((known.meanings for known in all_tracks() if known.name == home), {})
    stated = [name for name in classes if name in meanings and name in track.meanings]
    return [name for name in stated if meanings[name] != track.meanings[name]]


def shared_classes(home: str, classes: Sequence[str], track: Track) -> tuple[str, ...]:
    """In the track's order. Raises InputError if there is none."""
    others = homonyms(home, classes, track)
    if not (shared := tuple(name for name in track.classes if name in classes and name not in others)):
        namesakes = f" ({some(others)} means something else there)" if others else ""
        raise InputError(
            f"The model shares no class with track {track.name}{namesakes}. It predicts {some(classes, most=12)}, and "
            f"the track has {some(track.classes, most=12)}. Use a model that was trained on some of those classes."
        )
    return shared


def has_unscored_samples(track: Track) -> bool:
    return sum(len(truth.ids) for truth in track.scored_samples.values()) < len(track.folds())


@cache
def for_kept_model(track: Track, classes: tuple[str, ...], every_sample: bool = False) -> Track:
    """The track as it scores a kept model: on these of its classes, with nothing trained or ranked."""
    if not classes or classes != tuple(name for name in track.classes if name in classes):
        raise InputError(f"Track {track.name} does not have the classes {some(classes)}, in that order.")
    return replace(
        track,
        classes=classes,
        ranked=False,
        test_only=True,
        shown=(track.metric,),
        make_splits=all_tested if every_sample else partial(_scored_parts, track.make_splits, track.scored),
    )


def _scored_parts(
    make_splits: Callable[[pd.DataFrame, tuple[str, ...]], list[SearchFold]],
    part: Part,
    folds: pd.DataFrame,
    classes: tuple[str, ...],
) -> list[SearchFold]:
    splits = [
        Split(split.name, classes, _NO_SAMPLES, {name: ids for name, ids in split.held_out.items() if name == part})
        for fold in make_splits(folds, classes)
        for split in fold.evaluation
    ]
    return [SearchFold(split, [split]) for split in splits]
