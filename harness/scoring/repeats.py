"""A repeat is an experiment and seed that was trained again. It is set against the first result, which alone counts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from harness.core.files import digest
from harness.metrics.scores import metric_name, track_metric
from harness.scoring.merging import is_copy
from harness.scoring.results import ALTERED_FOLDS, MISSTATED, ScoredResult


@dataclass(frozen=True)
class Repeat:
    """How a repeat's score compares with that of the kept result."""

    id: str
    seed: int
    file: str
    kept_file: str
    metric: str
    kept: float
    value: float
    difference: float
    tolerance: float
    agrees: bool
    devices: list[str]
    # Such as "fast on jax".
    engines: list[str]

    @classmethod
    def of(cls, kept: ScoredResult, again: ScoredResult) -> Self:
        """Both must have a score."""
        metric = track_metric(kept.track, kept.track.metric)
        before, after = (scored.mean_scores()[metric.key] for scored in (kept, again))
        origins = [trial.provenance for trial in again.result.evaluation if trial.provenance]
        # Rounded so that a difference of exactly the tolerance is not decided by binary fractions.
        difference = round(after - before, 9)
        return cls(
            id=kept.experiment.id,
            seed=kept.experiment.seed,
            file=again.file,
            kept_file=kept.file,
            metric=metric.key,
            kept=before,
            value=after,
            difference=difference,
            tolerance=metric.tolerance,
            agrees=abs(difference) <= metric.tolerance,
            devices=sorted({origin.device for origin in origins}),
            engines=sorted({f"{origin.engine} on {origin.backend}" for origin in origins}),
        )

    @property
    def summary(self) -> str:
        name = metric_name(self.id.partition("/")[0], self.metric)
        verdict, side = ("agrees", "within") if self.agrees else ("does not agree", "beyond")
        return (
            f"{self.id} {verdict}: {name} {self.value:.4f} against {self.kept:.4f} with seed {self.seed}. "
            f"The difference, {self.difference:+.4f}, is {side} the tolerance of {self.tolerance}."
        )


def summaries(repeats: Iterable[Repeat]) -> list[str]:
    """One answer for each experiment: that of the repeat which is furthest off."""
    by_id = defaultdict(list)
    for repeat in repeats:
        by_id[repeat.id].append(repeat)
    return [
        max(found, key=lambda repeat: abs(repeat.difference)).summary
        + (f" That is the largest difference among {len(found)} repeats." if len(found) > 1 else "")
        for _, found in sorted(by_id.items())
    ]


def repeat_key(scored: ScoredResult) -> str | None:
    """Equal for a result and its repeats. One that has no score, or was edited, repeats nothing."""
    if scored.value is None or {ALTERED_FOLDS, MISSTATED} & set(scored.caveats):
        return None
    # Where a rank is at stake, a new name does not make a new experiment.
    name = None if scored.competes else scored.experiment.id
    return digest(name, scored.variant, scored.experiment.seed, scored.result.data, scored.caveats)


def join_repeats(results: Sequence[ScoredResult]) -> list[ScoredResult]:
    """Gives the first result of each experiment and seed its `repeats`, and returns the results that count.

    Those are in the order in which they were kept.
    """
    results = sorted(results, key=lambda scored: scored.place)
    first_of: dict[str, ScoredResult] = {}
    for scored in results:
        scored.repeats = []
        first = first_of.setdefault(key, scored) if (key := repeat_key(scored)) else scored
        scored.is_repeat = first is not scored
        if scored.is_repeat and not any(is_copy(known.result, scored.result) for known in (first, *first.repeats)):
            first.repeats.append(scored)
    return [scored for scored in results if not scored.is_repeat]


def repeats_in(results: Iterable[ScoredResult]) -> list[Repeat]:
    """Of results that have been through `join_repeats`."""
    return [Repeat.of(scored, again) for scored in results for again in scored.repeats]


def repeats_of(kept: Sequence[ScoredResult], new: Iterable[ScoredResult]) -> list[Repeat]:
    """Sets each of the `new` results that repeats a `kept` one against it. A copy of that one repeats nothing."""
    first_of = {key: scored for scored in join_repeats(kept) if (key := repeat_key(scored))}
    pairs = [(first_of[key], scored) for scored in new if (key := repeat_key(scored)) and key in first_of]
    return [Repeat.of(first, again) for first, again in pairs if not is_copy(first.result, again.result)]
