"""changes.md: each row before and after, for a job summary or a pull request."""

from collections.abc import Iterator

from harness.report.changes import Change, Comparison
from harness.report.markdown import Line, number, span, table, text
from harness.report.pages.track_page import repeats_section


def changes_page(comparison: Comparison) -> Iterator[str]:
    yield from ("# Against the kept results", f"**{comparison.tally}**")
    if comparison.changes:
        yield table([_line(change) for change in comparison.changes])
        yield "A row is worse or better if the whole interval of its difference lies beyond the tolerance."
    yield from repeats_section(comparison.repeats)


def _line(change: Change) -> Line:
    verdict = f"**{change.verdict}**" if change.verdict == "worse" else change.verdict
    return {
        "Row": text(change.id),
        "Metric": change.metric_name,
        "Before": number(change.before),
        "After": number(change.after),
        "Difference": number(change.difference, "+.3f"),
        "95% interval": span(change.interval, "+.3f"),
        "Tolerance": number(change.tolerance, "g"),
        "Verdict": verdict + (f": {text(change.note)}" if change.note else ""),
    }
