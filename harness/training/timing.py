"""Times a trial's training in a worker, without its start-up and compilation."""

import time

from harness.records.trial import Trial
from harness.training import worker
from harness.training.engines import Stage
from harness.training.job import Job, WorkerEvent


def timed_trial(job: Job, stage: Stage) -> tuple[Trial, float]:
    """The trial, and the seconds that its last epoch took. The job has to train all of its `max_epochs`, 2 or more."""
    assert job.spec.max_epochs
    epochs, trials, reached = job.spec.max_epochs, list[Trial](), dict[float, float]()

    def report(event: WorkerEvent) -> None:
        if isinstance(event, Trial):
            trials.append(event)
        elif isinstance(event, float):
            reached[round(event * epochs, 6)] = time.perf_counter()

    worker.train([job], 1, stage, None, report)
    if trials[0].status != "done":
        raise FloatingPointError("Its loss or predictions are not finite.")
    return trials[0], reached[epochs] - reached[epochs - 1]
