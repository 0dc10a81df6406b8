from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from harness.experiments.study import EntryProfile
from harness.records.trial import Probabilities, Provenance, Trial
from harness.runner import context
from harness.runner.context import RunConfig, RunContext
from harness.search.space import Dimension, Space

ORIGIN = Provenance(engine="fit", backend="jax", precision="float32", device="a CPU", settings={}, versions={})


@pytest.fixture
def studies(entry, write, monkeypatch):
    """Those of a matrix on `ecg`. Its entry has 9 epochs and one choice, `a`, from 0 to 8, and is never built."""

    def of(matrix, code="# Never run.\n"):
        values = list(range(9))
        config = {"name": "a", "default": 0, "conditions": [], "values": values, "ordered": True}
        profile = EntryProfile(Space([Dimension("a", "Choice", config, 0, values)]), 1, 1, 32, 9)

        def profiled(experiment, *_):
            return replace(profile, space=profile.space.narrowed(experiment.hyperparameters))

        monkeypatch.setattr(context, "profile_entry", profiled)
        entry("mine", code, "ecg")
        path = write("m.yaml", f"{{tracks: ecg, entries: mine, {matrix}}}")
        with closing(RunContext(RunConfig(str(path)))) as opened:
            return opened.studies(may_read_data=False)

    return of


@pytest.fixture
def invented(noisy):
    """A trial whose AUC rises with `skill`."""

    def trial(study, point, split, skill, stop=None, epochs=9):
        made = {part: Probabilities.of(noisy(skill)(truth.array())) for part, truth in split.held_out.items()}
        history = {"loss": np.ones(min(stop or epochs, epochs)).tolist()}
        spec = study.spec(point, split, stop)
        return Trial(spec=spec, status="done", predictions=made, history=history, provenance=ORIGIN, seconds=1)

    return trial
