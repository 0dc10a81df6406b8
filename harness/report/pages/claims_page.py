"""The pages on publications: claims.md, which judges them, and context.md, which only quotes."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from statistics import fmean

from harness.experiments.published import Publication, PublishedRow, context, publication, published_rows, rows_matching
from harness.metrics.scores import metric_name
from harness.replication.benchmark import benchmark, is_of_benchmark
from harness.replication.claims import JUDGED, Claim, signed_differences
from harness.replication.matching import Reproduction, Topology
from harness.report.leaderboard import Leaderboard
from harness.report.markdown import Line, bullets, number, point, span, table
from harness.report.pages.figures import FigureSpec
from harness.tasks import all_tasks, get_track


def claims_page(board: Leaderboard, figures: Mapping[str, Sequence[FigureSpec]]) -> Iterator[str]:
    yield "# Published claims"
    yield (
        "A number is reproduced when the measured value, averaged over seeds, is within its tolerance. "
        "A conclusion is supported when its whole interval lies within its bounds, and refuted when none of it does. "
        "Back to the [leaderboard](README.md)."
    )
    for track, found in board.reproductions.items():
        if about := publication(track):
            yield f"## Track `{track}`"
            yield from _publication(track, about, board.claims_on(track), found)
            yield from (figure.markdown for figure in figures[track])
            yield from _tables(track, about, board.claims_on(track), found)
            yield from ("### Errata", bullets(about.errata), "### Assumptions", bullets(about.assumptions))
    yield from _benchmark(list(filter(is_of_benchmark, board.claims)))


def _benchmark(claims: Sequence[Claim]) -> Iterator[str]:
    about = benchmark()
    yield from (f"## {about.name}", about.source, tally(claims))
    if measured := [claim for claim in claims if claim.measured is not None]:
        yield table([benchmark_line(claim) for claim in measured])
    lines: dict[str, Line] = {}
    for claim in claims:
        line = lines.setdefault(claim.subject, {"Model": claim.subject})
        line[f"`{claim.track}`"] = f"{_published(claim)} ± {claim.tolerance:.3f}"
    yield from ("### All its published figures", table(list(lines.values())))
    yield from ("### Differences from the benchmark", bullets(about.assumptions))


def benchmark_line(claim: Claim) -> Line:
    return {"Track": f"`{claim.track}`"} | claim_line(claim) | {"Measured with": claim.note}


def context_page() -> Iterator[str]:
    yield "# Other published scores"
    yield "These were made under other protocols, so none is judged. Back to the [leaderboard](README.md)."
    for others in filter(None, map(context, [task.name for task in all_tasks()])):
        yield f"## {others.title}"
        yield others.protocol
        yield table([dict(zip(others.columns, row, strict=True)) for row in others.rows])


def tally(claims: Sequence[Claim]) -> str:
    counts = Counter[str](claim.verdict for claim in claims if not claim.is_conclusion)
    order = (*JUDGED, "not comparable", "not run")
    listing = ", ".join(f"{counts[verdict]} {verdict}" for verdict in order if counts[verdict])
    return f"Of {counts.total()} comparisons with published numbers: {listing}."


def claim_line(claim: Claim) -> Line:
    measured = claim.measured
    scale, style, unit = _units(claim.track, claim.metric)
    return {
        "Claim": claim.subject,
        "Metric": metric_name(claim.track, claim.metric),
        "Published": _published(claim),
        "Measured": "" if measured is None else f"{measured * scale:{style}}{unit}",
        "Difference": "" if measured is None else f"{(measured - claim.published) * scale:+{style}}",
        "Seeds": str(claim.seeds or ""),
        "Tolerance": f"{(claim.tolerance or 0) * scale:g}",
        "Verdict": verdict(claim),
    }


def verdict(claim: Claim) -> str:
    if claim.verdict not in JUDGED:
        return claim.verdict
    if claim.evidence == "inconclusive":
        return f"**inconclusive**, leaning {'for' if claim.verdict == 'reproduced' else 'against'}"
    return f"**{claim.evidence or claim.verdict}**"


def _publication(track: str, about: Publication, claims: Sequence[Claim], found: Reproduction) -> Iterator[str]:
    yield about.source
    correlation = "not measured" if found.rank_correlation is None else f"{found.rank_correlation:.2f}"
    yield (
        f"{tally(claims)} Spearman's rank correlation of published and measured "
        f"{metric_name(track, get_track(track).metric)}: {correlation}, "
        f"with {found.rows_measured} of {len(published_rows(track))} rows run."
    )
    if differences := signed_differences(track, claims):
        yield "### Measured minus published, over all judged rows"
        yield "The rows share their folds and most share a seed, so they are not independent trials."
        yield table([_difference_line(track, metric, values) for metric, values in differences.items()])
    yield "### Conclusions"
    conclusions = [claim for claim in claims if claim.is_conclusion]
    yield table(
        [
            {
                "Conclusion": claim.subject,
                "Test": claim.note,
                "Holds if": _bounds(conclusion.at_least, conclusion.at_most),
                "Published": f"{claim.published:+.3f}",
                "Measured": number(claim.measured, "+.3f"),
                "95% interval": span(claim.interval, "+.3f"),
                "Verdict": verdict(claim),
            }
            for claim, conclusion in zip(conclusions, about.conclusions.values(), strict=True)
        ]
    )


def _difference_line(track: str, metric: str, differences: Sequence[float]) -> Line:
    scale, style, unit = _units(track, metric)
    return {
        "Metric": metric_name(track, metric),
        "Mean difference": f"{fmean(differences) * scale:+{style}}" + " points" * bool(unit),
        "Rows": str(len(differences)),
        "Higher here": str(sum(difference > 0 for difference in differences)),
        "Lower here": str(sum(difference < 0 for difference in differences)),
    }


def _bounds(least: float | None, most: float | None) -> str:
    return " and ".join(f"{sign} {bound:g}" for sign, bound in (("≥", least), ("≤", most)) if bound is not None)


def _tables(track: str, about: Publication, claims: Sequence[Claim], found: Reproduction) -> Iterator[str]:
    of = {subject: list(group) for subject, group in groupby(claims, key=lambda claim: claim.subject)}
    subjects = {"Each network's best": [subject for subject in of if subject.endswith("/best")]}
    subjects |= {name: [row.name for row in rows_matching(track, rows)] for name, rows in about.tables.items()}
    subjects["The winners of new searches"] = [subject for subject in of if subject.endswith("/searched")]
    for name, listed in subjects.items():
        if listed:
            yield f"### {name}"
            yield from _claim_tables([of[subject] for subject in listed])
    for name, rows in about.topologies.items():
        yield f"### {name}"
        yield table([_topology_line(row, found.topologies[row.name]) for row in rows_matching(track, rows)])


def _claim_tables(subjects: Sequence[Sequence[Claim]]) -> Iterator[str]:
    if measured := [claims for claims in subjects if claims[0].measured is not None]:
        yield table(
            [claim_line(claim) | {"Note": claim.note * (claim is claims[0])} for claims in measured for claim in claims]
        )
    if waiting := [claims for claims in subjects if claims[0].measured is None]:
        yield table([_waiting_line(claims) for claims in waiting])


def _waiting_line(claims: Sequence[Claim]) -> Line:
    published = {f"Published {metric_name(claim.track, claim.metric)}": _published(claim) for claim in claims}
    return {"Claim": claims[0].subject, **published, "Verdict": claims[0].verdict, "Note": claims[0].note}


def _topology_line(row: PublishedRow, built: Topology) -> Line:
    difference = built.parameters - row.parameters if built.parameters and row.parameters else None
    return {
        "Model": row.name,
        "Published layers": point(row.hyperparameters),
        "Published parameters": number(row.parameters, ","),
        "Measured": number(built.parameters, ","),
        "Difference": number(difference, "+,"),
        "Verdict": "not run" if difference is None else "**differs**" if difference else "**equal**",
        "Winner of a new search": point(built.winner or {}),
    }


def _units(track: str, metric: str) -> tuple[int, str, str]:
    """The factor, format and sign with which the publication prints the metric."""
    about = publication(track)
    return (100, ".2f", "%") if about and metric in about.percent else (1, ".3f", "")


def _published(claim: Claim) -> str:
    """With as many digits as were printed."""
    scale, _, unit = _units(claim.track, claim.metric)
    return f"{claim.published * scale:.{3 if is_of_benchmark(claim) else 2}f}{unit}"
