"""Sets new results against the rows that a leaderboard keeps, to find the entries that have become worse."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self, get_args

from harness.bundle import Result
from harness.core.files import digest
from harness.metrics.bootstrap import Interval
from harness.metrics.scores import metric_name, track_metric
from harness.report.folder import results_in
from harness.report.rows import ScoredRow, division_of, scored_rows
from harness.scoring.merging import merge
from harness.scoring.repeats import Repeat, join_repeats, repeat_key, repeats_of, summaries
from harness.scoring.results import ScoredResult, source_aliases
from harness.scoring.validity import check_results
from harness.submissions.verifications import Verification, mark_failed, read_verifications

Verdict = Literal["worse", "better", "no clear change", "new", "not comparable"]
_VERDICTS = get_args(Verdict)


@dataclass(frozen=True)
class Change:
    """One row, before and after."""

    id: str
    metric: str
    verdict: Verdict
    before: float | None = None
    after: float | None = None
    difference: float | None = None
    # Of the difference, over the same resamples of the patients.
    interval: Interval | None = None
    tolerance: float | None = None
    # Why it is not comparable.
    note: str = ""

    @property
    def metric_name(self) -> str:
        return metric_name(self.id.partition("/")[0], self.metric)

    @property
    def summary(self) -> str:
        if self.interval is None:
            return f"{self.id} is {self.verdict}" + (f": {self.note}." if self.note else ".")
        verdict = "shows no clear change" if self.verdict == "no clear change" else f"has become {self.verdict}"
        low, high = self.interval
        return (
            f"{self.id} {verdict}: {self.metric_name} {self.before:.3f} before, {self.after:.3f} after, "
            f"difference {self.difference:+.3f} (95% interval {low:+.3f} to {high:+.3f})."
        )


@dataclass(frozen=True)
class Comparison:
    # The worse ones first.
    changes: list[Change]
    repeats: list[Repeat]

    @property
    def regressions(self) -> list[Change]:
        return [change for change in self.changes if change.verdict == "worse"]

    @property
    def tally(self) -> str:
        verdicts = [change.verdict for change in self.changes]
        counts = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in _VERDICTS if verdict in verdicts)
        compared = any(change.interval for change in self.changes)
        outcome = "Regression" if self.regressions else "No regression" if compared else "Nothing could be compared"
        return f"{outcome}. Rows: {counts or 'none has finished'}."

    @property
    def summary(self) -> str:
        """A row that was repeated gets the repeat's answer, and a second line only if it has clearly changed."""
        repeated = {repeat.id for repeat in self.repeats}
        told = [change for change in self.changes if change.verdict != "no clear change" or change.id not in repeated]
        return "\n".join([*summaries(self.repeats), *(change.summary for change in told), self.tally])


@dataclass(frozen=True)
class Reference:
    """The results to compare with."""

    bundle: Path
    # By file name, in the order in which they were kept.
    results: Mapping[str, Result]
    verifications: Mapping[str, Verification]

    @classmethod
    def read(cls, bundle: Path) -> Self:
        verifications = read_verifications(bundle.parent) if bundle.name == "results" else {}
        return cls(bundle, merge(results_in(bundle), []), verifications)

    def checked(self, new: Mapping[str, Result]) -> tuple[list[ScoredResult], list[ScoredResult]]:
        """The kept results and the new ones. Each side has its own tuning budget, and neither makes the other stale."""
        aliases = source_aliases([*self.results.values(), *new.values()], {})
        kept = check_results(self.results, {}, aliases=aliases)
        mark_failed(kept, self.verifications)
        return kept, check_results(new, {}, aliases=aliases)

    def compare(self, new: Mapping[str, Result], awaited: Collection[str] = ()) -> Comparison:
        """`awaited` has the ids of the experiments that belong with the new results, but have none yet."""
        kept, added = self.checked(new)
        earlier = _by(_scope, join_repeats(kept))
        unfinished = {tuple(name.split("/")[:2]) for name in awaited}
        changes = [
            change
            for results in _by(_row_key, join_repeats(added)).values()
            for change in _changes(
                results,
                earlier.get(_scope(results[0]), []),
                is_whole=(results[0].track.name, results[0].experiment.entry) not in unfinished,
            )
        ]
        changes.sort(key=lambda change: (_VERDICTS.index(change.verdict), change.id))
        return Comparison(changes, repeats_of(kept, added))


def _changes(results: list[ScoredResult], earlier: list[ScoredResult], is_whole: bool) -> Iterator[Change]:
    """Of the results of one row. `earlier` has those of its entry that were kept, from runs of the same length."""
    first = results[0]
    if first.problems:
        note = "it failed" if first.result.error else "; ".join(first.caveats)
        yield Change(first.experiment.id, first.track.metric, "not comparable", after=first.value, note=note)
        return
    sound = [scored for scored in earlier if not scored.problems and scored.value is not None]
    before, after, unmatched = dict[str, ScoredResult](), list[ScoredResult](), list[ScoredResult]()
    for seeds in _by(lambda scored: scored.variant, results).values():
        counterparts = _counterparts(seeds[0], sound)
        before |= {scored.file: scored for scored in counterparts}
        (after if counterparts else unmatched).extend(seeds)
    if not after and first.competes and is_whole and sound:
        # Its settings and its id have both changed, but on a ranked track it is still that entry's row.
        before, after, unmatched = {scored.file: scored for scored in _of_one_source(first, sound)}, results, []
    if after:
        yield _change(list(before.values()), after)
    for seeds in _by(lambda scored: scored.experiment.id, unmatched).values():
        row = _row(seeds).row
        namesakes = [scored for scored in earlier if scored.experiment.id == row.id and not scored.result.error]
        if faults := dict.fromkeys(caveat for scored in namesakes for caveat in scored.caveats):
            note = f"its kept row is marked: {'; '.join(faults)}"
        else:
            note = f"{'; '.join(row.caveats)}, and no such run is kept" if row.caveats else ""
        yield Change(row.id, row.metric, "not comparable" if note else "new", after=row.value, note=note)


def _change(before: list[ScoredResult], after: list[ScoredResult]) -> Change:
    unchanged = {scored.variant for scored in after} <= {scored.variant for scored in before}
    if shared := unchanged and set(map(repeat_key, before)) & set(map(repeat_key, after)):
        # The same code and settings are judged on the same seeds.
        before, after = ([scored for scored in side if repeat_key(scored) in shared] for side in (before, after))
    old, new, track = _row(before), _row(after), after[0].track
    metric = track_metric(track, track.metric)
    if new.row.value is None:
        return Change(old.row.id, metric.key, "not comparable", old.row.value, note="it has no score")
    if unchanged and not shared:
        note = "its code and settings are unchanged, but none of its seeds is kept"
        return Change(old.row.id, metric.key, "not comparable", old.row.value, new.row.value, note=note)
    gain = new.estimate(metric.key) - old.estimate(metric.key)
    # The interval allows for the choice of patients, and the tolerance for the luck of training.
    least, most = sorted(metric.sign * end for end in gain.interval)
    limit = metric.tolerance
    verdict: Verdict = "worse" if most < -limit else "better" if least > limit else "no clear change"
    scores = old.row.value, new.row.value, round(gain.value, 9), gain.interval
    return Change(old.row.id, metric.key, verdict, *scores, limit)


def _counterparts(new: ScoredResult, earlier: list[ScoredResult]) -> list[ScoredResult]:
    """The kept results with its settings, under its id if there are such, or else those with its id."""
    namesakes = [scored for scored in earlier if scored.experiment.id == new.experiment.id]
    alike = [scored for scored in earlier if _settings(scored) == _settings(new)]
    both = [] if new.competes else [scored for scored in alike if scored in namesakes]
    return _of_one_source(new, both or alike or namesakes)


def _of_one_source(new: ScoredResult, earlier: list[ScoredResult]) -> list[ScoredResult]:
    """Those that the new result's code made, or else those of the code that was kept last."""
    by_source = _by(lambda scored: scored.experiment.entry_source, earlier)
    return by_source.get(new.experiment.entry_source) or next(reversed(by_source.values()), [])


def _row(results: list[ScoredResult]) -> ScoredRow:
    """The best, where they make several."""
    return scored_rows(results[0].track, results, {})[0]


def _settings(scored: ScoredResult) -> str:
    return scored.experiment.model_copy(update={"entry_source": ""}).variant(scored.result.precision)


def _scope(scored: ScoredResult) -> str:
    """Equal for one entry's results with the same division, data and limits. No others are compared."""
    experiment = scored.experiment
    limits, division = experiment.limits.model_dump(), division_of(scored.result)
    data = scored.result.data, experiment.dataset
    origin = experiment.origin and experiment.origin.model_dump(exclude={"variant"})
    return digest(experiment.track, experiment.entry, division, data, experiment.synthetic, limits, origin)


def _row_key(scored: ScoredResult) -> str:
    name = None if scored.competes else (scored.experiment.id, scored.variant)
    return digest(_scope(scored), scored.experiment.entry_source, name, scored.caveats, bool(scored.problems))


def _by(key: Callable[[ScoredResult], str], results: Sequence[ScoredResult]) -> dict[str, list[ScoredResult]]:
    groups = defaultdict(list)
    for scored in results:
        groups[key(scored)].append(scored)
    return groups
