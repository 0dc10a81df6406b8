"""One track's page: every row, what it cost, and the figures."""

from collections.abc import Callable, Iterator, Sequence
from textwrap import shorten

from harness.core.errors import some
from harness.core.units import duration
from harness.metrics.bootstrap import RESAMPLES
from harness.metrics.scores import metric_name, track_metric
from harness.records.trial import FULL_PRECISION
from harness.report.markdown import Line, bullets, number, point, span, table, text
from harness.report.pages.figures import FigureSpec
from harness.report.rows import Row, Variant
from harness.scoring.diagnoses import DiagnosisScore
from harness.scoring.repeats import Repeat
from harness.tasks import get_track
from harness.tasks.base import Track

SYNTHETIC = "**These scores come from made-up data.** They show that the harness works, and nothing else."
DIAGNOSES = "AUC on diagnoses"
ABOUT_DIAGNOSES = (
    "The track's labels are radiologists' ratings. This scores the same predictions against the patients who have a "
    "confirmed diagnosis, each by their highest out-of-fold prediction. It plays no part in a rank, and "
    "another track can test other patients."
)


def track_page(track: Track, rows: Sequence[Row], figures: Sequence[FigureSpec]) -> Iterator[str]:
    yield from opening(track, rows)
    yield from row_tables(rows, rank_line)
    yield from diagnoses_note(rows)
    yield bullets(
        [
            f"**Interval**: from {RESAMPLES:,} resamples of the patients. **Seeds**: how many, and the standard "
            "deviation between them.",
            "**Group**: a paired test cannot separate rows that share a letter (5% level, Holm's correction).",
            f"**Over `{track.baseline}`**: the lead over the baseline, bold if that test finds it. Its interval is "
            "not corrected, so it can exclude 0 within a group.",
            "**Verification**: self-reported, or re-scored or re-trained by this leaderboard's keeper. A row has "
            "failed if training it again did not give its score.",
            "**Repeats**: later runs with the same code, settings and seed, and how many agree with the first, which "
            "alone counts.",
        ]
    )
    yield "## All metrics"
    if any(row.deviation for row in rows):
        yield "± is the standard deviation between folds."
    yield from row_tables(rows, _metrics_line)
    yield "## Search and cost"
    yield "Trials and training time add up all folds and seeds."
    yield from row_tables(rows, _cost_line)
    if varied := [row for row in rows if row.choices]:
        yield "## Variants"
        yield "Each test fold is scored with the variant that did best on that fold's validation part."
        yield table([_choice_line(track, choice) for row in varied for choice in row.choices])
    yield from repeats_section([repeat for row in rows for repeat in row.repeats])
    if figures:
        yield "## Figures"
        yield from (figure.markdown for figure in figures)


def opening(track: Track, rows: Sequence[Row]) -> Iterator[str]:
    yield from heading(f"Track `{track.name}`", rows)
    yield f"{rules(track)} Back to the [leaderboard](README.md)."


def heading(name: str, rows: Sequence[Row]) -> list[str]:
    synthetic = rows and all(row.synthetic for row in rows)
    return [f"# {name} (synthetic data)", SYNTHETIC] if synthetic else [f"# {name}"]


def rules(track: Track) -> str:
    return track.rules + ("" if track.ranked else " This track is not ranked.")


def row_tables(rows: Sequence[Row], line: Callable[[Row], Line]) -> Iterator[str]:
    if scratch := [row for row in rows if not row.caveats and row.division == "scratch"]:
        yield table([line(row) for row in scratch])
    if pretrained := [row for row in rows if not row.caveats and row.division == "pretrained"]:
        yield "Pretrained division, which is kept apart from the rows that were trained from scratch:"
        yield table([line(row) for row in pretrained])
    if others := [row for row in rows if row.caveats]:
        yield "Not comparable, so neither ranked nor set against published numbers:"
        yield table([line(row) for row in others])


def rank_line(row: Row) -> Line:
    bad_trials = [f"{row.trials[status]} {status}" for status in ("diverged", "failed") if status in row.trials]
    notes = [f"**failed**: {text(shorten(row.error, 120))}"] if row.error else bad_trials
    beside = track_metric(get_track(row.track), row.metric).shown_with
    return {
        "Rank": str(row.rank or ""),
        "Group": "–".join(dict.fromkeys(row.groups[:1] + row.groups[-1:])),
        "Entry": text(row.name),
        metric_name(row.track, row.metric): number(row.value) or "–",
        "95% interval": span(row.interval),
        DIAGNOSES: on_diagnoses(row.diagnoses),
        **({metric_name(row.track, beside): number(row.metrics.get(beside))} if beside else {}),
        f"Test {metric_name(row.track, row.metric)}": number(row.test_value),
        "Seeds": _seeds(row),
        f"Over `{get_track(row.track).baseline}`": lead(row),
        "Verification": row.verification + ("" if row.retrained is None else f" ({row.retrained:.3f})"),
        "Repeats": _repeats(row.repeats),
        "Notes": "; ".join(notes + remarks(row) + row.caveats),
    }


def on_diagnoses(score: DiagnosisScore | None) -> str:
    return f"{score.auc:.3f} ({span(score.interval)}), {score.patients:,} patients" if score else ""


def diagnoses_note(rows: Sequence[Row]) -> list[str]:
    return [f"**{DIAGNOSES}**: {ABOUT_DIAGNOSES}"] if any(row.diagnoses for row in rows) else []


def remarks(row: Row) -> list[str]:
    """What sets a row apart without costing it its rank."""
    found = [f"{row.variants} variants, chosen on validation data"] if row.variants > 1 else []
    return found + ([] if row.precision == FULL_PRECISION else [f"trained in {text(row.precision)}"]) + declared(row)


def declared(row: Row) -> list[str]:
    """What it has learnt from, beside the track's inputs and classes."""
    phrases = [
        ("uses {}", row.uses),
        ("also trained on the {}", row.targets),
        ("pretrained on {}", row.pretrained_on),
        ("**its pretraining data includes the test set** ({})", row.test_set_in),
    ]
    return [phrase.format(text(" and ".join(names))) for phrase, names in phrases if names]


def repeats_section(repeats: Sequence[Repeat]) -> Iterator[str]:
    if repeats:
        yield from ("## Repeats", "A repeat agrees if its score is within the tolerance of the kept result's.")
        yield table([_repeat_line(repeat) for repeat in repeats])


def _repeat_line(repeat: Repeat) -> Line:
    return {
        "Experiment": text(repeat.id),
        "Seed": str(repeat.seed),
        "Hardware": text(", ".join(repeat.devices)),
        "Engine": text(", ".join(repeat.engines)),
        "Metric": metric_name(repeat.id.partition("/")[0], repeat.metric),
        "Kept": number(repeat.kept, ".4f"),
        "Repeat": number(repeat.value, ".4f"),
        "Difference": number(repeat.difference, "+.4f"),
        "Tolerance": number(repeat.tolerance, "g"),
        "Agrees": "yes" if repeat.agrees else "**no**",
    }


def _repeats(repeats: Sequence[Repeat]) -> str:
    def hardware(chosen: Sequence[Repeat]) -> str:
        devices = sorted({device for repeat in chosen for device in repeat.devices})
        return f", on {text(some(devices, most=3))}" if devices else ""

    agreeing, others = ([repeat for repeat in repeats if repeat.agrees == wanted] for wanted in (True, False))
    flag = f"; **{len(others)} {'does' if len(others) == 1 else 'do'} not**{hardware(others)}" if others else ""
    return f"{len(agreeing)} of {len(repeats)} agree{hardware(agreeing)}{flag}" if repeats else ""


def _seeds(row: Row) -> str:
    if row.seed_deviation is None:
        return str(len(row.seeds))
    return f"{len(row.seeds)}, " + (f"SD {row.seed_deviation:.4f}" if row.seed_deviation else "all with this score")


def _choice_line(track: Track, choice: Variant) -> Line:
    given = {name: " or ".join(map(str, values)) for name, values in choice.hyperparameters.items()}
    return {
        "Variant": text(choice.id.partition("/")[2]),
        "Settings": point(choice.axes | given),
        "Precision": "" if choice.precision == FULL_PRECISION else text(choice.precision),
        "Trials a fold": str(choice.trials),
        f"Validation {metric_name(track.name, track.objective)}": number(choice.validation),
        "Folds chosen for": str(len(choice.folds)),
    }


def lead(row: Row) -> str:
    if (over := row.over_baseline) is None:
        return ""
    bold = "**" if over.separated else ""
    return f"{bold}{over.value:+.3f}{bold} ({span(over.interval, '+.3f')})"


def _metrics_line(row: Row) -> Line:
    line = {"Entry": text(row.name)}
    for metric in get_track(row.track).shown:
        spread = f" ± {row.deviation[metric]:.3f}" if metric in row.deviation else ""
        line[metric_name(row.track, metric)] = f"{row.metrics[metric]:.3f}{spread}" if metric in row.metrics else "–"
    return line


def _search(row: Row) -> str:
    if row.variants > 1:
        return f"{row.variants} variants, {row.budget} trials a fold"
    # Hyperband stores each stretch of a point's training as a trial.
    unit = "points" if row.search == "hyperband" else "trials"
    return f"{row.search}, {row.budget} {unit} each" if row.budget else "none" if row.devices else ""


def _cost_line(row: Row) -> Line:
    points = [point(values) for values in row.hyperparameters]
    return {
        "Entry": text(row.name),
        "Parameters": number(row.parameters, ","),
        "Search": _search(row),
        "Trials": str(sum(row.trials.values())) if row.devices else "",
        "Training": duration(row.seconds) if row.devices else "" if row.error else "outside the harness",
        "Hardware": text(", ".join(row.devices)),
        "Hyperparameters": f"{len(points)} different, by fold or seed" if len(points) > 1 else "".join(points),
    }
