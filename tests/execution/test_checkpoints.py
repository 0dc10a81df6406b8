import numpy as np

from harness.core.files import BENCHMARKS
from harness.execution.checkpoints import Checkpoints
from harness.tasks import get_track
from harness.training.job import Checkpoint, Job


def test_a_cut_checkpoint_is_named_and_its_trial_starts_again(make_result, noisy, tmp_path, caplog):
    spec = make_result("lung", "area", noisy(1)).evaluation[0].spec
    job = Job.of(spec, BENCHMARKS / "entries/area", get_track("lung").scored_splits[spec.split])
    checkpoints = Checkpoints(tmp_path)
    checkpoints.save(Checkpoint(spec.key, {"weights": np.arange(99)}, {"history": {"loss": [2, 1]}}, 5), "stage")
    assert checkpoints.attach(job, "stage").epochs_done == 2
    [path] = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-100])
    assert checkpoints.attach(job, "stage").resume is None
    assert "is damaged" in caplog.text
