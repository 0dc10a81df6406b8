"""Deals a matrix's work out to shards of about equal cost. Machines that have the same matrix deal alike."""

import heapq
import re
from collections.abc import Sequence
from typing import NamedTuple, Self

from harness.core.errors import InputError
from harness.core.files import digest
from harness.experiments.cost import costs, point_costs
from harness.experiments.profiles import build_log
from harness.experiments.study import Study


class Shard(NamedTuple):
    """The `number`th of `total`, from 1."""

    number: int
    total: int

    @classmethod
    def parse(cls, given: str) -> Self:
        number, total = map(int, match.groups()) if (match := re.fullmatch(r"(\d{1,9})/(\d{1,9})", given)) else (0, 0)
        if not 1 <= number <= total:
            raise InputError(f"--shard: give I/N with I from 1 to N, such as 1/4, not '{given}'.")
        return cls(number, total)


# By an experiment's stem: the places of the shard's points among those of a grid, or None for the whole experiment.
Share = dict[str, tuple[int, ...] | None]


def deal(studies: Sequence[Study], shards: int) -> list[Share]:
    """Gives each piece of work, the costliest first, to the shard that has the least so far.

    A piece is one point of a grid, or else a whole experiment.
    """
    pieces: list[tuple[int, str, int | None]] = []
    for study in studies:
        if error := study.profile.error:
            # It may well build on another machine, which would then deal differently.
            raise InputError(
                f"--shard: the work cannot be shared out, because {study.entry.name} cannot be built. {error} "
                f"See {build_log(study.experiment)}. Repair it, or leave it out of every shard with --only."
            )
        stem = study.experiment.stem
        if len(study.own_points) > 1:
            pieces += [(cost, stem, place) for place, cost in enumerate(point_costs(study))]
        else:
            pieces.append((sum(costs(study)), stem, None))
    if shards > (most := len(pieces)):
        raise InputError(
            f"--shard: {most} experiments and grid points cannot fill {shards} shards. Use at most {most}."
        )
    loads, dealt = [(0, shard) for shard in range(shards)], [dict[str, list[int]]() for _ in range(shards)]
    # In a grid's own order, one shard could get every point with the learning rate that makes training stop soonest.
    for cost, stem, place in sorted(pieces, key=lambda piece: (-piece[0], digest(*piece[1:]))):
        load, shard = loads[0]
        heapq.heapreplace(loads, (load + cost, shard))
        dealt[shard].setdefault(stem, []).extend([] if place is None else [place])
    return [{stem: tuple(sorted(places)) or None for stem, places in share.items()} for share in dealt]
