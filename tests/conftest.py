import gc
import json
import logging
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

# Hidden from the commands under test, but kept under another name for the processes of pytest-xdist.
REAL_DATA = os.environ.setdefault("HARNESS_TEST_DATA", os.environ.pop("HARNESS_DATA", ""))
# A run downloads data that is absent. Only the tests that have a server of their own switch that on.
os.environ["HARNESS_OFFLINE"] = "1"
# For the test modules that import Keras as they are collected.
os.environ["KERAS_BACKEND"] = "jax"
sys.dont_write_bytecode = True


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Whatever needs the real data or a database is slow."""
    for item in items:
        if {"real", "new_database"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """The commands under test choose their own backend."""
    del os.environ["KERAS_BACKEND"]


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    os.environ["HARNESS_CACHE"] = str(folder)
    return folder


@pytest.fixture(autouse=True)
def cores():
    """Beside other tests, a test gets one core. A run then starts one worker, and so imports Keras only once."""
    available = sorted(os.sched_getaffinity(0))
    if process := os.environ.get("PYTEST_XDIST_WORKER"):
        os.sched_setaffinity(0, {available[int(process.removeprefix("gw")) % len(available)]})
    yield available
    os.sched_setaffinity(0, available)


@pytest.fixture(autouse=True)
def frozen_heap():
    """As in a worker. Each trial collects garbage, which is slow among the libraries' objects."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def real():
    """Gives a path inside the real data, or skips the test."""

    def find(part):
        path = Path(REAL_DATA, part).absolute()
        if not (REAL_DATA and path.exists()):
            pytest.skip(f"needs {part} under HARNESS_DATA")
        return path

    return find


@pytest.fixture
def few_records(real, tmp_path, empty_cache):
    """PTB-XL's whole tables, with its first nine records."""
    folder = tmp_path / "data" / "ptbxl"
    (folder / "records100" / "00000").mkdir(parents=True)
    for path in [*real("ptbxl").glob("*.csv"), *real("ptbxl").glob("records100/00000/0000?_lr.*")]:
        shutil.copyfile(path, folder / path.relative_to(real("ptbxl")))
    return folder


@pytest.fixture(scope="session")
def pristine_scans(tmp_path_factory):
    from harness.tasks import get_task

    folder = tmp_path_factory.mktemp("scans")
    return folder, get_task("lung").synthesize(folder)


@pytest.fixture
def scans(pristine_scans, tmp_path, empty_cache):
    """Synthetic DICOM + XML to change at will, and their cohort."""
    return shutil.copytree(pristine_scans[0], tmp_path / "data" / "lidc"), pristine_scans[1]


@pytest.fixture
def registry(monkeypatch):
    """`harness.tasks`, which forgets what the test registers."""
    from harness import tasks

    for name in ("_tasks", "_tracks"):
        monkeypatch.setattr(tasks.registry, name, dict(getattr(tasks.registry, name)))
    return tasks


@pytest.fixture
def write(tmp_path):
    def write_file(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    return write_file


@pytest.fixture(scope="session")
def documented():
    """Gives the code under a heading of docs/development.md."""
    page = (Path(__file__).parents[1] / "docs/development.md").read_text()
    return lambda heading: page.partition(f"## {heading}\n")[2].partition("```python\n")[2].partition("```")[0]


@pytest.fixture
def entry(write):
    """Writes an entry where a matrix in tmp_path finds it."""

    def write_entry(name, code, task="lung", declared=""):
        write(f"entries/{name}/entry.yaml", f"name: {name}\ntasks: [{task}]\n{declared}")
        return write(f"entries/{name}/model.py", code).parent

    return write_entry


@pytest.fixture
def cli(tmp_path):
    """Runs the command in tmp_path with --json, and returns its answer, with its stderr under that key."""

    def run(*arguments, code=0):
        command = [sys.executable, "-m", "harness", *map(str, arguments), "--json"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return json.loads(done.stdout) | {"stderr": done.stderr}

    return run


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """As `cli`, but in this process, which saves the seconds that starting one takes."""
    from harness.cli import main

    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["harness", *map(str, arguments), "--json"])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert ended.value.code == code, err
        return json.loads(out) | {"stderr": err}

    log = logging.getLogger("harness")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(log, "handlers", [])
    yield run
    log.setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def noisy():
    """Gives predictions whose positives lie `shift` standard deviations above the negatives."""
    import numpy as np

    def predictor(shift, seed=0):
        rng = np.random.default_rng(seed)
        return lambda labels: 1 / (1 + np.exp(-(labels - 0.5) * shift - rng.normal(size=labels.shape)))

    return predictor


@pytest.fixture
def checked():
    """Results as a leaderboard sees them."""
    from harness.scoring.results import current_sources
    from harness.scoring.validity import check_results

    return lambda results: check_results(
        {f"{n:03}.json": result for n, result in enumerate(results)}, current_sources()
    )


@pytest.fixture
def board(checked):
    from harness.report.leaderboard import make_leaderboard

    return lambda results, verifications=None: make_leaderboard(checked(results), verifications or {})[0]


@pytest.fixture(scope="session")
def make_result():
    """A comparable result on a track's real folds, whose predictions are `predict(labels)`."""
    from harness.bundle import Result
    from harness.core.entries import Source
    from harness.core.files import BENCHMARKS
    from harness.records.experiment import Experiment, Limits, Search
    from harness.records.trial import Probabilities, Trial, TrialSpec
    from harness.tasks import get_task, get_track

    def make(track, entry, predict, point=None, data=None, parameters=None, **changes):
        task = get_task(get_track(track).task)
        shared = {
            "entry_source": Source.of(BENCHMARKS / "entries" / entry).hash,
            "axes": task.default_axes(),
            "seed": 0,
        }
        settings = {"search": Search(), "hyperparameters": {}, "limits": Limits(), "synthetic": False}
        experiment = Experiment(
            **{"id": f"{track}/{entry}", "track": track, "entry": entry} | shared | settings | changes
        )
        splits, data = get_track(track).scored_splits, data or get_track(track).reference_data
        trials = [
            Trial(
                spec=TrialSpec(
                    **{key: getattr(experiment, key) for key in shared},
                    task=task.name,
                    hyperparameters=point or {},
                    data=data,
                    split=name,
                    split_digest=split.digest,
                    max_epochs=None,
                ),
                status="done",
                parameters=parameters,
                predictions={part: Probabilities.of(predict(truth.array())) for part, truth in split.held_out.items()},
            )
            for name, split in splits.items()
        ]
        truth = {name: split.held_out for name, split in splits.items()}
        return Result(
            experiment=experiment, credit="", description="", data=data, truth=truth, search=[], evaluation=trials
        )

    return make
