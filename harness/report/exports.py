"""A leaderboard's rows and predictions as tables for other programs."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from textwrap import shorten

import pandas as pd

from harness.core.errors import InputError, unknown
from harness.core.spreadsheets import as_cell
from harness.metrics.scores import metric_name
from harness.report import latex
from harness.report.markdown import number, span
from harness.report.rows import Row, ScoredRow
from harness.scoring.results import ScoredResult

_LEADING_COLUMNS = ["id", "track", "entry", "division", "rank", "metric", "value", "low", "high", "test_value"]
_LAST_COLUMNS = [
    *("seeds", "seed_deviation", "parameters", "hyperparameters", "search", "budget", "seconds", "devices", "dtype"),
    *("verification", "repeats", "repeats_agreeing", "caveats", "error", "credit", "description"),
    *("uses", "targets", "pretrained_on", "test_set_in", "model", "classes", "home", "home_low", "home_high"),
]
_LONGEST_NOTE = 2000


def rows_frame(rows: Sequence[Row]) -> pd.DataFrame:
    lines = []
    for row in rows:
        low, high = row.interval or (None, None)
        # A row's precision becomes `dtype`, because that word is also the key of a metric.
        added: dict[str, object] = {"low": low, "high": high, "dtype": row.precision, "precision": None}
        added |= zip(("home_low", "home_high"), row.home_interval or (None, None), strict=True)
        added |= {"repeats": len(row.repeats), "repeats_agreeing": sum(repeat.agrees for repeat in row.repeats)}
        lines.append(asdict(row) | added | row.metrics)
    metrics = sorted({metric for row in rows for metric in row.metrics})
    table = pd.DataFrame(lines, columns=[*_LEADING_COLUMNS, *metrics, *_LAST_COLUMNS])
    fractions = dict.fromkeys(("value", "low", "high", "test_value", "seed_deviation", *_LAST_COLUMNS[-3:]), "float64")
    return table.astype({"rank": "Int64", "parameters": "Int64", **fractions})


def predictions_frame(found: ScoredRow, seed: int | None) -> pd.DataFrame:
    if seed is not None and seed not in found.row.seeds:
        raise InputError(f"{found.row.id}: {unknown('seed', seed, found.row.seeds)}")
    chosen = [scored for scored in found.seeds if seed in (None, scored.experiment.seed)]
    return pd.concat(map(_predictions, chosen), ignore_index=True)


def _predictions(scored: ScoredResult) -> pd.DataFrame:
    result, track = scored.result, scored.track
    folds = [
        pd.DataFrame(
            trial.predictions[track.scored].array(),
            index=pd.Index(result.truth[trial.spec.split][track.scored].ids, name="id"),
            columns=list(track.classes),
        )
        for trial in result.evaluation
    ]
    return pd.concat(folds).reset_index().assign(seed=result.experiment.seed)


def as_csv(table: pd.DataFrame) -> str:
    """Numbers keep every digit. Lists and dicts become JSON."""
    cells = {str(name): table[name].map(_cell) for name in table.select_dtypes(exclude="number")}
    return table.assign(**cells).rename(columns=as_cell).to_csv(index=False, lineterminator="\n")


def _cell(value: object) -> object:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    # A bare carriage return would be left unquoted, and would start a new line in a spreadsheet.
    return as_cell(value.replace("\r\n", "\n").replace("\r", "\n")) if isinstance(value, str) else value


def as_latex(rows: Sequence[Row]) -> str:
    return latex.document(_latex_blocks(rows))


def _latex_blocks(rows: Sequence[Row]) -> Iterator[str]:
    def kind(row: Row) -> str:
        if row.model:
            kept = f"kept models{' that are not comparable' * bool(row.caveats)}"
            return f"Track {row.track}: {kept}, here and on their own track, on the classes {', '.join(row.classes)}."
        if row.caveats:
            return f"Track {row.track}: results that are not comparable."
        origin = "with pretrained weights" if row.division == "pretrained" else "trained from scratch"
        return f"Track {row.track}: models {origin}. Intervals are from resamples of the patients."

    for caption, together in groupby(rows, kind):
        yield from latex.table(caption, list(map(_latex_line, together)))
    for name, note in dict.fromkeys((row.name, _note(row)) for row in rows):
        if note:
            yield latex.paragraph(f"\\noindent\\textbf{{{latex.text(name)}}}: {latex.text(note)}")


def _latex_line(row: Row) -> dict[str, str]:
    metric = metric_name(row.track, row.metric)
    return {
        "Rank": str(row.rank or ""),
        "Entry": row.name,
        metric: number(row.value) or "–",
        "95% interval": span(row.interval),
        f"{metric} at home": number(row.home) + (f" ({span(row.home_interval)})" if row.home_interval else ""),
        f"Test {metric}": number(row.test_value),
        "Seeds": str(len(row.seeds)),
        "SD": number(row.seed_deviation, ".4f"),
        "Parameters": number(row.parameters, ","),
    }


def _note(row: Row) -> str:
    """What a reader of its score must know, and who made it."""
    facts: dict[str, list[str]] = {
        "Not comparable": row.caveats,
        "Failed": [row.error or ""],
        "Uses": row.uses,
        "Also trained on": row.targets,
        "Pretrained on": row.pretrained_on,
        "Pretraining data that includes the test set": row.test_set_in,
        "Credit": [row.credit],
    }
    stated = [f"{name}: {', '.join(values).rstrip('.')}." for name, values in facts.items() if any(values)]
    return " ".join(shorten(part, _LONGEST_NOTE) for part in (row.description, *stated)).strip()
