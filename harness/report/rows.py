"""A track's rows: each experiment over its seeds, and where it stands among the others."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from string import ascii_uppercase
from typing import Literal, get_args

from harness.bundle import OUTSIDE, Result
from harness.core.files import digest
from harness.core.interface import Array, Value, Values
from harness.metrics.bootstrap import Estimate, Interval, class_estimates, separated
from harness.metrics.scores import Scores, deviation, mean, track_metric
from harness.records.trial import FULL_PRECISION, Part, Trial
from harness.scoring.conflicts import agree
from harness.scoring.diagnoses import DiagnosisScore, diagnosis_score
from harness.scoring.repeats import Repeat, repeats_in
from harness.scoring.results import ALTERED_FOLDS, IN_CONFLICT, MISSTATED, ScoredResult
from harness.submissions.verifications import STATUSES, Status, Verification
from harness.tasks import get_task
from harness.tasks.base import Track

# How far probabilities move when a predictions file is saved again with two decimals.
_ROUNDED = 0.00501

# Each is ranked by itself.
Division = Literal["scratch", "pretrained"]
DIVISIONS: tuple[Division, ...] = get_args(Division)


def division_of(result: Result) -> Division:
    return "pretrained" if result.declarations.weights else "scratch"


@dataclass(frozen=True)
class Difference:
    value: float
    interval: Interval
    # By the paired test, corrected for all pairs in the row's division.
    separated: bool


@dataclass(frozen=True)
class Variant:
    """How one variant of an entry did on validation data."""

    id: str
    axes: Values
    # As the matrix gives them.
    hyperparameters: dict[str, list[Value]]
    precision: str
    trials: int
    # The track's objective, averaged over folds and seeds.
    validation: float | None
    # The test folds that it was chosen for.
    folds: list[str]


@dataclass
class Row:
    """One experiment, averaged over its seeds. On a ranked track it is all the variants of an entry."""

    track: str
    entry: str
    id: str
    metric: str
    value: float | None
    # The metric on the test part, where the track's own value is not that.
    test_value: float | None
    metrics: Scores
    # Between folds.
    deviation: Scores
    folds: dict[str, Scores]
    seeds: list[int]
    seed_deviation: float | None
    # The distinct points that were scored.
    hyperparameters: list[Values]
    parameters: int | None
    search: str
    # Trials in its longest search, or in those of all its variants together.
    budget: int
    trials: dict[str, int]
    seconds: float
    devices: list[str]
    precision: str
    # The weakest among its seeds.
    verification: Status
    retrained: float | None
    synthetic: bool
    caveats: list[str]
    error: str | None
    credit: str
    description: str
    # The seal of each result behind it, by file name.
    results: dict[str, str]
    variants: int
    # Each variant, where there are several.
    choices: list[Variant]
    # Later runs of its experiments and seeds. They change none of the above.
    repeats: list[Repeat]
    division: Division
    # As entry.yaml declares them.
    uses: list[str]
    targets: list[str]
    pretrained_on: list[str]
    # Those of these data sets that include the track's test set.
    test_set_in: list[str]
    # For a kept model that was only evaluated here: the id of its own experiment, and the classes that it is scored on.
    model: str | None = None
    classes: list[str] = field(default_factory=list)
    # The rest is only for a row without caveats or error.
    interval: Interval | None = None
    # This and the groups are within its division.
    rank: int | None = None
    groups: list[str] = field(default_factory=list)
    over_baseline: Difference | None = None
    # A kept model's score on its own track, on the same classes.
    home: float | None = None
    home_interval: Interval | None = None
    # Where the task's labels are ratings, and some of the patients have a confirmed diagnosis.
    diagnoses: DiagnosisScore | None = None

    @property
    def name(self) -> str:
        return self.id.partition("/")[2]

    @property
    def label(self) -> str:
        """For a figure, which shows both divisions."""
        return self.name + " (pretrained)" * (self.division == "pretrained")


@dataclass(frozen=True)
class ScoredRow:
    """A row with the results behind it."""

    row: Row
    # With several variants, each has only the folds that it was chosen for.
    seeds: list[ScoredResult]
    # Each variant as it would stand alone, where there are several.
    variants: list["ScoredRow"]

    @property
    def is_comparable(self) -> bool:
        return self.row.value is not None and not self.row.caveats

    def estimate(self, metric: str) -> Estimate:
        by_fold: dict[str, list[Estimate]] = defaultdict(list)
        for seed in self.seeds:
            for trial in seed.result.evaluation:
                by_fold[trial.spec.split].append(seed.estimate(metric, trial))
        return Estimate.mean([Estimate.mean(by_seed) for by_seed in by_fold.values()])

    def class_estimates(self) -> dict[str, Estimate]:
        """Each class's AUC, averaged over the seeds and then over the folds that have both its labels."""
        found: dict[int, dict[str, list[Estimate]]] = defaultdict(lambda: defaultdict(list))
        for seed in self.seeds:
            for trial in seed.result.evaluation:
                for column, estimate in class_estimates(*seed.arrays(trial), seed.weights(trial)).items():
                    found[column][trial.spec.split].append(estimate)
        return {
            self.seeds[0].track.classes[column]: Estimate.mean([Estimate.mean(by_seed) for by_seed in by_fold.values()])
            for column, by_fold in sorted(found.items())
        }


def track_rows(
    track: Track, results: Sequence[ScoredResult], verifications: Mapping[str, Verification]
) -> list[ScoredRow]:
    """The rows of `scored_rows`, with their intervals, ranks, groups, leads and scores on diagnoses."""
    found = scored_rows(track, results, verifications)
    comparable = [scored for scored in found if scored.is_comparable]
    for division in DIVISIONS:
        _compare(track, comparable, division)
    for scored in comparable:
        scored.row.diagnoses = diagnosis_score(scored.seeds)
    return found


def scored_rows(
    track: Track, results: Sequence[ScoredResult], verifications: Mapping[str, Verification]
) -> list[ScoredRow]:
    """Each division best first, and then those that are not comparable.

    On a ranked track, an entry's variants share one row. `results` are those that count, as `join_repeats` gives them.
    """
    copies = Counter((scored.key, *scored.caveats) for scored in results)
    seeds_of: dict[str, list[ScoredResult]] = defaultdict(list)
    for scored in sorted(results, key=lambda scored: (scored.experiment.seed, scored.file)):
        # Averaging conflicting results would hide the conflict, so each gets a row of its own.
        is_disputed = scored.caveats and (IN_CONFLICT in scored.caveats or copies[scored.key, *scored.caveats] > 1)
        own_row = scored.file if is_disputed else ""
        # Where a rank is at stake, a new name does not make a new variant.
        label = None if track.ranked and not scored.caveats else scored.experiment.id
        setting = label, scored.variant, scored.result.data
        seeds_of[digest(setting, scored.caveats, own_row)].append(scored)
    variants_of: dict[object, list[list[ScoredResult]]] = defaultdict(list)
    for name, seeds in seeds_of.items():
        variants_of[seeds[0].experiment.entry if all(seed.competes for seed in seeds) else name].append(seeds)
    sign = track_metric(track, track.metric).sign

    def place(row: Row) -> tuple[bool, int, bool, float, str]:
        return bool(row.caveats), DIVISIONS.index(row.division), row.value is None, -sign * (row.value or 0), row.id

    found = [_scored_row(track, variants, verifications) for variants in variants_of.values()]
    return sorted(found, key=lambda scored: place(scored.row))


def _on_first_trials(variants: Sequence[Sequence[ScoredResult]]) -> list[list[ScoredResult]]:
    """A trial that several variants are scored on counts as it was kept first, so a rerun cannot compete with it."""
    first: dict[str, Trial] = {}
    for seed in sorted((seed for seeds in variants for seed in seeds), key=lambda seed: seed.place):
        for trial in seed.result.evaluation:
            first.setdefault(seed.trial_key(trial), trial)
    return [
        [seed.scored_on([first[seed.trial_key(trial)] for trial in seed.result.evaluation]) for seed in seeds]
        for seeds in variants
    ]


def _choose(track: Track, variants: Sequence[Sequence[ScoredResult]]) -> list[Variant]:
    """Each variant is given as its seeds. A fold goes to the best mean on its validation part, the first on a tie."""
    key, sign = track.objective, track_metric(track, track.objective).sign
    by_variant = [
        {fold: scores[key] for fold, scores in _by_fold(seeds, "validation").items() if key in scores}
        for seeds in variants
    ]
    winners = {
        fold: max(by_variant, key=lambda by_fold: sign * by_fold[fold] if fold in by_fold else -math.inf)
        for fold in (trial.spec.split for trial in variants[0][0].result.evaluation)
    }
    return [
        Variant(
            id=seeds[0].experiment.id,
            axes=seeds[0].experiment.axes,
            hyperparameters=seeds[0].experiment.hyperparameters,
            precision=seeds[0].result.precision,
            trials=max(seed.search_trials or 1 for seed in seeds),
            validation=fmean(by_fold.values()) if by_fold else None,
            folds=[fold for fold, winner in winners.items() if winner is by_fold],
        )
        for seeds, by_fold in zip(variants, by_variant, strict=True)
    ]


def _distinct(seeds: Sequence[ScoredResult]) -> list[ScoredResult]:
    """The seed of outside predictions is only a name, so one file that is scored under several counts once."""
    kept: list[ScoredResult] = []
    for seed in seeds:
        pairs = (zip(seed.result.evaluation, known.result.evaluation, strict=False) for known in kept)
        copies = (all(agree(*pair, within=_ROUNDED) for pair in folds) for folds in pairs)
        if seed.experiment.entry_source != OUTSIDE or not any(copies):
            kept.append(seed)
    return kept


def group_letters(differ: Array) -> list[list[str]]:
    """Each row's letters. A letter marks a longest run of neighbouring rows of which no two differ."""
    letters: list[list[str]] = [[] for _ in differ]
    end = count = 0
    for start in range(len(differ)):
        covered = end
        while end < len(differ) and not differ[start:end, end].any():
            end += 1
        if end > covered:
            for row in range(start, end):
                letters[row].append(ascii_uppercase[count % 26] + (str(count // 26 + 1) if count >= 26 else ""))
            count += 1
    return letters


def _compare(track: Track, comparable: Sequence[ScoredRow], division: Division) -> None:
    """Fills in the intervals, ranks, groups and leads of one division. Both have the same baseline."""
    own = [scored for scored in comparable if scored.row.division == division]
    if not (rows := [scored.row for scored in own]):
        return
    baselines = [scored for scored in comparable if scored.row.entry == track.baseline]
    tested = own + [scored for scored in baselines if scored.row.division != division]
    estimates = [scored.estimate(track.metric) for scored in tested]
    differ, values = separated(estimates), [row.value for row in rows]
    baseline = next((place for place, scored in enumerate(tested) if scored.row.entry == track.baseline), None)
    for place, (row, letters) in enumerate(zip(rows, group_letters(differ[: len(rows), : len(rows)]), strict=True)):
        row.interval = estimates[place].interval
        if track.ranked:
            row.rank, row.groups = values.index(row.value) + 1, letters
        if baseline not in (None, place):
            lead = estimates[place] - estimates[baseline]
            row.over_baseline = Difference(round(lead.value, 9), lead.interval, bool(differ[place, baseline]))


def _scored_row(
    track: Track, variants: list[list[ScoredResult]], verifications: Mapping[str, Verification]
) -> ScoredRow:
    """Each variant is given as its seeds. Scores come from the chosen ones, and cost and verification from all."""
    results = [seed for seeds in variants for seed in seeds]
    if len(variants) == 1:
        choices, chosen, alone = [], [_distinct(results)], []
    else:
        variants = _on_first_trials(sorted(variants, key=lambda seeds: seeds[0].experiment.id))
        choices, alone = _choose(track, variants), [_scored_row(track, [seeds], verifications) for seeds in variants]
        chosen = [
            [seed.on_folds(choice.folds) for seed in seeds]
            for seeds, choice in zip(variants, choices, strict=True)
            if choice.folds
        ]
    seeds = [seed for variant in chosen for seed in variant]
    first, error = seeds[0], next((seed.result.error for seed in seeds if seed.result.error), None)
    finished = [] if error else seeds
    folds = _by_fold(finished, track.scored)
    metrics = mean(list(folds.values()))
    tested = mean(list(_by_fold(finished, "test").values())) if track.scored != "test" else {}
    winners = [trial for seed in finished for trial in seed.result.evaluation]
    points = {digest(trial.spec.hyperparameters): trial.spec.hyperparameters for trial in winners}
    trials = list({scored.trial_key(trial): trial for scored in results for trial in scored.trials}.values())
    seals = {scored.file: scored.result.seal for scored in results}
    # A record of the same predictions says nothing for a copy whose scores or labels were edited.
    edited = {ALTERED_FOLDS, MISSTATED} & set(first.caveats)
    checks = [Verification() if edited else verifications.get(seal, Verification()) for seal in seals.values()]
    retrained = [check.retrained for check in checks if check.retrained is not None]
    numbers = dict.fromkeys(seed.experiment.seed for seed in finished)
    by_seed = [_by_fold([seed for seed in finished if seed.experiment.seed == n], track.scored) for n in numbers]
    whole_seeds = [mean(list(scores.values())) for scores in by_seed if len(scores) == len(folds)]
    # An entry may also lower its precision in its own code.
    precisions = {trial.provenance.precision for trial in winners if trial.provenance}
    declared, task, origin = first.result.declarations, get_task(track.task), first.experiment.origin
    row = Row(
        track=track.name,
        entry=first.experiment.entry,
        id=f"{track.name}/{first.experiment.entry}" if choices else first.experiment.id,
        metric=track.metric,
        value=metrics.get(track.metric),
        test_value=tested.get(track.metric),
        metrics=metrics,
        deviation=deviation(list(folds.values())),
        folds=folds,
        seeds=[seed.experiment.seed for seed in min(chosen, key=len)],
        seed_deviation=deviation(whole_seeds).get(track.metric),
        hyperparameters=list(points.values()),
        parameters=max((trial.parameters for trial in winners if trial.parameters), default=None),
        search=" and ".join(sorted({scored.experiment.search.method for scored in results})),
        budget=sum(choice.trials for choice in choices) or max(seed.search_trials for seed in seeds),
        trials=dict(sorted(Counter(trial.status for trial in trials).items())),
        seconds=round(sum(trial.seconds for trial in trials), 1),
        devices=sorted({trial.provenance.device for trial in trials if trial.provenance}),
        precision=min(precisions - {FULL_PRECISION, "float64", ""}, default=FULL_PRECISION),
        verification=min((check.status for check in checks), key=STATUSES.index),
        retrained=fmean(retrained) if len(retrained) == len(results) and not choices else None,
        synthetic=first.experiment.synthetic,
        caveats=first.caveats,
        error=error,
        credit=first.result.credit,
        description=first.result.description,
        results=seals,
        variants=len(variants),
        choices=choices,
        repeats=repeats_in(results),
        division=division_of(first.result),
        uses=list(declared.uses),
        targets=list(declared.targets),
        pretrained_on=declared.pretrained_on,
        model=origin.id if origin else None,
        classes=list(origin.classes) if origin else [],
        test_set_in=[name for name in declared.pretrained_on if task.includes_held_out(name, track)],
    )
    return ScoredRow(row, seeds, alone)


def _by_fold(seeds: Sequence[ScoredResult], part: Part) -> dict[str, Scores]:
    """Each fold's scores, averaged over the seeds."""
    scores: dict[str, list[Scores]] = defaultdict(list)
    for seed in seeds:
        for trial in seed.result.evaluation:
            scores[trial.spec.split].append(seed.scores(trial, part))
    order = list(seeds[0].result.truth) if seeds else []
    return {split: mean(scores[split]) for split in dict.fromkeys([*order, *scores]) if split in scores}
