"""Writes and reads what a trial has learnt: its model's weights and its fitted `preprocess`."""

import tempfile
import traceback
from pathlib import Path
from typing import TYPE_CHECKING

from harness.core.errors import BrokenRuleError, is_disk_full, summary
from harness.training.entries.entry_model import EntryModel
from harness.training.job import SavedModel
from harness.training.kept.reloading import require_same_when_reloaded
from harness.training.kept.seen import write_seen

if TYPE_CHECKING:
    from harness.training.worker import TrialContext


def save(context: "TrialContext") -> SavedModel:
    """A model that cannot be saved still has its score, so that is no error."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        try:
            context.trainer.save(folder)
            if context.preprocess:
                context.preprocess.save(folder)
            write_seen(context.job, folder)
            require_same_when_reloaded(context)
        except Exception as error:
            if isinstance(error, OSError) and is_disk_full(error):
                raise
            traceback.print_exc()
            return SavedModel(
                context.spec.key, {}, str(error) if isinstance(error, BrokenRuleError) else summary(error)
            )
        return SavedModel(context.spec.key, {path.name: path.read_bytes() for path in folder.iterdir()})


def load(model: EntryModel, folder: Path) -> None:
    model.trainer.load(folder)
    if model.preprocess:
        model.preprocess.load(folder)
