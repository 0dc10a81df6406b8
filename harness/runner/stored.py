"""Finds the stored trials that a run may reuse, including those that an earlier release stored."""

import logging
import threading
from contextlib import suppress

from harness.runner.study import Study
from harness.runner.workers import CallFailedError, RefusedError
from harness.runner.workspace import Workspace
from harness.tasks.splits import Split
from harness.training.backends import NO_GPU, environment
from harness.training.job import Job
from harness.trial import Trial, TrialSpec

log = logging.getLogger(__name__)


class StoredTrials:
    """Threads may share it."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.store, self.engine = workspace, workspace.store, workspace.engine
        self._leaks: dict[str, bool] = {}
        self._checking = threading.Lock()

    def find(self, study: Study, spec: TrialSpec) -> Trial | None:
        """It changes nothing, and runs no entry."""
        return self._get(spec) or self._earlier(study, spec)

    def take(self, study: Study, spec: TrialSpec, split: Split) -> Trial | None:
        """An earlier release's trial is also stored under today's key, so that it outlives edits to comments."""
        if trial := self._get(spec):
            return trial
        if (trial := self._earlier(study, spec)) and not self._has_leaky_inputs(study, spec, split):
            self.store.put(trial)
            return trial
        return None

    def _get(self, spec: TrialSpec) -> Trial | None:
        return self.store.get(spec, self.engine.accepts, prefer=self.engine.trainer)

    def _earlier(self, study: Study, spec: TrialSpec) -> Trial | None:
        bytes_hash = study.cell.entry.facts.bytes_hash
        if bytes_hash in (None, spec.entry_source):
            return None
        trial = self._get(spec.model_copy(update={"entry_source": bytes_hash}))
        return trial.model_copy(update={"spec": spec}) if trial else None

    def _has_leaky_inputs(self, study: Study, spec: TrialSpec, split: Split) -> bool:
        """Earlier releases did not check that. It is checked once for each experiment."""
        name, workspace = study.cell.experiment.stem, self.workspace
        job, settings = Job.of(spec, study.cell.entry.folder, split), environment(self.engine.backend) | NO_GPU
        with self._checking:
            if name not in self._leaks:
                self._leaks[name], output = False, workspace.out / "logs" / f"{spec.key}.inputs.log"
                # Any other failure is no reason to give up a finished trial.
                with suppress(CallFailedError):
                    try:
                        workspace.workers.call(settings, "harness.training.inspection:check_inputs", (job,), output)
                    except RefusedError:
                        self._leaks[name] = True
                        log.warning("%s breaks a rule, so its stored trials are not reused.", study.cell.experiment.id)
            return self._leaks[name]
