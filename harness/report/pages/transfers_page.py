"""The tables of the models that were trained on other tracks, and only evaluated on this one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from harness.metrics.registry import get_metric
from harness.report.markdown import Line, number, span, table, text
from harness.report.pages.track_page import declared
from harness.report.rows import Row
from harness.report.transfers import Transfer

_ABOUT = (
    "These are kept models, which were only evaluated here. Each is scored on the classes that it shares with this "
    "track, both here and on the track that it was trained on, with 95% intervals. Only rows of one table can be "
    "compared, and none is ranked."
)


def transfers_section(rows: Sequence[tuple[Row, Transfer]], by_class: bool = False) -> Iterator[str]:
    """A table for each set of classes and samples."""
    tables = defaultdict(list)
    for row, transfer in rows:
        tables[transfer.samples, *transfer.classes].append((row, transfer))
    yield _ABOUT
    for pairs in tables.values():
        samples, classes = pairs[0][1].samples, pairs[0][1].classes
        yield f"On {samples:,} samples, with the class{'es' * (len(classes) > 1)} {text(', '.join(classes))}:"
        yield table([_line(*pair) for pair in pairs])
        if by_class and classes[1:]:
            yield table([_class_line(transfer, name) for _, transfer in pairs for name in classes])


def _line(row: Row, transfer: Transfer) -> Line:
    def shown(key: str, style: str = ".3f") -> str:
        interval = transfer.intervals.get(key)
        return (number(getattr(transfer, key), style) or "–") + (f" ({span(interval, style)})" if interval else "")

    metric = get_metric(row.metric, len(row.classes)).name
    notes = [*declared(row), *map(text, row.caveats), *(f"at home: {text(note)}" for note in transfer.home_caveats)]
    return {
        "Model": text(transfer.model),
        "Row": text(row.id),
        f"{metric} here": shown("value"),
        f"{metric} at home": shown("home"),
        "Difference": shown("difference", "+.3f"),
        "Seeds": str(len(row.seeds)),
        "Verification": row.verification,
        "Notes": "; ".join(notes + ["its own run is not on this leaderboard"] * (transfer.home is None)),
    }


def _class_line(transfer: Transfer, name: str) -> Line:
    return {
        "Model": text(transfer.model),
        "Class": text(name),
        "AUC here": number(transfer.by_class[name]),
        "AUC at home": number(transfer.home_by_class[name]),
    }
