"""Writes and reads what a trial has learnt: its model's weights and its fitted `preprocess`."""

import tempfile
import traceback
from pathlib import Path

from harness.core.errors import is_disk_full, summary
from harness.training.entry_model import EntryModel
from harness.training.job import SavedModel


def save(model: EntryModel) -> SavedModel:
    """A model that cannot be saved still has its score, so that is no error."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        try:
            model.trainer.save(folder)
            if model.preprocess:
                model.preprocess.save(folder)
        except Exception as error:
            if isinstance(error, OSError) and is_disk_full(error):
                raise
            traceback.print_exc()
            return SavedModel(model.spec.key, {}, summary(error))
        return SavedModel(model.spec.key, {path.name: path.read_bytes() for path in folder.iterdir()})


def load(model: EntryModel, folder: Path) -> None:
    model.trainer.load(folder)
    if model.preprocess:
        model.preprocess.load(folder)
