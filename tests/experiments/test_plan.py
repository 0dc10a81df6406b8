"""`plan --measure` on a simulated machine, whose true times are known."""

from contextlib import closing
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from harness.api import runs
from harness.cli import app
from harness.core.files import BENCHMARKS
from harness.execution.devices import Device
from harness.experiments.plan import plan_studies
from harness.experiments.throughput import Throughput, TrialTime, remember_throughput
from harness.records.trial import Provenance, Trial
from harness.runner import measure
from harness.runner.context import RunConfig, RunContext

ORIGIN = Provenance(engine="fast", backend="jax", precision="float32", device="simulated", settings={}, versions={})


class SimulatedScheduler:
    """One worker. A trial takes 2 s and 1 ms a sample to start, and then 0.5 s and 3 ms a sample for each epoch."""

    def __init__(self, has_epochs):
        self.executor = SimpleNamespace(capacity=lambda: 1, devices=lambda: [Device(1, 0)])
        self.now, self._has_epochs, self._compiled = 0.0, has_epochs, set()

    def train(self, jobs, widest_kernel, on_progress):
        [job] = jobs
        samples, epochs = len(job.train.ids), job.spec.max_epochs * self._has_epochs
        self.now += 2 + 1e-3 * (samples + len(job.validation.ids) + len(job.test_ids))
        self.now += 7 * (self._has_epochs and samples not in self._compiled)
        self._compiled.add(samples)
        for epoch in range(epochs):
            self.now += 0.5 + 3e-3 * samples
            on_progress(job, (epoch + 1) / epochs)
        return [Trial(spec=job.spec, status="done", history={"loss": [1.0] * epochs}, provenance=ORIGIN)]


@pytest.fixture
def planned(write, tmp_path, empty_cache):
    """The seconds that a matrix is planned to take, once `measured(study)` has been remembered."""

    def plan(matrix, measured):
        with closing(RunContext(RunConfig(str(write("m.yaml", matrix)), out=tmp_path))) as context:
            studies = context.studies(may_read_data=False)
        remember_throughput(studies[0], context.engine, measured(studies[0]))
        return sum(row.seconds for row in plan_studies(studies, context.stored, context.engine).values())

    return plan


@pytest.mark.parametrize(
    ("matrix", "epochs"), [("{tracks: ecg, entries: prior}", 0), ("{tracks: ecg, entries: ribeiro}", 40)]
)
def test_measuring_tells_starting_preparing_and_epochs_apart(planned, monkeypatch, matrix, epochs):
    scheduler = SimulatedScheduler(bool(epochs))
    monkeypatch.setattr(measure, "time", SimpleNamespace(perf_counter=lambda: scheduler.now))
    seconds = planned(matrix, lambda study: measure.measure_throughput(study, scheduler))
    # PTB-XL has 21,388 labelled records, of which 17,084 train.
    assert seconds == pytest.approx(2 + 21.388 + epochs * (0.5 + 3 * 17.084), rel=0.01)


def test_the_folds_of_one_point_take_as_long_as_they_do_when_stepped_together(planned):
    found = Throughput(TrialTime(0, 0, 8), TrialTime(0, 0, 4), together=TrialTime(0, 0, 1.5), device="simulated")
    assert planned("{tracks: lung, entries: rnc1}", lambda study: found) == pytest.approx(10 * 1.5)


@pytest.mark.parametrize(
    ("matrix", "seconds"),
    [
        ("limits: {folds: 1}", 8),
        ("seeds: [0, 1, 2, 3]", 40 * 1),
        ("search: {method: tpe, trials: 6, initial: 2}, limits: {folds: 1}", 5 * (8 + 3)),
    ],
)
def test_a_run_is_as_long_as_its_work_or_its_longest_chain(planned, matrix, seconds):
    """Eight workers get through a trial a second, but one trial takes eight."""
    found = Throughput(TrialTime(0, 0, 8), TrialTime(0, 0, 1), oracle_seconds={"tpe": 3}, workers=8, device="simulated")
    assert planned(f"{{tracks: lung, entries: rnc1, {matrix}}}", lambda study: found) == pytest.approx(seconds)


def test_plan_says_what_it_does_not_know_and_counts_every_kept_file(write, tmp_path, empty_cache):
    matrix = write("m.yaml", "{tracks: ecg, entries: [prior, ribeiro], seeds: [0, 1]}")
    shown = CliRunner().invoke(app, ["plan", str(matrix), "--out", str(tmp_path)]).output
    assert "The time to train ecg/prior is unknown" in shown and "fitted for ecg/prior, whose size" in shown
    first, second, network, _ = runs.plan(matrix, None, tmp_path, None, None, False, None).experiments
    assert (first.seconds_known, network.seconds_known, network.model_bytes_known) == (False, True, True)
    # Each of 19,230 records in folds 1 to 9 has a line of about 31 bytes. The entry is kept once.
    assert second.model_bytes == pytest.approx(19_230 * 31, rel=0.03)
    assert first.model_bytes - second.model_bytes == (BENCHMARKS / "entries/prior/model.py").stat().st_size
