"""Reads the partial results of bundles, and keeps those of a leaderboard until their other parts arrive."""

import logging
from collections.abc import Sequence
from pathlib import Path

from harness.core.errors import InputError
from harness.core.generated import is_plain_file
from harness.records.store import read_record, write_record
from harness.scoring.partial import PartialResult, join, partial_files
from harness.scoring.results import require_track_classes
from harness.scoring.unfinished import Unfinished

log = logging.getLogger(__name__)


def partials_in(store: Path, bundles: Sequence[Path]) -> list[PartialResult]:
    """A leaderboard's own come first, so a later run never replaces their trials. A damaged one is an error."""
    added = [_read(path) for bundle in bundles for path in partial_files(bundle)]
    return [*map(_read, partial_files(store)), *sorted(added, key=lambda partial: partial.file_name)]


def partials_of_run(bundle: Path) -> list[PartialResult]:
    """The training is done by now, so no file is an error."""
    partials = []
    for path in partial_files(bundle):
        try:
            partials.append(_read(path))
        except (InputError, OSError) as error:
            log.warning("%s stays in the bundle, but is not on the leaderboard: %s", path.name, error)
    return partials


def keep_partials(store: Path, partials: Sequence[PartialResult]) -> None:
    """Leaves one file for each of their experiments. A link or a renamed copy is the user's, and stays."""
    own = {path for path in partial_files(store) if is_plain_file(path) and path == store / _read(path).file_name}
    kept = {store / partial.file_name: partial for partial in join(partials)}
    for path in kept.keys() - set(partial_files(store)):
        write_record(path, kept[path])
    for path in own - kept.keys():
        path.unlink()


def not_finished(of_run: Sequence[Unfinished], partials: Sequence[PartialResult]) -> list[Unfinished]:
    """A partial result tells of the whole experiment, where a run may know only of its own share."""
    progress = [partial.progress for partial in partials]
    told = {(found.id, found.seed, found.synthetic) for found in progress}
    return progress + [found for found in of_run if (found.id, found.seed, found.synthetic) not in told]


def _read(path: Path) -> PartialResult:
    partial = read_record(path, PartialResult)
    require_track_classes(partial.finished, path.name)
    return partial
