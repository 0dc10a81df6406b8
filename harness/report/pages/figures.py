"""Which figures a leaderboard has, and how they are saved. Matplotlib is loaded only to draw."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from harness.experiments.published import publication
from harness.metrics.scores import metric_name
from harness.replication.claims import Claim
from harness.report.markdown import GENERATED, text
from harness.report.rows import ScoredRow
from harness.tasks.base import Track

_MOST_CURVES = 5
MOST_MLCM_CLASSES = 12
# No date and no random ids, so that a rebuild gives the same bytes; and names are not formulae.
_STYLE = {"svg.hashsalt": "harness", "svg.fonttype": "none", "text.parse_math": False, "font.size": 9}


@dataclass(frozen=True)
class FigureSpec:
    track: Track
    # A function of plots.py, and what it draws.
    plot: str
    subject: Any
    caption: str
    # Written into the figure too, which may be copied without its page.
    warning: str = ""

    @property
    def file(self) -> str:
        return f"figures/{self.track.name}-{self.plot}.svg"

    @property
    def markdown(self) -> str:
        return f"{self.caption}\n\n![{self.plot} figure of track {self.track.name}]({self.file})"

    def svg(self) -> str:
        from matplotlib import style
        from matplotlib.figure import Figure

        from harness.report.pages import plots

        with style.context(["default", _STYLE]):
            figure, out = Figure((7, 3.8)), io.StringIO()
            figure.subplots_adjust(left=0.1, right=0.6, bottom=0.13, top=0.9)
            getattr(plots, self.plot)(figure, self.track, self.subject)
            figure.text(0.01, 0.985, self.warning, color="firebrick", va="top")
            figure.savefig(out, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        return f"{out.getvalue()}{GENERATED}\n"


def track_figures(track: Track, rows: Sequence[ScoredRow]) -> Iterator[FigureSpec]:
    with_value = [scored for scored in rows if scored.row.value is not None]
    if not (shown := [scored for scored in with_value if scored.is_comparable] or with_value):
        return
    reasons = dict.fromkeys(reason.partition(" (")[0] for scored in shown for reason in scored.row.caveats)
    figure = partial(FigureSpec, track, warning=f"Not comparable: {', '.join(reasons)}" if reasons else "")
    multi_label = len(track.classes) > 1
    band = f"The band is one standard deviation between {'classes' if multi_label else 'folds'}."
    yield figure("roc", shown[:_MOST_CURVES], f"Mean ROC of the best entries. {band}")
    if multi_label:
        caption = f"Multi-label confusion matrix (MLCM) of {text(shown[0].row.label)}, with its first seed."
        if len(track.classes) > MOST_MLCM_CLASSES:
            caption += f" All but the {MOST_MLCM_CLASSES - 1} commonest classes are added up as `others`."
        yield figure("mlcm", shown[0], caption)
    if searched := [scored for scored in shown if any(seed.result.search for seed in scored.seeds)]:
        objective = metric_name(track.name, track.objective)
        caption = f"The best validation {objective} so far, averaged over an entry's searches."
        yield figure("search", searched[:_MOST_CURVES], caption)
    if trained := [scored for scored in shown if scored.seeds[0].result.evaluation[0].epochs]:
        caption = "Loss on the first fold and seed: training (solid) and validation (dashed)."
        yield figure("learning", trained[:_MOST_CURVES], caption)
    if len(timed := [scored for scored in shown if scored.row.seconds]) > 1:
        caption = "Score, with its interval, against training time a seed on each row's own hardware."
        yield figure("cost", timed, caption)


def claim_figures(track: Track, claims: Sequence[Claim]) -> Iterator[FigureSpec]:
    about = publication(track.name)
    if about and about.best_tolerance is not None and any(claim.measured is not None for claim in claims):
        metric = metric_name(track.name, track.metric)
        caption = f"The grid's {metric}, as published and as measured. An empty cell has not run."
        yield FigureSpec(track, "grid", claims, caption)
