"""One track's page: every row, what it cost, and the figures."""

from collections.abc import Callable, Iterator, Sequence
from textwrap import shorten

from harness.report.figures import Picture
from harness.report.markdown import Line, bullets, number, point, span, table, text
from harness.report.rows import Row
from harness.scoring.bootstrap import RESAMPLES
from harness.scoring.names import metric_name
from harness.tasks import TRACKS
from harness.tasks.base import Track
from harness.units import duration

SYNTHETIC = "**These scores come from made-up data.** They show that the harness works, and nothing else."


def track_page(track: Track, rows: Sequence[Row], pictures: Sequence[Picture]) -> Iterator[str]:
    yield from heading(f"Track `{track.name}`", rows)
    yield f"{rules(track)} Back to the [leaderboard](README.md)."
    yield from row_tables(rows, standing_line)
    yield bullets(
        [
            f"**Interval**: from {RESAMPLES:,} resamples of the patients. **Seeds**: how many, and the standard "
            "deviation between them.",
            "**Group**: a paired test cannot separate rows that share a letter (5% level, Holm's correction).",
            f"**Over `{track.baseline}`**: the lead over the baseline, bold if that test finds it. Its interval is "
            "not corrected, so it can exclude 0 within a group.",
            "**Verification**: self-reported, or re-scored or re-trained by this leaderboard's keeper.",
        ]
    )
    yield "## All metrics"
    if any(row.deviation for row in rows):
        yield "± is the standard deviation between folds."
    yield from row_tables(rows, _metrics_line)
    yield "## Search and cost"
    yield "Trials and training time add up all folds and seeds."
    yield from row_tables(rows, _cost_line)
    if pictures:
        yield "## Figures"
        yield from (picture.markdown for picture in pictures)


def heading(name: str, rows: Sequence[Row]) -> list[str]:
    return [f"# {name} (synthetic data)", SYNTHETIC] if all(row.synthetic for row in rows) else [f"# {name}"]


def rules(track: Track) -> str:
    return track.rules + ("" if track.ranked else " This track is not ranked.")


def row_tables(rows: Sequence[Row], line: Callable[[Row], Line]) -> Iterator[str]:
    if whole := [row for row in rows if not row.caveats]:
        yield table([line(row) for row in whole])
    if others := [row for row in rows if row.caveats]:
        yield "Not comparable, so neither ranked nor set against published numbers:"
        yield table([line(row) for row in others])


def standing_line(row: Row) -> Line:
    mishaps = [f"{row.trials[status]} {status}" for status in ("diverged", "failed") if status in row.trials]
    notes = [f"**failed**: {text(shorten(row.error, 120))}"] if row.error else mishaps
    return {
        "Rank": str(row.rank or ""),
        "Group": "–".join(dict.fromkeys(row.groups[:1] + row.groups[-1:])),
        "Entry": text(row.name),
        metric_name(row.track, row.metric): number(row.value) or "–",
        "95% interval": span(row.interval),
        metric_name(row.track, "f1_macro"): number(row.metrics.get("f1_macro") if row.metric == "f1" else None),
        f"Test {metric_name(row.track, row.metric)}": number(row.test_value),
        "Seeds": str(len(row.seeds)) + ("" if row.seed_deviation is None else f", ± {row.seed_deviation:.3f}"),
        f"Over `{TRACKS[row.track].baseline}`": lead(row),
        "Verification": row.verification + ("" if row.retrained is None else f" ({row.retrained:.3f})"),
        "Notes": "; ".join(notes + row.caveats),
    }


def lead(row: Row) -> str:
    if (over := row.over_baseline) is None:
        return ""
    bold = "**" if over.separated else ""
    return f"{bold}{over.value:+.3f}{bold} ({span(over.interval, '+.3f')})"


def _metrics_line(row: Row) -> Line:
    line = {"Entry": text(row.name)}
    for metric in TRACKS[row.track].shown:
        spread = f" ± {row.deviation[metric]:.3f}" if metric in row.deviation else ""
        line[metric_name(row.track, metric)] = f"{row.metrics[metric]:.3f}{spread}" if metric in row.metrics else "–"
    return line


def _cost_line(row: Row) -> Line:
    points = row.hyperparameters
    return {
        "Entry": text(row.name),
        "Parameters": number(row.parameters, ","),
        "Search": f"{row.search}, {row.budget} trials each" if row.budget else "none" if row.devices else "",
        "Trials": str(sum(row.trials.values())) if row.devices else "",
        "Training": duration(row.seconds) if row.devices else "" if row.error else "outside the harness",
        "Hardware": text(", ".join(row.devices)),
        "Hyperparameters": f"{len(points)} different, by fold or seed"
        if len(points) > 1
        else "".join(map(point, points)),
    }
