"""Draws the leaderboard's figures."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from harness.core.interface import Array
from harness.experiments.published import published_rows
from harness.metrics.mlcm import confusion_matrix
from harness.metrics.registry import THRESHOLD, varied_classes
from harness.metrics.scores import metric_name, track_metric
from harness.replication.claims import Claim
from harness.report.pages.figures import MOST_MLCM_CLASSES
from harness.report.rows import ScoredRow
from harness.scoring.results import ScoredResult
from harness.tasks.base import Track

FALSE_POSITIVE_RATES = np.linspace(0, 1, 101)
_NAMED_POINTS = 9


def roc(figure: Figure, track: Track, rows: Sequence[ScoredRow]) -> None:
    axes = figure.add_subplot(xlabel="False positive rate", ylabel="True positive rate", xlim=(0, 1), ylim=(0, 1.01))
    for scored in rows:
        if len(curves := _roc_curves(scored)):
            middle, spread = curves.mean(axis=0), curves.std(axis=0, ddof=int(len(curves) > 1))
            axes.plot(FALSE_POSITIVE_RATES, middle, label=scored.row.label)
            axes.fill_between(FALSE_POSITIVE_RATES, *np.clip([middle - spread, middle + spread], 0, 1), alpha=0.15)
    _legend(axes)


def _predictions(seed: ScoredResult) -> list[tuple[str, Array, Array]]:
    """The name, labels and probabilities of each fold that it predicts."""
    trials = [trial for trial in seed.result.evaluation if seed.track.scored in trial.predictions]
    return [(trial.spec.split, *seed.arrays(trial)) for trial in trials]


def _roc_curves(scored: ScoredRow) -> Array:
    """True positive rates: one curve for each fold and class, averaged over seeds."""
    curves = defaultdict(list)
    for seed in scored.seeds:
        for fold, labels, probabilities in _predictions(seed):
            for column in np.flatnonzero(varied_classes(labels)):
                rates = roc_points(labels[:, column], probabilities[:, column])
                curves[fold, column].append(np.interp(FALSE_POSITIVE_RATES, *rates))
    return np.array([np.mean(by_seed, axis=0) for by_seed in curves.values()])


def roc_points(labels: Array, probabilities: Array) -> tuple[Array, Array]:
    """False and true positive rates at each threshold. Importing scikit-learn for this would add a second to a run."""
    places = np.unique(-probabilities, return_inverse=True)[1] + 1
    false, true = (np.bincount(places, chosen).cumsum() for chosen in (~labels, labels))
    return false / false[-1], true / true[-1]


def mlcm(figure: Figure, track: Track, scored: ScoredRow) -> None:
    folds = _predictions(scored.seeds[0])
    counts = np.sum([confusion_matrix(labels, values > THRESHOLD) for _, labels, values in folds], axis=0)
    names = [*track.classes, "none"]
    if len(track.classes) > MOST_MLCM_CLASSES:
        positives = np.concatenate([labels for _, labels, _ in folds]).sum(axis=0)
        kept = np.sort(np.argsort(-positives, kind="stable")[: MOST_MLCM_CLASSES - 1])
        groups = [*kept[:, None], np.setdiff1d(np.arange(len(positives)), kept), np.array([len(positives)])]
        counts = np.array([[counts[np.ix_(rows, columns)].sum() for columns in groups] for rows in groups])
        names = [*(names[column] for column in kept), "others", "none"]
    figure.subplots_adjust(left=0.12, right=0.7)
    axes = figure.add_subplot(xlabel="Predicted (shaded by share of the row)", ylabel="True")
    _heat_map(axes, pd.DataFrame(counts, names, names), counts / counts.sum(axis=1, keepdims=True).clip(1), ".0f")
    if len(names) > 6:
        figure.subplots_adjust(left=0.15, right=0.97, bottom=0.24)
        axes.tick_params("x", rotation=45)


def search(figure: Figure, track: Track, rows: Sequence[ScoredRow]) -> None:
    metric = track_metric(track, track.objective)
    axes = figure.add_subplot(xlabel="Trial", ylabel=f"Validation {metric.name}")
    for scored in rows:
        searches = defaultdict(list)
        for seed in scored.seeds:
            for trial in seed.result.search:
                searches[seed.file, trial.spec.split].append(seed.objective(trial))
        best = metric.sign * pd.DataFrame(list(searches.values()), dtype=float).T.cummax().ffill().mean(axis=1)
        axes.step(range(1, len(best) + 1), best, where="post", label=scored.row.label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _legend(axes)


def learning(figure: Figure, _: Track, rows: Sequence[ScoredRow]) -> None:
    axes, drawn = figure.add_subplot(xlabel="Epoch", ylabel="Loss"), []
    for place, scored in enumerate(rows):
        history = scored.seeds[0].result.evaluation[0].history
        for name, line, label in (("loss", ".-", scored.row.label), ("val_loss", ".--", None)):
            losses = np.array(history.get(name, []), float)
            axes.plot(range(1, len(losses) + 1), losses, line, color=f"C{place}", markersize=3, label=label)
            drawn += losses[np.isfinite(losses)].tolist()
    if drawn and max(drawn) > 3 * np.median(drawn) > 0:
        # One wild epoch would flatten all the others.
        axes.set_ylim(0, 3 * np.median(drawn))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _legend(axes)


def cost(figure: Figure, track: Track, rows: Sequence[ScoredRow]) -> None:
    axes = figure.add_subplot(xlabel="Seconds of training", ylabel=metric_name(track.name, track.metric), xscale="log")
    points = np.array([(scored.row.seconds / len(scored.row.seeds), scored.row.value) for scored in rows])
    axes.plot(*points[_NAMED_POINTS:].T, "o", color="lightgrey", markersize=4)
    for scored, place in zip(rows[:_NAMED_POINTS], points, strict=False):
        (dot,) = axes.plot(*place, "o", label=scored.row.label)
        if scored.row.interval:
            axes.vlines(place[0], *scored.row.interval, color=dot.get_color(), alpha=0.5)
    decades = np.log10(points[:, 0])
    axes.set_xlim(10 ** np.floor(decades.min() - 0.1), 10 ** np.ceil(decades.max() + 0.1))
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.xaxis.set_minor_locator(NullLocator())
    _legend(axes)


def grid(figure: Figure, track: Track, claims: Sequence[Claim]) -> None:
    measured = {claim.id: claim.measured for claim in claims}
    cells = pd.DataFrame(
        {"entry": row.entry, **row.hyperparameters}
        | {"published": row.scores[track.metric], "measured": measured[f"{row.name}/{track.metric}"]}
        for row in published_rows(track.name)
    ).astype({"measured": float})
    across, *down = published_rows(track.name)[0].hyperparameters
    figure.set_size_inches(9, 6)
    figure.subplots_adjust(left=0.14, right=0.98, bottom=0.08, top=0.94, hspace=0.4, wspace=0.06)
    panels = figure.subplots(cells["entry"].nunique(), 2, sharey=True, squeeze=False)
    for pair, (entry, entry_cells) in zip(panels, cells.groupby("entry"), strict=True):
        for axes, kind in zip(pair, ("published", "measured"), strict=True):
            values = entry_cells.pivot_table(kind, down, across, dropna=False)
            values.index = pd.Index([" ".join(map(str, names)) for names in values.index])
            _heat_map(axes, values, values.to_numpy() / cells["published"].max(), ".2f")
            axes.set(title=f"{entry}, {kind}", xlabel=across.replace("_", " ").capitalize())


def _heat_map(axes: Axes, values: pd.DataFrame, shades: Array, style: str) -> None:
    axes.pcolormesh(shades, cmap="Blues", vmin=0, vmax=1, edgecolors="white", linewidth=0.5)
    axes.set_xticks(np.arange(values.shape[1]) + 0.5, map(str, values.columns))
    axes.set_yticks(np.arange(len(values)) + 0.5, map(str, values.index))
    axes.set_ylim(len(values), 0)
    for (row, column), value in np.ndenumerate(values.to_numpy()):
        # A large matrix is easier to read without its zeros.
        if not np.isnan(value) and (value or len(values) <= MOST_MLCM_CLASSES):
            colour = "white" if shades[row, column] > 0.6 else "black"
            axes.text(column + 0.5, row + 0.5, format(value, style), ha="center", va="center", color=colour)


def _legend(axes: Axes) -> None:
    axes.grid(alpha=0.3)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="upper left", bbox_to_anchor=(1.02, 1), frameon=False)
