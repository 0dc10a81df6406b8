"""The columns and further targets that an entry has declared, for one split."""

from threading import Lock

import numpy as np
import pandas as pd
from cachetools import LRUCache, cached

from harness.core.declarations import Declarations
from harness.core.errors import InputError, some
from harness.core.files import digest
from harness.data.splits import Split
from harness.tasks.base import Task
from harness.tasks.preparation import sample_table_of


# All the trials of a split share them.
@cached(
    LRUCache(maxsize=64),
    key=lambda task, data, split, declared: digest(task.name, data, split.digest, declared.uses, declared.targets),
    lock=Lock(),
)
def declared_data(
    task: Task, data: str, split: Split, declared: Declarations
) -> tuple[pd.DataFrame | None, pd.DataFrame | None]:
    """By id: its columns for all parts, and its targets for the training part alone. Each is None if undeclared."""
    if not (declared.uses or declared.targets):
        return None, None
    table, ids = sample_table_of(task, data), [name for part in split.parts.values() for name in part.ids]
    if unlisted := pd.Index(ids).difference(table.index).tolist():
        raise InputError(
            f"{some(declared.uses + declared.targets)}: that is known for the benchmark's own samples, but not for "
            f"{some(unlisted)}. Prepare the {task.name} data without --rule, or take it out of entry.yaml."
        )
    labels = [task.target_labels(target, table.loc[split.train.ids]) for target in declared.targets]
    targets = pd.DataFrame(np.hstack(labels), split.train.ids) if labels else None
    return table.loc[ids, declared.uses] if declared.uses else None, targets
