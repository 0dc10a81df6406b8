"""Judges each published number and conclusion against what was measured, and says what `--check` demands."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from harness.core.interface import Array
from harness.experiments.published import Conclusion, Publication, Summary, published_rows, rows_matching
from harness.metrics.bootstrap import RESAMPLES, Estimate, Interval
from harness.metrics.scores import Scores, mean, metric_name, track_metric
from harness.replication.matching import MatchedRuns
from harness.tasks.base import Track

Verdict = Literal["reproduced", "higher", "lower", "not run", "not comparable"]
JUDGED = ("reproduced", "higher", "lower")
SHARE_TO_HOLD = 0.75
_SUMMARIES = {"mean": np.mean, "max": np.max, "deviation": partial(np.std, ddof=1)}


@dataclass(frozen=True)
class Claim:
    track: str
    id: str
    subject: str
    metric: str
    published: float
    measured: float | None
    # None for a conclusion, which has bounds instead.
    tolerance: float | None
    verdict: Verdict
    headline: bool
    note: str
    # Of a conclusion: its measured value's interval, and where that lies against the bounds.
    interval: Interval | None = None
    evidence: Literal["supported", "refuted", "inconclusive"] | None = None
    # Of a number: how many seeds its measured value is the mean of.
    seeds: int = 0

    @property
    def is_conclusion(self) -> bool:
        return self.tolerance is None


def judge(least: float, value: float, most: float) -> Verdict:
    # Rounded so that a value on a bound is not decided by binary fractions.
    value = round(value, 9)
    return "lower" if value < least else "higher" if value > most else "reproduced"


def misses(all_claims: Sequence[Claim]) -> list[str]:
    """Why `--check` fails; empty if it passes."""
    judged = [claim for claim in all_claims if claim.verdict in JUDGED and not claim.is_conclusion]
    if not judged:
        return ["No claim could be judged: no full run of a published experiment on the real data is here."]
    reasons = [
        f"Headline {claim.track}/{claim.id} is {claim.verdict}: "
        f"{metric_name(claim.track, claim.metric)} {claim.measured:.4f} against {claim.published}."
        for claim in judged
        if claim.headline and claim.verdict != "reproduced"
    ]
    held = sum(claim.verdict == "reproduced" for claim in judged)
    if held < SHARE_TO_HOLD * len(judged):
        reasons.append(f"Only {held} of {len(judged)} judged claims hold; {SHARE_TO_HOLD:.0%} must.")
    return reasons


def signed_differences(track: str, all_claims: Sequence[Claim]) -> dict[str, list[float]]:
    """Measured minus published, by metric, for each judged row. Verdicts alone hide a small, steady shift."""
    rows, differences = {row.name for row in published_rows(track)}, defaultdict(list)
    for claim in all_claims:
        if claim.subject in rows and claim.verdict in JUDGED and claim.measured is not None:
            differences[claim.metric].append(claim.measured - claim.published)
    return differences


def claims(track: Track, about: Publication, matched: Mapping[str, MatchedRuns]) -> list[Claim]:
    """One for each published number, for each entry's best cell if the table is a grid, and for each conclusion."""
    rows = published_rows(track.name)

    def claims_on(
        subject: str, scores: Scores, tolerances: Scores, seeds: list[Scores], attempted: bool, note: str = ""
    ) -> Iterator[Claim]:
        measured, headline = mean(seeds), subject in about.headlines
        for metric, tolerance in tolerances.items():
            published, value = scores[metric], measured.get(metric)
            too_low = published < about.judged_from
            if value is None:
                verdict: Verdict = "not comparable" if attempted else "not run"
            else:
                verdict = "not comparable" if too_low else judge(-tolerance, value - published, tolerance)
            name = f"{subject}/{metric}"
            remark = f"Not judged: published below {about.judged_from:.2f}." if too_low else note
            claim = Claim(track.name, name, subject, metric, published, value, tolerance, verdict, headline, remark)
            yield replace(claim, seeds=len(seeds))

    found: list[Claim] = []
    for suffix in ("", "/searched") if about.search_trials else ("",):
        for row in rows:
            runs = matched[subject := row.name + suffix]
            seeds = list(runs.by_seed().values())
            found += claims_on(subject, row.scores, about.tolerances, seeds, runs.attempted, "" if suffix else row.note)
    if about.best_tolerance is not None:
        key, best = track.metric, max if track_metric(track, track.metric).higher_is_better else min
        for entry in dict.fromkeys(row.entry for row in rows):
            grid = [row for row in rows if row.entry == entry]
            cells = [matched[row.name].by_seed() for row in grid]
            # Only a seed that has run the whole grid has a best cell.
            complete = sorted(set.intersection(*map(set, cells)))
            seeds = [{key: best(cell[seed][key] for cell in cells)} for seed in complete]
            top, attempted = best(row.scores[key] for row in grid), any(matched[row.name].attempted for row in grid)
            found += claims_on(f"{entry}/best", {key: top}, {key: about.best_tolerance}, seeds, attempted)
    return found + [_judge_conclusion(track.name, *named, matched) for named in about.conclusions.items()]


def _judge_conclusion(track: str, name: str, conclusion: Conclusion, matched: Mapping[str, MatchedRuns]) -> Claim:
    """A conclusion is a difference between two summaries of the table. It is judged once all their rows have run."""
    metric = conclusion.metric
    sides = [(side, rows_matching(track, side.rows)) for side in (conclusion.of, conclusion.minus)]
    of, minus = (_summary(side, np.array([row.scores[metric] for row in rows])) for side, rows in sides)
    lacking = [matched[row.name] for _, rows in sides for row in rows if not matched[row.name].runs]
    claim = Claim(
        track,
        f"conclusion/{name}",
        conclusion.says,
        metric,
        published=round(float(of - minus), 6),
        measured=None,
        tolerance=None,
        verdict="not comparable" if any(runs.attempted for runs in lacking) else "not run",
        headline=False,
        note=conclusion.test,
    )
    if lacking:
        return claim
    first, second = (_estimate(side, [matched[row.name].estimate(metric) for row in rows]) for side, rows in sides)
    measured = first - second
    least = -math.inf if conclusion.at_least is None else conclusion.at_least
    most = math.inf if conclusion.at_most is None else conclusion.at_most
    low, high = (judge(least, end, most) for end in measured.interval)
    return replace(
        claim,
        measured=round(measured.value, 9),
        verdict=judge(least, measured.value, most),
        interval=measured.interval,
        evidence="inconclusive" if low != high else "supported" if low == "reproduced" else "refuted",
    )


def _estimate(side: Summary, cells: list[Estimate]) -> Estimate:
    draws = np.array([cell.draws for cell in cells])
    if side.by == "deviation":
        # Which cells converge is luck too, so they are resampled with the patients, alike on both sides.
        draws = np.take_along_axis(draws, np.random.RandomState(0).randint(len(cells), size=(len(cells), RESAMPLES)), 0)
    return Estimate(float(_summary(side, np.array([cell.value for cell in cells]))), _summary(side, draws))


def _summary(side: Summary, values: Array) -> Array:
    return _SUMMARIES[side.by](values, axis=0)  # type: ignore[operator]
