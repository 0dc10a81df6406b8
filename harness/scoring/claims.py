"""Sets each published number against what was measured, and gives the verdict."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from harness.bundle import Result
from harness.files import digest
from harness.scoring.caveats import caveats, scored_splits
from harness.scoring.metrics import Scores, mean, score_trial
from harness.scoring.published import Publication, PublishedRow, publication, published_rows
from harness.tasks.base import Track
from harness.trial import Trial

Verdict = Literal["reproduced", "higher", "lower", "not run", "not comparable"]
JUDGED = ("reproduced", "higher", "lower")
SHARE_TO_HOLD = 0.75


@dataclass(frozen=True)
class Claim:
    track: str
    id: str
    subject: str
    metric: str
    published: float
    measured: float | None
    tolerance: float
    verdict: Verdict
    headline: bool
    note: str


@dataclass
class _Evidence:
    """Comparable scores by seed, and whether any other run was about the same subject."""

    by_seed: dict[int, Scores] = field(default_factory=dict)
    attempted: bool = False


def judge(published: float, measured: float, tolerance: float) -> Verdict:
    # Rounded so that a difference of exactly the tolerance is not decided by binary fractions.
    difference = round(measured - published, 9)
    return "reproduced" if abs(difference) <= tolerance else "higher" if difference > 0 else "lower"


def claims(track: Track, results: Sequence[Result]) -> list[Claim]:
    if (about := publication(track.name)) is None:
        return []
    rows = published_rows(track.name)
    evidence = _gather(track, about, rows, results)

    def claims_on(subject: str, scores: Scores, tolerances: Scores, found: _Evidence, note: str) -> Iterator[Claim]:
        measured = mean(list(found.by_seed.values()))
        for metric, tolerance in tolerances.items():
            published, value = scores[metric], measured.get(metric)
            too_low = published < about.judged_from
            if value is None:
                verdict: Verdict = "not comparable" if found.attempted else "not run"
            else:
                verdict = "not comparable" if too_low else judge(published, value, tolerance)
            yield Claim(
                track.name,
                f"{subject}/{metric}",
                subject,
                metric,
                published,
                value,
                tolerance,
                verdict,
                headline=subject in about.headlines,
                note=f"Not judged: published below {about.judged_from:.2f}." if too_low else note,
            )

    found: list[Claim] = []
    for row in rows:
        found += claims_on(row.name, row.scores, about.tolerances, evidence[row.name], row.note)
    if about.search_trials:
        for row in rows:
            subject = f"{row.name}/searched"
            found += claims_on(subject, row.scores, about.tolerances, evidence[subject], "")
    if about.best_tolerance is not None:
        for entry in dict.fromkeys(row.entry for row in rows):
            cells = [row for row in rows if row.entry == entry]
            top = max((cell.scores for cell in cells), key=lambda scores: scores[track.metric])
            best = _best_cell([evidence[cell.name] for cell in cells], track.metric)
            found += claims_on(f"{entry}/best", top, {track.metric: about.best_tolerance}, best, "")
    return found


def check(all_claims: Sequence[Claim]) -> list[str]:
    """Why `--check` fails; empty if it passes."""
    judged = [claim for claim in all_claims if claim.verdict in JUDGED]
    if not judged:
        return ["No claim could be judged: no full run of a published experiment on the real data is here."]
    misses = [
        f"Headline {claim.track}/{claim.id} is {claim.verdict}: {claim.measured:.4f} against {claim.published}."
        for claim in judged
        if claim.headline and claim.verdict != "reproduced"
    ]
    held = sum(claim.verdict == "reproduced" for claim in judged)
    if held < SHARE_TO_HOLD * len(judged):
        misses.append(f"Only {held} of {len(judged)} judged claims hold; {SHARE_TO_HOLD:.0%} must.")
    return misses


def _gather(
    track: Track, about: Publication, rows: Sequence[PublishedRow], results: Sequence[Result]
) -> dict[str, _Evidence]:
    evidence: dict[str, _Evidence] = defaultdict(_Evidence)
    by_setting = {digest(row.entry, row.axes, row.hyperparameters): row.name for row in rows}
    splits = scored_splits(track.name)
    for result in results:
        experiment = result.experiment
        runs: dict[str, list[Trial]] = defaultdict(list)
        for trial in result.trials:
            subject = by_setting.get(digest(experiment.entry, experiment.axes, trial.spec.hyperparameters))
            if subject and trial.spec.split in splits:
                runs[subject].append(trial)
        for row in rows:
            if about.search_trials and result.search and (row.entry, row.axes) == (experiment.entry, experiment.axes):
                if _searched_as_published(result, about.search_trials):
                    runs[f"{row.name}/searched"] = result.evaluation
                else:
                    evidence[f"{row.name}/searched"].attempted = True
        comparable = not caveats(result)
        for subject, trials in runs.items():
            if not comparable:
                evidence[subject].attempted = True
            elif sum(trial.status != "failed" for trial in trials) == len(splits):
                folds = [score_trial(trial, result.truth[trial.spec.split], track.scored) for trial in trials]
                evidence[subject].by_seed.setdefault(experiment.seed, mean(folds))
    return evidence


def _searched_as_published(result: Result, trials: int) -> bool:
    finished = sum(trial.status != "failed" for trial in result.search)
    return result.experiment.search.adaptive and finished == trials and not result.experiment.hyperparameters


def _best_cell(cells: Sequence[_Evidence], metric: str) -> _Evidence:
    """The best of a whole grid, for each seed that has run all of it."""
    seeds = sorted(set.intersection(*(set(cell.by_seed) for cell in cells)))
    best = {seed: {metric: max(cell.by_seed[seed][metric] for cell in cells)} for seed in seeds}
    return _Evidence(best, attempted=any(cell.attempted for cell in cells))
