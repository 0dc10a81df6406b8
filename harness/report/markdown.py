"""The leaderboard's two pages."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from tabulate import tabulate

from harness.report.board import Board, Row
from harness.scoring.claims import JUDGED, Claim
from harness.scoring.published import publication
from harness.tasks import TRACKS
from harness.tasks.base import Track
from harness.units import duration


def front_page(board: Board) -> str:
    return _page(_front(board))


def comparison_page(board: Board) -> str:
    return _page(_comparison(board))


def _page(blocks: Iterator[str]) -> str:
    return "\n\n".join(blocks) + "\n"


def _front(board: Board) -> Iterator[str]:
    synthetic = all(row.synthetic for row in board.rows)
    yield "# Leaderboard (synthetic data)" if synthetic else "# Leaderboard"
    if synthetic:
        yield "**These scores come from made-up data.** They show that the harness works, and nothing else."
    yield (
        "Every number is computed from stored predictions; ± is the standard deviation between folds. "
        "See also [every trial](trials.csv) and [this page as JSON](leaderboard.json)."
    )
    if not synthetic:
        yield from _headlines(board.claims)
    for track in sorted(TRACKS.values(), key=lambda track: not track.ranked):
        if rows := [row for row in board.rows if row.track == track.name]:
            yield f"## Track `{track.name}`"
            yield track.rules + ("" if track.ranked else " This track is not ranked.")
            if whole := [row for row in rows if not row.caveats]:
                yield _table([_line(row, track) for row in whole])
            if others := [row for row in rows if row.caveats]:
                yield "Not comparable, so neither ranked nor set against published numbers:"
                yield _table([_line(row, track) for row in others])
    yield "## Entries"
    cards = sorted({(row.entry, row.description, row.credit) for row in board.rows})
    yield _table([dict(zip(("Entry", "Description", "Credit"), map(_text, card), strict=True)) for card in cards])


def _headlines(claims: Sequence[Claim]) -> Iterator[str]:
    yield "## Published against measured"
    if not any(claim.measured is not None for claim in claims):
        yield "No full run of a published experiment is here, so [no claim](claims.md) has been judged."
        return
    yield _table([{"Track": claim.track} | _claim_line(claim) for claim in claims if claim.headline])
    counts = ", ".join(f"{count} {verdict}" for verdict, count in _verdicts(claims))
    yield f"Those are the headlines. Of [all {len(claims)} claims](claims.md): {counts}."


def _comparison(board: Board) -> Iterator[str]:
    yield "# Published claims"
    yield "A claim is reproduced when the measured value, averaged over seeds, is within its tolerance."
    for name in TRACKS:
        if about := publication(name):
            claims = [claim for claim in board.claims if claim.track == name]
            yield f"## Track `{name}`"
            yield about.source
            yield "\n".join(f"- {note}" for note in about.notes)
            yield "Verdicts: " + ", ".join(f"{count} {verdict}" for verdict, count in _verdicts(claims)) + "."
            if measured := [claim for claim in claims if claim.measured is not None]:
                yield _table([_claim_line(claim) | {"Note": claim.note} for claim in measured])
            unmeasured = (claim for claim in claims if claim.measured is None)
            if waiting := [list(group) for _, group in groupby(unmeasured, key=lambda claim: claim.subject)]:
                yield _table([_waiting_line(group) for group in waiting])


def _waiting_line(claims: Sequence[Claim]) -> dict[str, str]:
    published = {f"Published {_title(claim.metric)}": _published(claim) for claim in claims}
    return {"Claim": claims[0].subject, **published, "Verdict": claims[0].verdict, "Note": claims[0].note}


def _verdicts(claims: Sequence[Claim]) -> list[tuple[str, int]]:
    counts = Counter(claim.verdict for claim in claims)
    return sorted(counts.items(), key=lambda item: (*JUDGED, "not comparable", "not run").index(item[0]))


def _line(row: Row, track: Track) -> dict[str, str]:
    line = {"Rank": str(row.rank or ""), "Entry": _text(row.id.partition("/")[2])}
    for metric in track.shown:
        spread = f" ± {row.deviation[metric]:.3f}" if metric in row.deviation else ""
        line[_title(metric)] = f"{row.metrics[metric]:.3f}{spread}" if metric in row.metrics else "–"
    notes = [f"**failed**: {_text(row.error)}"] if row.error else []
    notes += [f"{row.trials[status]} {status}" for status in ("diverged", "failed") if status in row.trials]
    return line | {
        f"Test {_title(track.metric)}": "" if row.test_value is None else f"{row.test_value:.3f}",
        "Parameters": f"{row.parameters:,}" if row.parameters else "",
        "Seeds": str(len(row.seeds)),
        "Trials": str(sum(row.trials.values())),
        "Training": _text(f"{duration(row.seconds)} on {', '.join(row.devices)}") if row.devices else "",
        "Notes": "; ".join(notes + row.caveats),
    }


def _claim_line(claim: Claim) -> dict[str, str]:
    line = {"Claim": claim.subject, "Metric": _title(claim.metric), "Published": _published(claim)}
    measured = claim.measured
    scale, number, unit = (100, ".2f", "%") if _in_percent(claim) else (1, ".3f", "")
    return line | {
        "Measured": "" if measured is None else f"{measured * scale:{number}}{unit}",
        "Difference": "" if measured is None else f"{(measured - claim.published) * scale:+{number}}",
        "Tolerance": f"{claim.tolerance * scale:g}",
        "Verdict": f"**{claim.verdict}**" if claim.verdict in JUDGED else claim.verdict,
    }


def _in_percent(claim: Claim) -> bool:
    about = publication(claim.track)
    return about is not None and claim.metric in about.percent


def _published(claim: Claim) -> str:
    return f"{claim.published:.2%}" if _in_percent(claim) else f"{claim.published:.2f}"


def _title(metric: str) -> str:
    return metric.upper() if len(metric) <= 3 else metric.capitalize()


def _table(lines: list[dict[str, str]]) -> str:
    """Columns that are empty throughout are left out."""
    columns = [column for column in lines[0] if any(line[column] for line in lines)]
    cells = [[line[column] for column in columns] for line in lines]
    return tabulate(cells, columns, tablefmt="github", disable_numparse=True)


def _text(given: str) -> str:
    """Users' words, with nothing left in them that Markdown or HTML would act on."""
    return re.sub(r"[\\`*_\[\]<>|&~$@#]|:(?=\S)|(?<=www)\.", r"\\\g<0>", " ".join(given.split()))
