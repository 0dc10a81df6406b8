"""Judges the published results of the PTB-XL benchmark: one score for each of its models on each ranked ECG track."""

import csv
from collections.abc import Iterator, Sequence
from functools import cache
from statistics import fmean

from harness.core.documents import Document, read_document
from harness.core.files import BENCHMARKS
from harness.records.trial import FULL_PRECISION
from harness.replication.claims import Claim, Verdict, judge
from harness.scoring.results import ScoredResult
from harness.tasks.base import Track

_STEM = BENCHMARKS / "published" / "ptbxl-benchmark"


class Benchmark(Document):
    name: str
    source: str
    # The entry that stands for a published model, by that model's name.
    entries: dict[str, str]
    assumptions: list[str]


@cache
def benchmark() -> Benchmark:
    return read_document(_STEM.with_suffix(".yaml"), Benchmark)


@cache
def _published() -> list[dict[str, str]]:
    return list(csv.DictReader(_STEM.with_suffix(".csv").read_text("utf-8").splitlines()))


def is_of_benchmark(claim: Claim) -> bool:
    return any((row["track"], row["model"]) == (claim.track, claim.subject) for row in _published())


def benchmark_claims(track: Track, results: Sequence[ScoredResult]) -> Iterator[Claim]:
    """One for each figure published on the track. `results` are the track's, in the order in which they were kept."""
    for row in (row for row in _published() if row["track"] == track.name):
        model, published, tolerance = row["model"], float(row[track.metric]), float(row["half_width"])
        entry = benchmark().entries.get(model)
        runs = [scored for scored in results if scored.experiment.entry == entry]
        verdict: Verdict = "not comparable" if runs else "not run"
        measured, note = None, ""
        if seeds := _by_seed(runs):
            measured = round(fmean(seeds.values()), 9)
            verdict = judge(-tolerance, measured - published, tolerance)
            note = f"`{entry}`"
        name = f"{model}/{track.metric}"
        yield Claim(
            track.name,
            name,
            model,
            track.metric,
            published,
            measured,
            tolerance,
            verdict,
            False,
            note,
            seeds=len(seeds),
        )


def _by_seed(runs: Sequence[ScoredResult]) -> dict[int, float]:
    """The first comparable score of each seed. Reduced precision counts only where no run has full precision."""
    comparable = [scored for scored in runs if not scored.caveats]
    full = [scored for scored in comparable if scored.result.precision == FULL_PRECISION]
    return {run.experiment.seed: run.value for run in reversed(full or comparable) if run.value is not None}
