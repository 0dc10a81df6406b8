"""Puts a run's work in order of its worth, so that a run which is cut short has done what matters most."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import groupby

from harness.core.interface import Values
from harness.data.splits import SearchFold
from harness.experiments.cost import costs, point_costs
from harness.experiments.published import headline_rows, publication, rows_of
from harness.experiments.study import Study


class Worth(IntEnum):
    """The most valuable comes first."""

    HEADLINE = 0
    CLAIM = 1
    # A published claim that an earlier seed judges already.
    FURTHER_SEED = 2
    OTHER = 3


@dataclass(frozen=True)
class Batch:
    """Work that is asked for as one: some of a study's `own_points` on all their splits, or else one search."""

    study: Study
    points: list[Values] = field(default_factory=list)
    search: SearchFold | None = None


@dataclass(frozen=True)
class _Piece:
    batch: Batch
    # The published row that it would judge, if any.
    claim: str | None
    cost: int


def in_order(studies: Sequence[Study]) -> list[Batch]:
    """By worth, and then the cheapest first. Shortened experiments judge no claim, so they follow all the others."""
    first_seeds: dict[tuple[str, str | None, bool], int] = {}

    def place(piece: _Piece) -> tuple[bool, Worth, int]:
        experiment = piece.batch.study.experiment
        shortened = bool(experiment.limits.model_dump(exclude_none=True))
        if piece.claim is None:
            worth = Worth.OTHER
        elif first_seeds.setdefault((experiment.track, piece.claim, shortened), experiment.seed) != experiment.seed:
            worth = Worth.FURTHER_SEED
        else:
            worth = Worth.HEADLINE if piece.claim in headline_rows(experiment.track) else Worth.CLAIM
        return shortened, worth, piece.cost

    placed = sorted(((place(piece), piece.batch) for study in studies for piece in _pieces(study)), key=lambda p: p[0])
    batches = []
    # Points of one study, worth and cost stay together, since a GPU can step those of one shape at once.
    for _, pairs in groupby(placed, lambda pair: (pair[0], id(pair[1].study), id(pair[1].search))):
        alike = [batch for _, batch in pairs]
        batches.append(Batch(alike[0].study, [point for batch in alike for point in batch.points], alike[0].search))
    return batches


def _pieces(study: Study) -> Iterator[_Piece]:
    """Each has the cost of all that is needed for its claim or, without one, for its experiment's score."""
    experiment, whole = study.experiment, sum(costs(study))
    rows = rows_of(experiment.track, experiment.entry, experiment.axes)
    if study.own_points:
        for point, cost in zip(study.own_points, point_costs(study), strict=True):
            claim = next((row.name for row in rows if row.hyperparameters == point), None)
            yield _Piece(Batch(study, [point]), claim, cost if claim else whole)
        return
    about, search = publication(experiment.track), experiment.search
    as_published = about and search.adaptive and search.trials == about.search_trials and not experiment.hyperparameters
    for search_fold in study.searches:
        yield _Piece(
            Batch(study, search=search_fold), f"{rows[0].name}/searched" if rows and as_published else None, whole
        )
