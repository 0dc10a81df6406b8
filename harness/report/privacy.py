"""Keeps results on users' own data, which hold its ids and labels, off a leaderboard that may be public."""

import logging
from collections.abc import Collection
from pathlib import Path

from harness.bundle import Result
from harness.core.errors import InputError, some
from harness.scoring.partial import PartialResult

log = logging.getLogger(__name__)


def keeping_own_data_private(
    folder: Path, kept: Collection[Result], added: list[Result], partials: list[PartialResult]
) -> tuple[list[Result], list[PartialResult]]:
    """Those that the leaderboard may take. One whose results are all on public data is taken to be public itself."""
    arriving = [*added, *(partial.finished for partial in partials)]
    names = some(sorted({result.experiment.track for result in arriving if result.dataset}))
    if not names or any(result.dataset for result in kept):
        return added, partials
    if not kept:
        log.warning("%s now holds the ids, labels and ages of %s. Keep it as private as that data.", folder, names)
        return added, partials
    reason = (
        f"The results on {names} hold that data set's ids and labels, so they are not added to {folder}, which has "
        "only public data and may be published. Give --out a new folder for a private leaderboard."
    )
    if all(result.dataset for result in added or arriving):
        raise InputError(reason)
    log.warning("%s", reason)
    public = [partial for partial in partials if not partial.finished.dataset]
    return [result for result in added if not result.dataset], public
