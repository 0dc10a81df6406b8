"""Checks a data set's folder, prepares its records, and makes its track."""

import logging
import os
from pathlib import Path

from harness.core.documents import read_document
from harness.core.errors import InputError
from harness.core.files import locked, write_atomically
from harness.data.splits import labelled_ids
from harness.records.dataset import Dataset
from harness.tasks.base import Track
from harness.tasks.own.description import DATASET_FILE, Description
from harness.tasks.own.folds import KEPT_FOLDS, KeptFolds, folds_of, require_both_labels
from harness.tasks.own.labels import read_labels
from harness.tasks.own.records import Records
from harness.tasks.own.track import own_track
from harness.tasks.registry import get_task

log = logging.getLogger(__name__)


def open_folder(folder: Path) -> Track:
    """The quick checks come first, and folds are kept only once every check has passed."""
    if os.environ.get("HARNESS_PUBLIC"):
        raise InputError(
            "HARNESS_PUBLIC says that this run's logs and results are published, so it reads no data of your own."
        )
    about = read_document(folder / DATASET_FILE, Description)
    task, path = get_task(about.task), folder / about.labels.replace("\\", "/")
    if not path.is_file():
        raise InputError(f"{folder / DATASET_FILE}: labels: there is no file {path}. Paths start at that folder.")
    records = Records(task, folder)
    if not os.access(records.cache if records.cache.exists() else folder, os.W_OK):
        raise InputError(
            f"{folder} cannot be written, but its folds and prepared arrays are kept there. Put {DATASET_FILE}, the "
            "labels and a link to the records into a folder of your own."
        )
    if not (ignore := records.cache / ".gitignore").exists():
        write_atomically(ignore, "*\n")
    labels = read_labels(path, about.classes, task.record_columns, records)
    require_both_labels(labels)
    with locked(records.cache):
        kept = KeptFolds(folder / KEPT_FOLDS)
        kept.read(records)
        folds = folds_of(labels, about.folds, kept)
        prepared, known = records.prepare(labels.table.index.tolist(), labels.meta)
        kept.write()
    if not labels.has_patients:
        log.warning("%s has no column `patient`, so each record counts as another patient.", path)
    dataset = Dataset(
        kind=task.kind,
        classes=labels.classes,
        data=prepared.fingerprint,
        samples=labelled_ids(labels.table, labels.classes),
        folds=folds.tolist(),
        meta={column: [row.get(column) for row in known] for column in sorted(set().union(*known))},
    )
    return own_track(about.name, dataset.version, dataset, records.cache)
