"""Streams samples through a kept model, a batch at a time, and marks those that its members have learnt from."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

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


class Ensemble:
    def __init__(self, folder: Path, model: Model, backend: str | None, device: str) -> None:
        self.folder, self.model, self.task = folder, model, get_task(model.task)
        self.axes = model.members[0].spec.axes
        self.worker = MemberWorker(folder, model, backend, device)
        self.uses = read_declarations(folder / CODE / model.entry).uses

    def predict(self, samples: Iterable[Sample], findings: Findings) -> pd.DataFrame:
        """A row for each sample that can be predicted, by id. `findings` gets the others, and any remarks."""
        totals: dict[str, Array] = {}
        counts, seen = Counter[str](), dict[str, str]()
        windows = ((sample, window) for sample in self._complete(samples, findings) for window in sample.windows)
        while batch := list(islice(windows, _BATCH)):
            answers = self.worker.predict([(window, sample.meta) for sample, window in batch])
            for (sample, _), answer, part in zip(batch, answers, self._seen_in(batch), strict=True):
                if isinstance(answer, str):
                    findings.damaged[sample.id] = answer
                else:
                    totals[sample.id] = totals.get(sample.id, 0) + answer
                    counts[sample.id] += 1
                    seen |= {sample.id: part} if part else {}
        ids = [name for name in totals if name not in findings.damaged]
        means = np.array([totals[name] / counts[name] for name in ids]).reshape(len(ids), len(self.model.classes))
        frame = pd.DataFrame(means, pd.Index(ids, dtype=str, name="id"), list(self.model.classes))
        for name in (name for name in ids if name in seen):
            findings.note(name, f"The model has seen it in {seen[name]}, so this is no test prediction")
        return frame.assign(**{SEEN_IN: [seen.get(name, "") for name in ids]}) if seen else frame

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

    def _seen_in(self, batch: Sequence[tuple[Sample, Mapping[str, Array]]]) -> Iterator[str | None]:
        by_digest, by_id = self._seen
        for sample, window in batch:
            [values] = self.task.inputs(self.task.samples(window, np.arange(1)), self.axes)
            yield by_digest.get(input_digest(values)) or by_id.get(sample.benchmark_id or "")

    @cached_property
    def _seen(self) -> tuple[dict[str, str], dict[str, str]]:
        """The part that any member had a sample in, by the sample's digest and by its id. Training counts first."""
        by_digest: dict[str, str] = {}
        by_id: dict[str, str] = {}
        for row in (row for member in self.model.members for row in read_seen(self.folder / member.folder)):
            for parts, key in ((by_digest, row["digest"]), (by_id, row["id"])):
                if parts.get(key) != "training":
                    parts[key] = row["part"]
        # Made-up records are numbered like real ones.
        return by_digest, {} if "synthetic data" in self.model.caveats else by_id
