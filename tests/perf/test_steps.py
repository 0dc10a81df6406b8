"""Training alone, without start-up and compilation: the fast engine, plain `fit`, and PyTorch in eager mode."""

import json
import os
import subprocess
import sys
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import pytest

from harness.core.files import BENCHMARKS
from harness.execution.workers import Workers
from harness.experiments.data import open_track
from harness.runner.gpu_check import NETWORKS, Network, timing_job
from harness.tasks import main_track
from harness.training.engines import Engine, environment, plain_backend

HERE = Path(__file__).parent
CASES = {
    **{name: (BENCHMARKS / "entries" / name, network) for name, network in NETWORKS.items()},
    "wang": (BENCHMARKS / "entries/wang", Network("ecg", {}, 128)),
    # No rule of the engine was fitted to it.
    "untuned": (HERE / "entries/untuned", Network("ecg", {}, 32)),
}


def pytorch(name, size, steps):
    command = [sys.executable, HERE / "pytorch_peer.py", name, str(size), str(steps)]
    # The workers' allocator settings are in `environment`.
    settings = os.environ | environment("jax")
    return json.loads(subprocess.run(command, env=settings, check=True, stdout=subprocess.PIPE).stdout)


@pytest.mark.parametrize("name", CASES)
def test_steps(data, note, tmp_path, name, tiny, request):
    (folder, network), on_gpu = CASES[name], plain_backend("auto") == "jax"
    steps = 1 if tiny else 34 if on_gpu else 2 if name in ("ribeiro", "rajpurkar") else 3
    job = timing_job(folder, network, open_track(main_track(network.task), False, data, True), 2, steps)
    stages = {"fast": Engine("fast", "jax").stages()[0]}
    # On a CPU, JAX is several times slower than TensorFlow at the lung networks and at Rajpurkar.
    if on_gpu or not (tiny or (request.config.getoption("short") and name in ("rnc1", "rnc2", "rajpurkar"))):
        [stages["fit on JAX"]] = Engine("fit", "jax").stages()
    if not (on_gpu or tiny):
        [stages["fit on TensorFlow"]] = Engine("fit", "tensorflow").stages(16 * (name in ("ribeiro", "rajpurkar")))
    seconds = {}
    for way, stage in stages.items():
        with closing(Workers()) as workers:
            timed = "harness.training.timing:timed_trial", (job, stage), tmp_path / "log"
            trial, epoch = workers.call(stage.environment, *timed)
        assert trial.provenance.engine == stage.engine
        seconds[way] = epoch / steps
    fast, *plain = seconds.values()
    ratios = {"ratio to plain": min(plain) / fast} if plain else {}
    if name in NETWORKS and find_spec("torch") and not tiny:
        parameters, seconds["PyTorch"] = pytorch(name, network.batch_size, steps)
        assert parameters == trial.parameters
        ratios["ratio to PyTorch"] = seconds["PyTorch"] / fast
    times = {f"{way}, ms a sample": 1e3 * value / network.batch_size for way, value in seconds.items()}
    note(network=name, batch=network.batch_size, **times, **ratios)
