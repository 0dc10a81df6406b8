"""The commands that train nothing, through the command line, at their usual size and at ten times that."""

import subprocess
import sys
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from harness.core.files import BENCHMARKS
from harness.records.trial import Probabilities, Provenance, Trial
from harness.runner.context import RunConfig, RunContext

TINY_MATRIX = "tracks: lung-thesis\nentries: rnc1\nsearch: {method: bayesian, trials: 3}\n"


def harness(*arguments):
    subprocess.run([sys.executable, "-m", "harness", *map(str, arguments)], check=True, capture_output=True)


@pytest.fixture
def timed(benchmark, request):
    benchmark.group = request.node.originalname.removeprefix("test_")
    return lambda *arguments, **settings: benchmark.pedantic(harness, arguments, **{"rounds": 3} | settings)


@pytest.fixture(scope="module", params=[1, 10])
def paper(request, tmp_path_factory, tiny):
    """The paper matrix for one seed or ten: 990 or 9,900 trials."""
    path = tmp_path_factory.mktemp("paper") / "paper.yaml"
    matrix = TINY_MATRIX if tiny else (BENCHMARKS / "paper.yaml").read_text()
    path.write_text(matrix + f"seeds: {list(range(request.param))}\n")
    return path


@pytest.fixture(scope="module")
def stored(paper, data):
    """A run folder in which every trial is stored, with random predictions."""
    out, rng = paper.with_name("out"), np.random.default_rng(0)
    origin = Provenance(engine="fast", backend="jax", precision="float32", device="none", settings={}, versions={})

    def invent(study, wanted):
        trials = []
        for point, split in wanted:
            shapes = {part: truth.array().shape for part, truth in split.held_out.items()}
            predictions = {part: Probabilities.of(rng.random(shape)) for part, shape in shapes.items()}
            history = {name: rng.random(study.profile.epochs).tolist() for name in ("loss", "val_loss")}
            spec = study.spec(point, split)
            rest = {"history": history, "provenance": origin, "seconds": 100 * rng.random(), "parameters": 1000}
            trials.append(Trial(spec=spec, status="done", predictions=predictions, **rest))
            context.store.put(trials[-1])
        return trials

    def random_points(_environment, _function, arguments, _log, trials):
        _, space, _, _, count, *_ = arguments
        return [space.defaults() | {"dropout1": rng.random() / 2} for _ in range(count)]

    with closing(RunContext(RunConfig(str(paper), out=out, data=data))) as context:
        studies = context.studies(may_read_data=True)
        context.workers.call = random_points
        for study in studies:
            for search_fold in study.searches:
                study.run_search(search_fold, partial(invent, study), context.suggest)
    harness("run", paper, "--out", out, "--data", data)
    assert not (out / "logs").exists()
    return out


def test_help(timed):
    timed("--help")


def test_plan_with_an_empty_cache(timed, paper, empty_cache):
    timed("plan", paper, "--out", paper.with_name("nothing"))


def test_plan_when_all_is_stored(timed, paper, stored, data):
    timed("plan", paper, "--out", stored, "--data", data)


def test_run_when_all_is_stored(timed, paper, stored, data):
    timed("run", paper, "--out", stored, "--data", data, rounds=2)


def test_leaderboard(timed, stored, tmp_path):
    timed("leaderboard", stored, "--out", tmp_path, rounds=1)
