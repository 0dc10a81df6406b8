"""Using a model that a run has kept."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from harness.api.calls import PathLike, as_path, user_call
from harness.api.folds import Part
from harness.core.errors import InputError, some, unknown
from harness.core.interface import Nodule
from harness.data.outside import Findings, GivenMeta, Sample
from harness.data.weights import kept_weights
from harness.prediction.ensemble import Ensemble
from harness.prediction.files import meta_by_id, read_meta, require_writable, write_predictions
from harness.records.model import CODE, Model
from harness.records.model_files import find_model, require_intact

_MOST_NAMED = 10

log = logging.getLogger(__name__)


class KeptModel:
    """A kept model, as `load_model` gives it.

    Its members run in a worker process, which the first `predict` starts. That ends when the model is deleted or
    closed, or at the end of a `with` block.

    Attributes:
        id: The experiment's id, such as "ecg/wang".
        folder: The model's folder.
        classes: The names of the columns of its predictions.
        members: The folders of the folds and seeds that it averages.
        caveats: How its training fell short of a full run on real data, such as "synthetic data".
        failed: Why the last `predict` left each sample or file out, by its name.
        notes: The remarks of the last `predict`, each with the ids that it is true of.
    """

    def __init__(self, ensemble: Ensemble) -> None:
        model = ensemble.model
        self.id, self.folder, self.classes = model.id, ensemble.folder, list(model.classes)
        self.members, self.caveats = [member.folder for member in model.members], list(model.caveats)
        self.failed: dict[str, str] = {}
        self.notes: dict[str, list[str]] = {}
        self._ensemble = ensemble

    def predict(self, samples: Any, meta: pd.DataFrame | None = None) -> Any:
        """Gives the mean of the members' probabilities.

        Args:
            samples: A path or a list of paths, as `harness predict` takes them. Or a part of a fold, such as
                `fold.test`. Or arrays like that part's `x` or `samples`.
            meta: For a model that uses them, `age` and `sex`, or a nodule's `pixel_spacing` and `slice_thickness`.
                With arrays it has a row for each sample, in order. With paths its index, or a column `id`, names them.

        Returns:
            For paths or a part, a DataFrame laid out as a predictions file, with the ids as its index. A sample that
            cannot be predicted is left out, and is named in a warning and in `failed`. For arrays, an array of
            samples × classes, in which such a sample is NaN.

        Raises:
            InputError: If the samples have the wrong shape, or none of them can be predicted.

        Examples:
            >>> _ = harness.run("smoke", only="ecg/prior", out="runs/smoke")
            >>> test = harness.load("ecg", synthetic=True)[0].test
            >>> with harness.load_model("runs/smoke/models/ecg/prior") as model:
            ...     model.predict(test.x).shape, list(model.predict(test))
            ((40, 5), ['NORM', 'STTC', 'CD', 'MI', 'HYP'])
        """
        if not isinstance(meta, pd.DataFrame | None):
            raise InputError(f"`meta` must be a DataFrame, not {type(meta).__name__}.")
        samples = list(samples) if isinstance(samples, Iterator) else samples
        with user_call():
            if paths := _as_paths(samples):
                found = self._of_files(paths, {} if meta is None else meta_by_id(meta))
            elif isinstance(samples, Part):
                table = samples.meta if meta is None and self._ensemble.uses else meta
                found = self._of_arrays(samples.samples, samples.ids.tolist(), table)
            else:
                rows = [f"row {row}" for row in range(_count(samples))]
                found = self._of_arrays(samples, rows, meta).reindex(rows)[self.classes]
            if self.failed and not found[self.classes].notna().any(axis=None):
                causes = [f"{name}: {cause}" for name, cause in self.failed.items()]
                raise InputError(f"No sample can be predicted. {some(causes, most=3, separator='; ')}.")
            return found if paths or isinstance(samples, Part) else found.to_numpy(copy=True)

    def close(self) -> None:
        """Frees the members' memory. A later `predict` loads them again."""
        self._ensemble.worker.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        count = f"{len(self.members)} member{'s' * (len(self.members) > 1)}"
        return f"<KeptModel {self.id}: {'; '.join([count, *self.caveats])}>"

    def _of_files(self, paths: Sequence[Path], meta: GivenMeta) -> pd.DataFrame:
        findings = Findings()
        return self._predicted(self._ensemble.task.read_files(paths, findings, meta), findings)

    def _of_arrays(self, given: Any, ids: list[str], table: pd.DataFrame | None) -> pd.DataFrame:
        findings, meta = Findings(), {} if table is None else meta_by_id(table, ids)
        samples = self._ensemble.task.read_arrays(given, self._ensemble.axes, ids, findings, meta)
        return self._predicted(samples, findings)

    def _predicted(self, samples: Iterable[Sample], findings: Findings) -> pd.DataFrame:
        frame = self._ensemble.predict(samples, findings)
        self.failed, self.notes = findings.damaged, findings.notes
        warn_of_remarks(findings)
        for name, cause in self.failed.items():
            log.warning("Not predicted: %s: %s.", name, cause.rstrip("."))
        return frame


def warn_of_remarks(findings: Findings) -> None:
    for remark, names in findings.notes.items():
        log.warning("%s: %s.", remark, some(names, most=_MOST_NAMED))


def load_model(
    path: PathLike,
    *,
    fold: int | str | None = None,
    seed: int | None = None,
    backend: str | None = None,
    device: str | None = None,
) -> KeptModel:
    """Opens a model that a run has kept, and checks its files. Predicting runs its code, so it must be one you trust.

    Args:
        path: Its folder, `<run>/models/<experiment id>`, or a copy of that. Or the folder of one member inside it.
        fold: Use only the members of this fold, such as 3 or "fold-3".
        seed: Use only the members with this seed.
        backend: "jax" or "tensorflow", for a Keras model. By default KERAS_BACKEND, or the one that trained it.
        device: "auto", "cpu" or "gpu". By default HARNESS_DEVICE, or else "auto".

    Returns:
        The model, whose `predict` gives the mean over its members.

    Raises:
        InputError: If the folder is no model, or is incomplete, damaged or edited.

    Examples:
        >>> _ = harness.run("smoke", only="ecg/prior", out="runs/smoke")
        >>> harness.load_model("runs/smoke/models/ecg/prior")
        <KeptModel ecg/prior: 1 member; synthetic data...>
    """
    with user_call():
        folder, model = find_model(as_path(path))
        model = _with_only(model, fold, seed)
        require_intact(folder, model)
        kept_weights(folder / CODE / model.entry, folder)
        if model.caveats:
            log.warning("%s does not come from a full run on the real data: %s.", model.id, "; ".join(model.caveats))
        return KeptModel(Ensemble(folder, model, backend, device or os.environ.get("HARNESS_DEVICE") or "auto"))


@dataclass(frozen=True)
class Predicted:
    """What `predict_files` did. The last four are as in `KeptModel`."""

    # None if no sample could be predicted. Nothing is written then.
    out: Path | None
    predicted: int
    members: list[str]
    caveats: list[str]
    failed: dict[str, str]
    notes: dict[str, list[str]]


def predict_files(
    model: PathLike, inputs: Sequence[PathLike], out: PathLike, meta: PathLike | None = None, **options: Any
) -> Predicted:
    """Writes a predictions file, as `harness predict` does.

    Args:
        model: As the `path` of `load_model`.
        inputs: Files and folders of samples.
        out: The file to write. It replaces only an earlier predictions file.
        meta: A CSV file with a column `id`, and those of `KeptModel.predict`'s `meta`.
        **options: The keywords of `load_model`.

    Returns:
        How many samples were predicted, which were not, and any remarks.

    Examples:
        >>> predict_files("runs/mine/models/ecg/mine", ["records"], "predictions.csv").failed
        {'records/JS01052.hea': 'its header is not valid WFDB: ...'}
    """
    with user_call(), load_model(model, **options) as kept:
        paths, target, tables = list(map(as_path, inputs)), as_path(out), [as_path(meta)] if meta else []
        known = meta_by_id(read_meta(tables[0])) if tables else {}
        require_writable(target, paths + tables, kept.folder)
        if count := len(frame := kept._of_files(paths, known)):
            write_predictions(frame, target)
        return Predicted(target if count else None, count, kept.members, kept.caveats, kept.failed, kept.notes)


def _with_only(model: Model, fold: int | str | None, seed: int | None) -> Model:
    members = model.members
    if fold is not None:
        names = dict.fromkeys(member.spec.split for member in members)
        if not (members := [member for member in members if member.spec.split in (str(fold), f"fold-{fold}")]):
            raise InputError(f"{model.id}: {unknown('fold', fold, names)}")
    if seed is not None:
        seeds = dict.fromkeys(member.spec.seed for member in members)
        if not (members := [member for member in members if member.spec.seed == seed]):
            raise InputError(f"{model.id}: {unknown('seed', seed, seeds)}")
    return model.model_copy(update={"members": members})


def _as_paths(given: Any) -> list[Path]:
    """It is empty if what was given is something else."""
    if isinstance(given, str | os.PathLike):
        return [as_path(given)]
    is_list = isinstance(given, list | tuple) and all(isinstance(item, str | os.PathLike) for item in given)
    return list(map(as_path, given)) if is_list else []


def _count(given: Any) -> int:
    if isinstance(given, Nodule) or not (isinstance(given, list | tuple) or getattr(given, "shape", None)):
        raise InputError(f"Give an array or a list of samples, or a list of paths, not {type(given).__name__}.")
    return len(given)
