"""A report as a Markdown page with figures, and in short for a terminal."""

from collections.abc import Iterator, Mapping
from itertools import chain

from harness.analysis.calibration import BINS
from harness.analysis.classes import FEWEST_PATIENTS
from harness.analysis.figures import FEWEST_IN_BIN, Point, forest_plot, reliability_plot
from harness.analysis.report import Report
from harness.analysis.subgroups import Subgroup
from harness.core.errors import some
from harness.metrics.bootstrap import RESAMPLES, Interval
from harness.metrics.registry import THRESHOLD
from harness.report.markdown import Line, bullets, number, page, span, table, text
from harness.report.pages.track_page import ABOUT_DIAGNOSES, DIAGNOSES, heading, on_diagnoses, remarks, rules
from harness.report.rows import Row, ScoredRow
from harness.tasks.base import Track

PAGE = "report.md"
_TOO_SMALL = "too small to judge"


def report_files(report: Report, scored: ScoredRow) -> dict[str, str]:
    """The figures and then the page, by file name."""
    figures = dict(_figures(report))
    track, sections = scored.seeds[0].track, (_classes, _subgroups, _calibration, _operating_point)
    body = (block for section in sections for block in section(report, figures))
    blocks = chain(_opening(report, scored.row, track), body, _mistakes(report, track))
    return figures | {PAGE: page(blocks)}


def summary(report: Report) -> str:
    small = []
    lines = [f"{report.id}: {_extent(report)}.", *filter(None, [_warning(report)])]
    lines += [f"{name}: {value}" for name, value in _headlines(report).items()]
    for kind, groups in report.subgroups.items():
        small += [f"{_title(kind).lower()} {name}" for name, group in groups.items() if group.too_small]
        if judged := [f"{name} {group.auc:.3f}" for name, group in groups.items() if not group.too_small]:
            lines.append(f"AUC by {_title(kind).lower()}: {some(judged, most=12, separator='; ')}")
    if small:
        lines.append(f"{_TOO_SMALL.capitalize()}: {some(small, separator='; ')}")
    return "\n".join([*lines, *report.notes.values(), *([f"Report: {report.page}"] if report.page else [])])


def _opening(report: Report, row: Row, track: Track) -> Iterator[str]:
    yield from heading(f"Report on {text(report.id)}", [row])
    if report.caveats:
        yield f"**{text(_warning(report))}.**"
    yield f"Track {text(report.track)}: {rules(track)}"
    if row.model:
        yield f"This is the kept model {text(row.model)}, without further training, on the classes that both have."
    yield f"Every number is computed from stored predictions: {'; '.join([_extent(report), *remarks(row)])}."
    yield table([{"Measure": name, "Value": value} for name, value in _headlines(report).items()])
    if "auc" in report.notes:
        yield report.notes["auc"]
    yield f"Brackets hold 95% intervals. Those of an AUC are from {RESAMPLES:,} resamples of the patients."
    if report.diagnoses:
        yield f"**{DIAGNOSES}**: {ABOUT_DIAGNOSES}"


def _headlines(report: Report) -> dict[str, str]:
    found = {
        "AUC": _with_interval(report.auc, report.interval),
        DIAGNOSES: on_diagnoses(report.diagnoses),
        "AUPRC": number(report.auprc),
        "Brier score": number(report.calibration.brier, ".4f"),
        "ECE": number(report.calibration.ece, ".4f"),
    }
    if (point := report.operating_point) and None not in (point.sensitivity, point.specificity):
        found[_at(point.target_specificity)] = f"{point.sensitivity:.3f}, with test specificity {point.specificity:.3f}"
    return {name: value for name, value in found.items() if value}


def _classes(report: Report, figures: Mapping[str, str]) -> Iterator[str]:
    yield "## Classes"
    yield (
        "AUC and AUPRC (average precision) are means over folds and seeds. A constant prediction has an AUC of 0.5, "
        f"and the prevalence as its AUPRC. A class is {_TOO_SMALL} if fewer than {FEWEST_PATIENTS} patients have it, "
        "or fewer lack it."
    )
    yield table(
        [
            {
                "Class": text(name),
                "Positives": f"{found.positives:,}",
                "Prevalence": number(found.prevalence, ".2%"),
                "AUC": _with_interval(found.auc, found.interval) or "–",
                "AUPRC": number(found.auprc) or "–",
                "Notes": _TOO_SMALL * found.too_small,
            }
            for name, found in report.classes.items()
        ]
    )
    yield from _figure(figures, "classes.svg", f"A dashed line is the row's AUC. A hollow point is {_TOO_SMALL}.")


def _subgroups(report: Report, figures: Mapping[str, str]) -> Iterator[str]:
    yield "## Subgroups"
    if not report.subgroups:
        yield text(report.notes["subgroups"])
        return
    several = len(report.classes) > 1
    yield bullets(
        [
            *["The folds' predictions are pooled, so that each subgroup has enough to compare."] * (report.folds > 1),
            *["A subgroup's AUC is the mean over the classes that have positives and negatives in it."] * several,
            "Set it against the AUC of **all samples**, which is computed in the same way"
            + (", on the same classes." if several else "."),
            f"A subgroup is **{_TOO_SMALL}** if "
            + (
                "half or more of the classes are so within it. Classes that are too small overall do not count."
                if several
                else f"fewer than {FEWEST_PATIENTS} of its patients have the class, or fewer lack it."
            ),
            "Intervals are not corrected for the number of subgroups. A gap can come from the mix of cases in a "
            "subgroup, as well as from the model.",
        ]
    )
    for kind, groups in report.subgroups.items():
        yield f"### {text(_title(kind))}"
        yield table([_subgroup_line(report, name, group) for name, group in groups.items()])
    yield from _figure(figures, "subgroups.svg", f"The black mark is all samples. A hollow point is {_TOO_SMALL}.")


def _subgroup_line(report: Report, name: str, group: Subgroup) -> Line:
    return {
        "Subgroup": text(name),
        "Samples": f"{group.samples:,}",
        "Patients": f"{group.patients:,}",
        "AUC": _with_interval(group.auc, group.interval) or "–",
        "All samples": number(group.overall_auc),
        "Classes": f"{group.classes} of {len(report.classes)}" * (len(report.classes) > 1),
        "Notes": f"**{_TOO_SMALL}**" * group.too_small,
    }


def _calibration(report: Report, figures: Mapping[str, str]) -> Iterator[str]:
    yield "## Calibration"
    yield (
        "The Brier score is the mean squared error of the probabilities. The expected calibration error (ECE) is the "
        f"mean gap between predicted probability and share of positives, in {BINS} bins of equal width. Lower is "
        "better for both, and both are small for any rare class: set the Brier score against that of always "
        "predicting the prevalence."
    )
    yield table(
        [
            {
                "Class": text(name),
                "Brier score": number(found.brier, ".4f"),
                "Brier score of the prevalence": number(found.constant_brier, ".4f"),
                "ECE": number(found.ece, ".4f"),
            }
            for name, found in report.calibration.classes.items()
        ]
    )
    caption = (
        "Below the diagonal, probabilities are too high. A bin with fewer than "
        f"{FEWEST_IN_BIN} predictions is hollow" + ", or left out of a class's curve" * (len(report.classes) > 1)
    )
    yield from _figure(figures, "reliability.svg", f"{caption}.")


def _operating_point(report: Report, figures: Mapping[str, str]) -> Iterator[str]:
    point = report.operating_point
    yield f"## {_at(point.target_specificity) if point else 'Sensitivity at a fixed specificity'}"
    if "operating_point" in report.notes:
        yield text(report.notes["operating_point"])
    if not point:
        return
    yield (
        "For each fold and seed, the threshold is the lowest that reaches this specificity on its validation "
        "predictions. It is then applied to the test predictions, so their specificity can be higher or lower. "
        "Intervals are Wilson's, for the number of patients, and take the thresholds as given."
    )
    lines = []
    for name, found in point.classes.items():
        thresholds = sorted(value for by_seed in found.thresholds.values() for value in by_seed)
        lines.append(
            {
                "Class": text(name),
                "Sensitivity": _with_interval(found.sensitivity, found.sensitivity_interval) or "–",
                "Specificity": _with_interval(found.specificity, found.specificity_interval) or "–",
                "Threshold": " to ".join(dict.fromkeys(f"{end:.3g}" for end in thresholds[:1] + thresholds[-1:])),
                "Notes": _TOO_SMALL * report.classes[name].too_small,
            }
        )
    yield table(lines)
    yield from _figure(figures, "sensitivity.svg", f"The dashed line is the mean. A hollow point is {_TOO_SMALL}.")


def _mistakes(report: Report, track: Track) -> Iterator[str]:
    yield "## Worst mistakes"
    yield (
        f"The samples that are furthest on the wrong side of {THRESHOLD}, by the mean probability of the seeds. "
        "The label can be what is wrong."
    )
    for kind, mistakes in report.mistakes.items():
        lines = [
            {
                "Id": text(mistake.id),
                "Class": text(mistake.label),
                "Probability": number(mistake.probability, ".4g"),
                "True labels": text(", ".join(mistake.true_labels) or track.negative_class or "none"),
            }
            for mistake in mistakes
        ]
        yield from (f"### {_title(kind)}", table(lines) if lines else "There are none.")


def _figures(report: Report) -> Iterator[tuple[str, str]]:
    warning, point = _warning(report), report.operating_point
    yield "reliability.svg", reliability_plot(report.calibration, warning)
    subgroups = []
    for kind, groups in report.subgroups.items():
        points = [
            Point(f"{name} ({group.samples:,})", group.auc, group.interval, group.too_small, group.overall_auc)
            for name, group in groups.items()
            if group.auc is not None
        ]
        subgroups += [Point(_title(kind)), *points] if points else []
    if subgroups:
        yield "subgroups.svg", forest_plot(subgroups, "AUC by subgroup (samples)", warning)
    if len(report.classes) == 1:
        return
    if aucs := [
        Point(f"{name} ({found.positives:,})", found.auc, found.interval, found.too_small)
        for name, found in report.classes.items()
        if found.auc is not None
    ]:
        yield "classes.svg", forest_plot(_best_first(aucs), "AUC by class (positives)", warning, report.auc)
    if point and point.sensitivity is not None:
        points = [
            Point(name, found.sensitivity, found.sensitivity_interval, report.classes[name].too_small)
            for name, found in point.classes.items()
            if found.sensitivity is not None
        ]
        axis = _at(point.target_specificity)
        yield "sensitivity.svg", forest_plot(_best_first(points), axis, warning, point.sensitivity)


def _best_first(points: list[Point]) -> list[Point]:
    return sorted(points, key=lambda point: -(point.value or 0))


def _figure(figures: Mapping[str, str], file: str, caption: str) -> list[str]:
    return [f"![{file.removesuffix('.svg')}]({file})", caption] if file in figures else []


def _extent(report: Report) -> str:
    def count(number: int, noun: str) -> str:
        return f"{number:,} {noun}{'s' * (number != 1)}"

    scored = f"{count(report.samples, 'sample')} of {count(report.patients, 'patient')}"
    return f"{scored}, {count(report.folds, 'fold')}, {count(len(report.seeds), 'seed')}"


def _warning(report: Report) -> str:
    return f"Not comparable: {'; '.join(report.caveats)}" if report.caveats else ""


def _with_interval(value: float | None, interval: Interval | None) -> str:
    return "" if value is None else f"{value:.3f} ({span(interval)})"


def _at(specificity: float) -> str:
    return f"Sensitivity at {100 * specificity:g}% specificity"


def _title(key: str) -> str:
    return key.replace("_", " ").capitalize()
