"""The leaderboard as data: leaderboard.json, from which the pages are rendered, and trials.csv."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from harness.core.spreadsheets import as_cell
from harness.experiments.published import publication
from harness.metrics.bootstrap import Interval
from harness.metrics.scores import track_metric
from harness.replication.benchmark import benchmark_claims
from harness.replication.claims import Claim, claims
from harness.replication.matching import Reproduction, match_runs, reproduction
from harness.report.rows import Row, ScoredRow, division_of, scored_rows, track_rows
from harness.report.transfers import Transfer, transfer_of
from harness.scoring.conflicts import Conflict, mark_conflicts
from harness.scoring.repeats import join_repeats, repeats_in
from harness.scoring.results import ScoredResult
from harness.scoring.tracks import tracks_of
from harness.search.halving import was_stopped
from harness.submissions.verifications import Verification, mark_failed
from harness.tasks import all_tasks, all_tracks, main_track
from harness.tasks.base import Track

# Among the rows by track, those of kept models. No track can have this name.
_EVALUATED = ""


@dataclass(frozen=True)
class OpenQuestion:
    """What a publication leaves open: whether networks beat the baseline, or what its protocol adds to a score."""

    id: str
    question: str
    answer: str
    # The experiment whose difference is given.
    subject: str | None = None
    metric: str | None = None
    difference: float | None = None
    interval: Interval | None = None

    @property
    def track(self) -> str:
        return self.id.partition("/")[0]


@dataclass(frozen=True)
class Leaderboard:
    rows: list[Row]
    claims: list[Claim]
    findings: list[OpenQuestion]
    conflicts: list[Conflict]
    # By track.
    reproductions: dict[str, Reproduction]
    # One for each row that has a `model`, in their order.
    transfers: list[Transfer]

    def rows_on(self, track: str) -> list[Row]:
        """Without those of kept models, which `evaluated_on` gives."""
        return [row for row in self.rows if row.track == track and not row.model]

    def evaluated_on(self, track: str) -> list[tuple[Row, Transfer]]:
        pairs = zip((row for row in self.rows if row.model), self.transfers, strict=True)
        return [(row, transfer) for row, transfer in pairs if row.track == track]

    def claims_on(self, track: str) -> list[Claim]:
        return [claim for claim in self.claims if claim.track == track]


def make_leaderboard(
    results: Sequence[ScoredResult], verifications: Mapping[str, Verification], partial: Sequence[ScoredResult] = ()
) -> tuple[Leaderboard, dict[str, list[ScoredRow]]]:
    """Also gives each track's rows with the results behind them, which figures are drawn from."""
    board, by_track = rank_results(results, verifications)
    counted = sorted((scored for scored in results if not scored.is_repeat), key=lambda scored: scored.place)
    for track in tracks_of(results):
        on_track = [scored for scored in counted if scored.track is track]
        if about := publication(track.name):
            # An unfinished experiment has no row, but a published row that it has finished is judged.
            runs = on_track + [scored for scored in partial if scored.track is track]
            matched = match_runs(track, about, [scored for scored in runs if division_of(scored.result) == "scratch"])
            board.claims.extend(claims(track, about, matched))
            board.reproductions[track.name] = reproduction(track, about, matched)
        board.claims.extend(benchmark_claims(track, [run for run in on_track if division_of(run.result) == "scratch"]))
    board.findings.extend(_open_questions(by_track))
    return board, by_track


def rank_results(
    results: Sequence[ScoredResult], verifications: Mapping[str, Verification]
) -> tuple[Leaderboard, dict[str, list[ScoredRow]]]:
    """As `make_leaderboard`, but nothing is set against a publication."""
    mark_failed(results, verifications)
    board, by_track = Leaderboard([], [], [], mark_conflicts(results), {}, []), {}
    counted = join_repeats(results)
    board.conflicts.extend(
        Conflict("A repeat does not agree with the first result", [repeat.kept_file, repeat.file])
        for repeat in repeats_in(scored for scored in counted if not scored.caveats)
        if not repeat.agrees
    )
    for track in tracks_of(results):
        by_track[track.name] = track_rows(track, [scored for scored in counted if scored.track is track], verifications)
        board.rows.extend(scored.row for scored in by_track[track.name])
    evaluated = by_track[_EVALUATED] = _evaluated_rows(counted, verifications)
    for scored in evaluated:
        board.transfers.append(transfer := transfer_of(scored, results))
        board.rows.append(row := scored.row)
        if scored.is_comparable:
            row.interval = transfer.intervals["value"]
            row.home, row.home_interval = transfer.home, transfer.intervals.get("home")
    return board, by_track


def _evaluated_rows(results: Sequence[ScoredResult], verifications: Mapping[str, Verification]) -> list[ScoredRow]:
    """The rows of kept models. Each set of classes makes a track of its own."""
    by_track = defaultdict(list)
    for scored in (scored for scored in results if scored.experiment.origin):
        by_track[scored.track].append(scored)
    tracks = sorted(by_track, key=lambda track: (track.name, -len(track.classes), track.classes))
    return [row for track in tracks for row in scored_rows(track, by_track[track], verifications)]


def _open_questions(by_track: Mapping[str, Sequence[ScoredRow]]) -> Iterator[OpenQuestion]:
    """The publications trained from scratch, so only that division answers them."""
    comparable = {
        name: [scored for scored in rows if scored.is_comparable and scored.row.division == "scratch"]
        for name, rows in by_track.items()
    }
    for task in all_tasks():
        for published in all_tracks(task.name):
            if about := publication(published.name):
                for track in all_tracks(task.name) if about.ask_about_baseline else ():
                    yield _against_baseline(track, [scored.row for scored in comparable[track.name]])
                ranked = main_track(task.name).name
                question = f"What does {about.name}'s protocol add to a score on `{ranked}`?".replace("s's", "s'")
                yield from _protocol_effects(published, question, comparable[published.name], comparable[ranked])


def _against_baseline(track: Track, rows: Sequence[Row]) -> OpenQuestion:
    name, question = f"{track.name}/baseline", f"Does any network beat `{track.baseline}` alone on `{track.name}`?"
    leads = [(row, row.over_baseline) for row in rows if row.parameters and row.over_baseline]
    if not leads:
        return OpenQuestion(name, question, "not run")
    sign = track_metric(track, track.metric).sign
    winners = [(row, lead) for row, lead in leads if lead.separated and sign * lead.value > 0]
    row, lead = (winners or leads)[0]
    answer = f"{'yes' if winners else 'no'}, {len(winners)} of {len(leads)}"
    return OpenQuestion(name, question, answer, row.name, track.metric, lead.value, lead.interval)


def _protocol_effects(
    track: Track, question: str, rows: Sequence[ScoredRow], ranked_rows: Sequence[ScoredRow]
) -> list[OpenQuestion]:
    """One for each experiment that has run both on a publication's `track` and on the ranked track of its task."""
    ranked = {_setting(variant): variant for scored in ranked_rows for variant in scored.variants or [scored]}
    found = []
    for scored in rows:
        if counterpart := ranked.get(_setting(scored)):
            gain = scored.estimate(track.metric) - counterpart.estimate(track.metric)
            low, high = gain.interval
            # A constant prediction has the same AUC under any protocol, which tells nothing.
            if low < high:
                answer = "it raises it" if low > 0 else "it lowers it" if high < 0 else "nothing measurable"
                measured = track.metric, round(gain.value, 9), gain.interval
                found.append(OpenQuestion(f"{scored.row.id}/protocol", question, answer, scored.row.name, *measured))
    return found or [OpenQuestion(f"{track.name}/protocol", question, "not run")]


def _setting(scored: ScoredRow) -> str:
    """Equal for one experiment on different tracks."""
    first = scored.seeds[0]
    return first.experiment.model_copy(update={"track": ""}).variant(first.result.precision)


def trials_csv(results: Sequence[ScoredResult]) -> str:
    lines = [{column: _as_text(value) for column, value in line.items()} for line in trial_lines(results)]
    return pd.DataFrame(lines, dtype=object).to_csv(index=False, lineterminator="\n")


def trial_lines(results: Sequence[ScoredResult]) -> Iterator[dict[str, object]]:
    for scored in results:
        experiment, reasons = scored.experiment, "; ".join(scored.caveats)
        evaluated = {trial.spec.key for trial in scored.result.evaluation}
        for trial in scored.trials:
            spec, origin, stopped = trial.spec, trial.provenance, was_stopped(experiment, trial)
            line = {
                "experiment": experiment.id,
                "track": experiment.track,
                "entry": experiment.entry,
                "seed": spec.seed,
                "split": spec.split,
                "stage": "evaluation" if spec.key in evaluated else "stopped" if stopped else "search",
                "hyperparameters": dict(spec.hyperparameters),
                "status": trial.status,
                "epochs": trial.epochs,
                "parameters": trial.parameters,
                "seconds": trial.seconds,
                **{key: getattr(origin, key, None) for key in ("engine", "backend", "precision", "device")},
                "caveats": reasons,
                "error": trial.error,
                "key": trial.key,
                "repeat": scored.is_repeat,
                "division": division_of(scored.result),
            }
            for part in trial.predictions:
                scores = scored.scores(trial, part)
                line |= {f"{part}_{metric}": round(value, 6) for metric, value in scores.items()}
            yield line


def _as_text(value: object) -> object:
    if isinstance(value, dict):
        return json.dumps(value, sort_keys=True)
    return as_cell(value) if isinstance(value, str) else value
