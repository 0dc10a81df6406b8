"""Streams samples through a kept model, a batch at a time, and marks those that its members have learnt from."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.core.entries import read_declarations
from harness.core.errors import InputError
from harness.core.interface import Array
from harness.data.outside import Findings, Sample
from harness.prediction.members import MemberWorker
from harness.records.model import CODE, Model
from harness.scoring.predictions_file import SEEN_IN
from harness.tasks import get_task
from harness.training.kept.seen import input_digest, read_seen

# Windows in one call. A multiple of the usual batch sizes, so that only the last call has another shape to compile.
_BATCH = 256
# A sample that a member had in both, under two names, counts as the later.
_PARTS = ("", "validation", "training")


class Answer(NamedTuple):
    # Members × classes.
    probabilities: Array
    # The part that each member had the sample in, or "".
    seen_in: list[str]


class Ensemble:
    def __init__(self, folder: Path, model: Model, backend: str | None, device: str) -> None:
        self.folder, self.model, self.task = folder, model, get_task(model.task)
        self.axes, self.code = model.members[0].spec.axes, folder / CODE / model.entry
        self.worker = MemberWorker(folder, model, backend, device)
        self.uses = read_declarations(self.code).uses

    def predict(self, samples: Iterable[Sample], findings: Findings) -> pd.DataFrame:
        """The members' mean for each sample that can be predicted, by id. `findings` gets the rest, and any remarks."""
        means, seen = {}, {}
        for name, answer in self.answers(samples, findings):
            means[name], seen[name] = answer.probabilities.mean(axis=0), max(answer.seen_in, key=_PARTS.index)
            if seen[name]:
                findings.note(name, f"The model has seen it in {seen[name]}, so this is no test prediction")
        values = np.reshape(list(means.values()), (len(means), len(self.model.classes)))
        frame = pd.DataFrame(values, pd.Index(list(means), dtype=str, name="id"), list(self.model.classes))
        return frame.assign(**{SEEN_IN: list(seen.values())}) if any(seen.values()) else frame

    def answers(self, samples: Iterable[Sample], findings: Findings) -> Iterator[tuple[str, Answer]]:
        """What each member says of each sample that can be predicted, as the mean over the sample's windows."""
        for name, windows in groupby(self._by_window(samples, findings), itemgetter(0)):
            _, outputs, keys = zip(*windows, strict=True)
            if causes := [output for output in outputs if isinstance(output, str)]:
                findings.damaged[name] = causes[0]
            else:
                parts = [[seen.get(key, "") for key in chain(*keys)] for seen in self._seen]
                yield name, Answer(np.mean(outputs, axis=0), [max(found, key=_PARTS.index) for found in parts])

    def _by_window(
        self, samples: Iterable[Sample], findings: Findings
    ) -> Iterator[tuple[str, Array | str, tuple[str, str | None]]]:
        """Its sample's id, the members' output or why there is none, and the keys that `_seen` may have it under."""
        windows = ((sample, window) for sample in self._complete(samples, findings) for window in sample.windows)
        while batch := list(islice(windows, _BATCH)):
            outputs = self.worker.predict([(window, sample.meta) for sample, window in batch])
            for (sample, window), output in zip(batch, outputs, strict=True):
                [values] = self.task.inputs(self.task.samples(window, np.arange(1)), self.axes)
                yield sample.id, output, (input_digest(values), sample.benchmark_id)

    def _complete(self, samples: Iterable[Sample], findings: Findings) -> Iterator[Sample]:
        for sample in samples:
            if sample.is_partial and self.worker.has_prepare:
                raise InputError(
                    "This model makes its own inputs, from more than `x` holds. "
                    "Give it the part itself, as in predict(fold.test), or its `samples`."
                )
            if lacking := [name for name in self.uses if name not in sample.meta]:
                findings.damaged[sample.id] = f"the model needs its {' and '.join(lacking)}; give that with --meta"
            else:
                yield sample

    @cached_property
    def _seen(self) -> list[dict[str, str]]:
        """For each member, the part that it had a sample in, by the sample's digest and by its benchmark id."""
        # Made-up records are numbered like real ones.
        is_real, found = "synthetic data" not in self.model.caveats, []
        for member in self.model.members:
            rows = sorted(read_seen(self.folder / member.folder), key=lambda row: _PARTS.index(row["part"]))
            # The ids of a user's own data set are its records' names.
            known_as = (
                self.task.benchmark_id if member.spec.task == self.task.name else self.task.benchmark_id_of_record
            )
            by_id = {name: row["part"] for row in rows if is_real and (name := known_as(row["id"]))}
            found.append({row["digest"]: row["part"] for row in rows} | by_id)
        return found
