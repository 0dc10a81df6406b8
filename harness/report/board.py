"""The leaderboard as data: this is leaderboard.json, and the pages are rendered from it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness.bundle import Result
from harness.files import digest
from harness.interface import Values
from harness.scoring.caveats import caveats
from harness.scoring.claims import Claim, claims
from harness.scoring.metrics import Scores, deviation, mean, score_trial
from harness.tasks import TRACKS, get_track
from harness.trial import Part


@dataclass(frozen=True)
class Row:
    """One experiment, averaged over its seeds."""

    track: str
    entry: str
    id: str
    rank: int | None
    metric: str
    value: float | None
    # The metric on the test part, where the track's own value is not that.
    test_value: float | None
    metrics: Scores
    # Between folds.
    deviation: Scores
    folds: dict[str, Scores]
    seeds: list[int]
    # The distinct points that were scored.
    hyperparameters: list[Values]
    parameters: int | None
    trials: dict[str, int]
    seconds: float
    devices: list[str]
    synthetic: bool
    caveats: list[str]
    error: str | None
    credit: str
    description: str


@dataclass(frozen=True)
class Board:
    rows: list[Row]
    claims: list[Claim]


def make_board(results: Sequence[Result]) -> Board:
    seeds_of: dict[str, list[Result]] = defaultdict(list)
    for result in sorted(results, key=lambda result: (result.experiment.seed, result.file_name)):
        seeds_of[digest(result.experiment.model_dump(exclude={"seed"}), result.data)].append(result)
    rows = [_row(seeds) for seeds in seeds_of.values()]
    rows.sort(key=lambda row: (bool(row.caveats), row.value is None, -(row.value or 0), row.id))
    board = Board([], [])
    for name, track in TRACKS.items():
        ours = [row for row in rows if row.track == name]
        ranked = [row.value for row in ours if track.ranked and row.value is not None and not row.caveats]
        for index, row in enumerate(ours):
            board.rows.append(replace(row, rank=ranked.index(ranked[index]) + 1) if index < len(ranked) else row)
        board.claims.extend(claims(track, [result for result in results if result.experiment.track == name]))
    return board


def _row(seeds: Sequence[Result]) -> Row:
    first = seeds[0]
    track = get_track(first.experiment.track)
    error = next((result.error for result in seeds if result.error), None)
    scored = [] if error else seeds
    folds = _by_fold(scored, track.scored)
    metrics = mean(list(folds.values()))
    tested = mean(list(_by_fold(scored, "test").values())) if track.scored != "test" else {}
    winners = [trial for result in scored for trial in result.evaluation]
    trials = [trial for result in seeds for trial in result.trials]
    return Row(
        track=track.name,
        entry=first.experiment.entry,
        id=first.experiment.id,
        rank=None,
        metric=track.metric,
        value=metrics.get(track.metric),
        test_value=tested.get(track.metric),
        metrics=metrics,
        deviation=deviation(list(folds.values())),
        folds=folds,
        seeds=[result.experiment.seed for result in seeds],
        hyperparameters=list({digest(one.spec.hyperparameters): one.spec.hyperparameters for one in winners}.values()),
        parameters=max((trial.parameters for trial in winners if trial.parameters), default=None),
        trials=dict(sorted(Counter(trial.status for trial in trials).items())),
        seconds=round(sum(trial.seconds for trial in trials), 1),
        devices=sorted({trial.provenance.device for trial in trials if trial.provenance}),
        synthetic=first.experiment.synthetic,
        caveats=list(dict.fromkeys(reason for result in seeds for reason in caveats(result))),
        error=error,
        credit=first.credit,
        description=first.description,
    )


def _by_fold(seeds: Sequence[Result], part: Part) -> dict[str, Scores]:
    scores: dict[str, list[Scores]] = defaultdict(list)
    for result in seeds:
        for trial in result.evaluation:
            scores[trial.spec.split].append(score_trial(trial, result.truth[trial.spec.split], part))
    return {split: mean(by_seed) for split, by_seed in scores.items()}
