"""The leaderboard's README: who leads and what reproduced, and then the top of each track."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from harness.metrics.scores import metric_name
from harness.replication.benchmark import is_of_benchmark
from harness.report.leaderboard import Leaderboard
from harness.report.markdown import Line, bullets, number, point, span, table, text
from harness.report.pages.claims_page import benchmark_line, claim_line, tally, verdict
from harness.report.pages.track_page import (
    DIAGNOSES,
    diagnoses_note,
    heading,
    lead,
    on_diagnoses,
    rank_line,
    remarks,
    row_tables,
    rules,
)
from harness.report.pages.transfers_page import transfers_section
from harness.report.rows import DIVISIONS, Row
from harness.scoring.unfinished import Unfinished
from harness.tasks import get_track

# The tracks share about this many rows, and each shows between these two numbers in a division.
_ROWS, _FEWEST, _MOST = 40, 3, 10


def front_page(board: Leaderboard, unfinished: Sequence[Unfinished]) -> Iterator[str]:
    yield from heading("Leaderboard", board.rows)
    yield (
        "Every number is computed from stored predictions. See also [all published claims](claims.md), "
        "[others' scores](context.md), [every trial](trials.csv) and [all of it as JSON](leaderboard.json)."
    )
    if unfinished:
        count = f"Experiments that are [not finished](#not-finished): {len(unfinished)}"
        yield f"**A run was stopped early, or shards are missing. {count}.**"
    if not board.rows:
        yield "No experiment has finished, so there is no score yet."
    if board.conflicts:
        yield "**Some results [conflict](#conflicts), and need a look.**"
    for division, title in zip(DIVISIONS, ("## Who leads", "## Who leads with pretrained weights"), strict=True):
        ranked = [row for row in board.rows if row.rank and row.division == division]
        if leaders := [_leader_line(list(rows)) for _, rows in groupby(ranked, lambda row: row.track)]:
            yield from (title, table(leaders))
    if not all(row.synthetic for row in board.rows) or any(claim.measured is not None for claim in board.claims):
        yield from _headlines(board)
        yield from _conclusions(board)
    tracks = list(map(get_track, dict.fromkeys(row.track for row in board.rows)))
    for track in sorted(tracks, key=lambda track: not track.ranked):
        if rows := board.rows_on(track.name):
            yield from (f"## Track `{track.name}`", rules(track))
            shown = max(_FEWEST, min(_MOST, _ROWS // len(tracks)))
            top = [row for name in DIVISIONS for row in [row for row in rows if row.division == name][:shown]]
            yield from row_tables(top, rank_line)
            yield from diagnoses_note(top)
            rest = f"{len(rows) - len(top)} more, and all" if len(rows) > len(top) else "All"
            yield f"[{rest} metrics, costs and figures, with a key to the columns]({track.name}.md)."
        if evaluated := board.evaluated_on(track.name):
            yield from [] if rows else (f"## Track `{track.name}`", rules(track))
            yield from transfers_section(evaluated)
            yield f"[The AUC of each class, here and at home]({track.name}.md)."
    if unfinished:
        yield "## Not finished"
        yield (
            "These have no row and no winner yet, but the published claims that they have finished are judged. Run the "
            "same command again to resume, or add the other shards. The scores below are not test scores."
        )
        yield table([_unfinished_line(experiment) for experiment in unfinished])
    if board.conflicts:
        yield from _conflicts(board)
    if cards := sorted(
        {(row.entry, row.description, row.credit) for row in board.rows if row.description or row.credit}
    ):
        yield "## Entries"
        yield table([dict(zip(("Entry", "Description", "Credit"), map(text, card), strict=True)) for card in cards])


def _conflicts(board: Leaderboard) -> Iterator[str]:
    yield "## Conflicts"
    yield (
        "A row keeps its rank if a repeat does not agree, but has none while different code has its name. Each file "
        "has its score in brackets. Remove those that are wrong, and rebuild."
    )
    scores = {file: row.value for row in board.rows for file in row.results}
    for repeat in (repeat for row in board.rows for repeat in row.repeats):
        scores |= {repeat.kept_file: repeat.kept, repeat.file: repeat.value}
    lines = []
    for conflict in board.conflicts:
        files = [f"{text(file)} ({number(scores.get(file)) or 'a copy'})" for file in conflict.files]
        lines.append(f"{text(conflict.reason)}: {', '.join(files)}.")
    yield bullets(lines)


def _leader_line(ranked: Sequence[Row]) -> Line:
    first = ranked[0]
    peers = [text(row.name) for row in ranked[1:] if first.groups[0] in row.groups]
    is_baseline = first.entry == get_track(first.track).baseline
    return {
        "Track": f"[`{first.track}`]({first.track}.md)",
        "Leader": f"**{text(first.name)}**" + "".join(f", {remark}" for remark in remarks(first)),
        "Score": f"{metric_name(first.track, first.metric)} {number(first.value)}",
        "95% interval": span(first.interval),
        DIAGNOSES: on_diagnoses(first.diagnoses),
        "Over the baseline": "it is the baseline" if is_baseline else lead(first),
        "Not separable from": ", ".join(peers[:3]) + (f" and {len(peers) - 3} more" if len(peers) > 3 else ""),
        "Verification": first.verification,
    }


def _unfinished_line(experiment: Unfinished) -> Line:
    return {
        "Experiment": text(experiment.id) + (" (synthetic data)" if experiment.synthetic else ""),
        "Seed": str(experiment.seed),
        "Trials finished": experiment.progress,
        "Best so far": experiment.best_score,
        "With": point(experiment.best_hyperparameters),
    }


def _headlines(board: Leaderboard) -> Iterator[str]:
    yield "## Published against measured"
    if all(claim.measured is None for claim in board.claims):
        yield "No full run of a published experiment is here, so [no claim](claims.md) has been judged."
        return
    yield table([{"Track": f"`{claim.track}`"} | claim_line(claim) for claim in board.claims if claim.headline])
    if judged := [claim for claim in board.claims if claim.measured is not None and is_of_benchmark(claim)]:
        yield table(list(map(benchmark_line, judged)))
    yield f"Those are the headlines of [all claims](claims.md). {tally(board.claims)}"


def _conclusions(board: Leaderboard) -> Iterator[str]:
    def line(subject: str, answer: str, measured: str, interval: str) -> Line:
        return {"Conclusion or question": subject, "Answer": answer, "Difference": measured, "95% interval": interval}

    lines = []
    for claim in (claim for claim in board.claims if claim.is_conclusion):
        measured = "" if claim.measured is None else f"{metric_name(claim.track, claim.metric)} {claim.measured:+.3f}"
        lines.append(line(claim.subject, verdict(claim), measured, span(claim.interval, "+.3f")))
    for finding in board.findings:
        answer, measured = finding.answer, ""
        if finding.metric:
            answer, metric = f"**{answer}**", metric_name(finding.track, finding.metric)
            measured = f"{metric} {finding.difference:+.3f} for {text(finding.subject or '')}"
        lines.append(line(finding.question, answer, measured, span(finding.interval, "+.3f")))
    if any(cells["Difference"] for cells in lines):
        yield from ("## Conclusions", table(lines))
