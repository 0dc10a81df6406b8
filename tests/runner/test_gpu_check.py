import numpy as np
import pytest

from harness.core.files import BENCHMARKS
from harness.experiments.data import open_track
from harness.records.trial import Probabilities, Provenance, Trial
from harness.runner import gpu_check
from harness.runner.doctor import Backend, Diagnosis
from harness.tasks import main_track


@pytest.fixture
def diagnosis(monkeypatch):
    """tests/runner/test_doctor.py has the real one."""
    found = Diagnosis("a machine", [], {"jax": Backend("0.1", ["a device"], [True])})
    monkeypatch.setattr(gpu_check, "diagnose", lambda *arguments: found)
    return found


@pytest.mark.slow
def test_both_engines_are_compared_and_timed_on_a_cpu(command, diagnosis, monkeypatch, tmp_path):
    small = gpu_check.NETWORKS["rnc1"]
    monkeypatch.setitem(gpu_check.NETWORKS, "rnc1", small._replace(point=small.point | {"conv1": 2}))
    found = command("gpu-check", "--only", "rnc1", "--device", "cpu", "--out", tmp_path)
    report = (tmp_path / "report.md").read_text()
    [row] = found["networks"]
    assert found["problems"] == [] and "No problem found." in report and "jax 0.1 computes on a device" in report
    assert max(row["loss_difference"], row["prediction_difference"]) < 1e-4
    assert f"{row['milliseconds']['fit'] / row['milliseconds']['fast']:.1f}x" in report
    assert str(tmp_path) not in report


@pytest.mark.parametrize(("loss", "prediction", "agree"), [(1.005, 0.505, True), (1.02, 0.5, False), (1, 0.52, False)])
def test_engines_that_differ_are_a_problem(loss, prediction, agree):
    data = open_track(main_track("ecg"), True, None, may_read=True)
    spec = gpu_check.timing_job(BENCHMARKS / "entries/ribeiro", gpu_check.NETWORKS["ribeiro"], data, 2, 1).spec
    origin = Provenance(engine="fast", backend="jax", precision="float32", device="", settings={}, versions={})

    def trial(loss, prediction):
        predictions = {"test": Probabilities.of(np.full((2, 5), prediction))}
        return Trial(spec=spec, status="done", history={"loss": [2, loss]}, predictions=predictions, provenance=origin)

    problems = gpu_check._compare_results(gpu_check.Comparison("ribeiro", 1), trial(loss, prediction), trial(1, 0.5))
    assert (problems == []) == agree


def test_a_missing_gpu_is_reported_and_an_unknown_network_refused(command, diagnosis, tmp_path):
    diagnosis.problems.append("The card is too old.")
    command("gpu-check", "--device", "gpu", "--out", tmp_path, code=1)
    report = (tmp_path / "report.md").read_text()
    assert "Problem: The card is too old." in report and "A GPU was asked for, but jax finds none." in report
    assert "Did you mean 'ribeiro'" in command("gpu-check", "--only", "ribero", code=2)["error"]
