from contextlib import closing
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import pytest

from harness.core.entries import Source
from harness.execution.workers import Call, Workers
from harness.experiments.data import open_track
from harness.records.trial import Trial, TrialSpec
from harness.tasks import get_track
from harness.training.engines import Engine
from harness.training.job import Checkpoint, Job, SavedModel


@pytest.fixture(scope="session")
def tracks():
    return cache(lambda name: open_track(get_track(name), synthetic=True, data=None, may_read=True))


@pytest.fixture
def job(tracks, entry):
    def make(
        code, task="lung", seed=0, max_epochs=None, name="mine", point=None, samples=None, fold=0, slices=5, declared=""
    ):
        data, folder = tracks(task), entry(name, code, task, declared)
        split = data.search_folds[fold].search.with_at_most(samples)
        spec = TrialSpec(
            task=task,
            entry_source=Source.of(folder).hash,
            hyperparameters=point or {},
            axes={"strategy": "alternating", "slices": slices} if task == "lung" else {},
            data=data.fingerprint,
            split=split.name,
            split_digest=split.digest,
            max_epochs=max_epochs,
            seed=seed,
        )
        return Job.of(spec, folder, split)

    return make


@pytest.fixture
def trained(tmp_path, monkeypatch):
    """Trains a job in this process, in tmp_path. It gives the trial, its checkpoints and its model's folder."""
    from harness.training import worker

    monkeypatch.chdir(tmp_path)

    def train(job, engine="fit"):
        events, folder = [], tmp_path / "saved" / job.spec.key
        sent = replace(job, saves_model=True, output_folder=tmp_path / "logs")
        worker.train([sent], 1, Engine(engine, "jax").stages()[0], None, events.append)
        trial = events[-1]
        for saved in (event for event in events if isinstance(event, SavedModel)):
            assert saved.error is None
            folder.mkdir(parents=True, exist_ok=True)
            for name, content in saved.files.items():
                (folder / name).write_bytes(content)
        checkpoints = [event for event in events if isinstance(event, Checkpoint)]
        return SimpleNamespace(trial=trial, checkpoints=checkpoints, folder=folder, job=job, predictions=_of(trial))

    return train


def _of(trial):
    return trial.predictions["validation"].array()


@pytest.fixture
def reloaded():
    """What a model that `trained` has saved predicts for the validation part, once it is loaded into a new build."""
    from harness.data.prepared import Prepared
    from harness.training import worker
    from harness.training.entries.entry_model import EntryModel
    from harness.training.kept import saving

    def predict(run):
        job, data = run.job, Prepared(run.job.spec.task, run.job.spec.data)
        with worker.open_entry(job.entry_folder, job.spec) as module:
            saving.load(model := EntryModel(module, job.spec, job.task, job.classes), run.folder)
            samples = job.task.samples(data.arrays(), data.ids.get_indexer(job.validation.ids))
            return model.probabilities(model.preprocessed(model.prepared(samples)))

    return predict


class Training:
    """Trains in real workers. A way is "fast", or a backend of the plain engine."""

    def __init__(self, workers, logs):
        self.workers, self.logs = workers, logs

    def __call__(self, way, job):
        return self.together([job], 1, way=way)[0]

    def together(self, jobs, width, precision="float32", way="fast"):
        events = []
        self.call(way, "worker:train", jobs, width, self.stage(way, precision), None, on_event=events.append)
        self.checkpoints = [event for event in events if isinstance(event, Checkpoint)]
        trials = {event.spec.key: event for event in events if isinstance(event, Trial)}
        return [trials[job.spec.key] for job in jobs]

    def stage(self, way, precision="float32"):
        if way == "fast":
            return Engine("fast", "jax", precision).stages()[0]
        [stage] = Engine("fit", way).stages()
        # On JAX, the engines share one worker and its compilation cache.
        return replace(stage, environment=self.stage("fast").environment) if way == "jax" else stage

    def call(self, way, function, *arguments, on_event=None):
        call = Call(f"harness.training.{function}", arguments, self.stage(way).environment, self.logs / way)
        return self.workers.run(call, on_event)


def training(tmp_path_factory):
    with closing(Workers()) as workers:
        yield Training(workers, tmp_path_factory.mktemp("logs"))


trainer = pytest.fixture(training, scope="session", name="trainer")
# A worker keeps the cores that it started with, so tests that take them all need workers of their own.
separate_trainer = pytest.fixture(training, scope="session", name="separate_trainer")
