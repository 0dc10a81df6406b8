"""Scoring a kept model on a track, without training."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

from harness.api.calls import PathLike, as_path, data_folder, user_call
from harness.api.models import load_model, warn_of_remarks
from harness.api.rows import open_results, rows_of
from harness.bundle import result_files, stated_experiment
from harness.core.errors import some
from harness.core.generated import require_folders
from harness.data.outside import Findings
from harness.metrics.registry import get_metric
from harness.prediction.evaluation import Evaluator
from harness.records.model import Model
from harness.report.markdown import span
from harness.report.transfers import Transfer, transfer_of
from harness.scoring.validity import check_results
from harness.submissions.outside import add_to_bundle
from harness.tasks import find_track
from harness.tasks.transfer import homonyms

_ELSEWHERE = Path("runs/evaluate/bundle")

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Evaluation(Transfer):
    """What `evaluate` found. Printing it gives every metric. Each score is a mean over the model's seeds.

    Attributes:
        id: Its row on a leaderboard, such as "ecg-chapman/wang/from-ecg-all".
        model: The id of the model's own experiment.
        track: The track that it was evaluated on.
        classes: Those that the model and the track share. All scores are on these.
        metrics: Each metric's mean over the track's folds, by its key, as in `Score`.
        value: That of the track's own `metric`.
        home: The same metric on the model's own track, or None if its run's results were not found.
        difference: `value` less `home`.
        intervals: The 95% interval of "value", "home" and "difference". It is empty if there are `caveats`.
        by_class: The AUC of each class. `home_by_class` has the same at home.
        samples: How many were scored.
        seeds: The model's seeds.
        caveats: Why its scores cannot be compared with others.
        notes: Remarks on the samples, each with the ids that it is true of.
        results: The files that hold its predictions, one a seed.
    """

    track: str
    metrics: dict[str, float]
    seeds: list[int]
    caveats: list[str]
    notes: dict[str, list[str]]
    results: list[Path]

    def __repr__(self) -> str:
        return f"<Evaluation of {self.model} on {self.track}: {self._name(self.metric)} {self._shown('value')}>"

    def __str__(self) -> str:
        lines = [
            f"{self.model} on {self.samples:,} samples of {self.track}, with the classes {', '.join(self.classes)}"
        ]
        lines += [f"{self._name(key):<27}{value:.4f}" for key, value in self.metrics.items() if key != self.metric]
        for key, place in {"value": "", "home": " at home", "difference": " less that at home"}.items():
            if getattr(self, key) is not None:
                lines.append(f"{self._name(self.metric) + place:<27}{self._shown(key)}")
        lines += [f"Not comparable: {'; '.join(self.caveats)}."] if self.caveats else []
        return "\n".join(
            [*lines, f"Row {self.id} is in {self.results[0].parent}, which `harness leaderboard` can add."]
        )

    def _name(self, metric: str) -> str:
        return get_metric(metric, len(self.classes)).name

    def _shown(self, key: str) -> str:
        value, interval, style = getattr(self, key), self.intervals.get(key), "+.4f" if key == "difference" else ".4f"
        return (
            "undefined" if value is None else f"{value:{style}}" + (f" ({span(interval, style)})" if interval else "")
        )


def evaluate(
    model: PathLike,
    track: PathLike,
    *,
    data: PathLike | None = None,
    bundle: PathLike | None = None,
    test_part: bool = False,
    synthetic: bool = False,
    backend: str | None = None,
    device: str | None = None,
) -> Evaluation:
    """Scores a kept model on a track of its kind, as `harness evaluate` does. This runs the model's code.

    Args:
        model: As the `path` of `load_model`.
        track: A track's name, such as "ecg-chapman", or the folder of your own data set.
        data: As for `load`. The track's data is prepared on first use, and downloaded if it is absent.
        bundle: The folder for its results. By default the bundle of the model's run, but runs/evaluate/bundle for a
            model that was copied out of its run, and for a data set of yours that it was not trained on.
        test_part: If your data set's labels file sets a test part apart, score only that, in place of all samples.
        synthetic: Score it on the track's made-up samples, which needs no data.
        backend: As for `load_model`.
        device: As for `load_model`.

    Returns:
        Its scores on the classes that the model and the track share, beside its score at home on those:
        `metrics`, `classes`, `value`, `home`, `intervals` and the other attributes of `Evaluation`.

    Raises:
        InputError: If they share no class, or the model has seen a scored sample or cannot predict one.

    Examples:
        >>> _ = harness.run("smoke", only="ecg/prior", out="runs/smoke")
        >>> found = harness.evaluate("runs/smoke/models/ecg/prior", "ecg-all", synthetic=True, bundle="evaluated")
        >>> found, found.classes, found.home
        (<Evaluation of ecg/prior on ecg-all: AUC 0.5000>, ['NORM'], 0.5)
    """
    with user_call(), load_model(model, backend=backend, device=device) as kept:
        record, chosen, findings = kept._ensemble.model, find_track(track), Findings()
        evaluator = Evaluator(kept._ensemble, chosen, data_folder(data), synthetic, test_part)
        if others := homonyms(record.track, record.classes, chosen):
            log.warning("Left out, as it means something else on track %s: %s.", chosen.name, some(others))
        of_run = _bundle_of_run(kept.folder, record)
        # The model's run may be passed on, and must not take the ids of a user's other data along.
        is_private = chosen.version and chosen.name != record.track
        usual = of_run if of_run and not is_private and os.access(of_run, os.W_OK) else _ELSEWHERE
        require_folders(folder := as_path(bundle or usual))
        results = evaluator.results(findings)
        warn_of_remarks(findings)
        paths = [add_to_bundle(folder, result) for result in results]
        [scored] = rows_of(check_results({result.file_name: result for result in results}, {}), {})
        row, home = scored.row, open_results(of_run, _of_other_experiments(of_run, record))[0] if of_run else []
        return Evaluation(
            **vars(transfer_of(scored, home)),
            track=row.track,
            metrics=row.metrics,
            seeds=row.seeds,
            caveats=row.caveats,
            notes=findings.notes,
            results=paths,
        )


def _bundle_of_run(folder: Path, model: Model) -> Path | None:
    """That of the run in which the model lies, unless it has been copied out."""
    inside = Path("models", model.id).parts
    bundle = Path(*folder.parts[: -len(inside)], "bundle")
    return bundle if folder.parts[-len(inside) :] == inside and bundle.is_dir() else None


def _of_other_experiments(bundle: Path, model: Model) -> list[Path]:
    return [path for path in result_files(bundle) if getattr(stated_experiment(path), "id", None) != model.id]
