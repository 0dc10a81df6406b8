"""Both engines on the same searches. In each group, pytest-benchmark prints ratios to the fastest in brackets."""

import json
import shutil
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from harness.core.files import BENCHMARKS
from harness.data.splits import Split
from harness.records.trial import LabelledIds
from harness.runner.context import RunConfig, RunContext
from harness.runner.run import run
from harness.training.engines import plain_backend

LUNG = {"dense1": 96, "dense2": 24, "dropout1": [0.1, 0.3], "dropout2": 0.2}
ECG = {"learning_rate": [0.001, 0.01]}
# A grid of two trials each, cut to a minute or two of the plain engine on two CPU cores.
SEARCHES = {
    "rnc1": ("lung", LUNG | {"conv1": 48}, {"epochs": 3, "folds": 1}),
    "rnc2": ("lung", LUNG | {"conv1": 32, "conv2": 96}, {"epochs": 1, "folds": 1}),
    "ribeiro": ("ecg", ECG, {"epochs": 1, "samples": 2500}),
    "rajpurkar": ("ecg", ECG, {"epochs": 1, "samples": 1500}),
    "untuned": ("ecg", ECG, {"epochs": 1, "samples": 10_000}),
}
# The two with the lowest ratios again, with less of their time in start-up: whole trials, and a whole epoch.
LONGER = {"rnc1": {"folds": 1}, "ribeiro": {"epochs": 1}}
RECIPES = {
    "lung": "Recipe(10, {}, 'rmsprop', 1e-4, patience=3, balance=True)",
    "ecg": "Recipe(100, {}, 'adam', hp.Choice('learning_rate', [0.001, 0.01]), patience=15, restore_best=True)",
}
# What `--tiny` trains in the place of any network.
TINY = """
import keras

def build(hp, task):
    pool, dense = keras.layers.GlobalAveragePooling1D(), keras.layers.Dense(5, "sigmoid")
    return keras.Sequential([keras.Input(task.input_shape), pool, dense])
"""
WAYS = {"fast": ("fast", None), "fit-tensorflow": ("fit", "tensorflow"), "fit-jax": ("fit", "jax")}
_fast_seconds = {}


def ways(network):
    """On a CPU, `fit` on JAX is a contender only for some networks: test_steps.py times it for all."""
    if plain_backend("auto") == "jax":
        return ["fast", "fit-jax"]
    return ["fast", "fit-tensorflow", *(["fit-jax"] if network == "ribeiro" else [])]


@pytest.fixture
def request_for(data, entry, write, tmp_path, monkeypatch, tiny):
    shorten = Split.with_at_most

    def in_proportion(split, samples):
        kept = samples and samples // 8
        parts = {
            part: LabelledIds(**{key: rows[:kept] for key, rows in truth}) for part, truth in split.held_out.items()
        }
        return replace(shorten(split, samples), held_out=parts)

    monkeypatch.setattr(Split, "with_at_most", in_proportion)

    def make(network, batch, way, limits=None):
        track, hyperparameters, short = SEARCHES[network]
        home = Path(__file__).parent if network == "untuned" else BENCHMARKS
        code = (home / "entries" / network / "model.py").read_text()
        if tiny:
            code, track, hyperparameters, limits = TINY, "ecg", ECG, {"epochs": 1, "samples": 64}
        code += f"\nfrom harness import Recipe\ndef recipe(hp, task):\n    return {RECIPES[track].format(batch)}\n"
        entry("timed", code, track)
        matrix = {"tracks": track, "entries": "timed", "search": "grid", "hyperparameters": hyperparameters}
        path = write("matrix.yaml", json.dumps(matrix | {"limits": short if limits is None else limits}))
        engine, backend = WAYS[way]
        return RunConfig(str(path), out=tmp_path / "out", data=data, engine=engine, backend=backend)

    return make


@pytest.mark.parametrize(
    ("network", "batch", "way"),
    [
        (network, batch, way)
        for network in SEARCHES
        for batch in ([64] if network == "untuned" else [16, 128, 256])
        for way in ways(network)
    ],
)
def test_whole_search(benchmark, request_for, time_search, network, batch, way):
    benchmark.group = f"search: {network}, batch {batch:3}"
    time_search(request_for(network, batch, way))


@pytest.mark.parametrize(("network", "way"), [(network, way) for network in LONGER for way in ways(network)])
def test_longer_search(benchmark, request_for, time_search, network, way):
    benchmark.group = f"longer search: {network}, batch 16"
    time_search(request_for(network, 16, way, LONGER[network]))


@pytest.fixture
def time_search(benchmark, cache, pytestconfig, note):
    def timed(request):
        """From starting the workers to the stored result, with nothing compiled beforehand."""
        with closing(RunContext(request)) as context:
            context.studies(may_read_data=False)
        shutil.rmtree(cache / "compiled", ignore_errors=True)
        if (factor := pytestconfig.getoption("stop_at")) and benchmark.group in _fast_seconds:
            request = replace(request, max_time=factor * _fast_seconds[benchmark.group])
        started = time.perf_counter()
        outcome = benchmark.pedantic(run, (request,))
        if request.engine == "fast":
            _fast_seconds[benchmark.group] = time.perf_counter() - started
        if outcome.unfinished:
            return note(stopped=benchmark.name, trials_finished=outcome.trained)
        assert (outcome.trained, outcome.failed) == (2, 0)
        engines = {json.loads(path.read_text())["provenance"]["engine"] for path in outcome.out.glob("trials/*.json")}
        assert engines == {request.engine}

    return timed


def test_matrix_product(benchmark, tiny):
    """The hardware's limit, as JAX reaches it: 137 GFLOP."""
    import jax.numpy as jnp

    size = 64 if tiny else 4096
    square = jnp.ones((size, size))
    product = benchmark.pedantic(lambda: (square @ square).block_until_ready(), rounds=10, warmup_rounds=1)
    assert product[0, 0] == size
