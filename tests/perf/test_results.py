"""The commands that read stored predictions, on all tracks, at their usual size and at ten times that."""

import os
import subprocess
import sys
import time
from itertools import product

import numpy as np
import pandas as pd
import pytest

from harness.bundle import write_result
from harness.records.experiment import Search
from harness.records.trial import Probabilities, Provenance
from harness.scoring.partial import concluded
from harness.tasks import all_tracks, get_track

ORIGIN = Provenance(engine="fast", backend="jax", precision="float32", device="none", settings={}, versions={})


@pytest.fixture
def measure(note, tmp_path):
    def run(case, *arguments):
        start = time.perf_counter()
        with (tmp_path / "output").open("w") as output:
            process = subprocess.Popen([sys.executable, "-m", "harness", *map(str, arguments)], stdout=output)
            _, process.returncode, usage = os.wait4(process.pid, 0)
        assert process.returncode == 0
        times = {"seconds": time.perf_counter() - start, "processor seconds": usage.ru_utime + usage.ru_stime}
        note(command=arguments[0], case=case, **times, MB=usage.ru_maxrss / 1024)

    return run


@pytest.fixture(scope="module")
def trained(make_result):
    """A network's result with made-up predictions, after a search of so many points."""

    def make(track, entry, seed, points=0):
        rng = np.random.default_rng([entry, seed])

        def predict(labels, shift=3.5):
            logits = shift * labels + 1.5 * rng.normal(size=labels.shape) + np.log(labels.mean(axis=0) + 1e-3) - 1
            return 1 / (1 + np.exp(-logits))

        search = Search(method="random", trials=points) if points else Search()
        result = make_result(track, f"entry-{entry}", predict, seed=seed, search=search)
        rest = {"history": {"loss": [0.3, 0.2], "val_loss": [0.3, 0.25]}, "provenance": ORIGIN, "seconds": 9.0 + entry}
        searches = []
        for winner in (trial.model_copy(update=rest) for trial in result.evaluation):
            tried = [winner] if points else []
            for point in range(1, points):
                worse = Probabilities.of(predict(result.truth[winner.spec.split]["validation"].array(), shift=3))
                spec = winner.spec.model_copy(update={"hyperparameters": {"point": point}})
                tried.append(winner.model_copy(update={"spec": spec, "predictions": {"validation": worse}}))
            searches.append((tried, [winner]))
        if not points:
            return result.model_copy(update={"evaluation": [winner for _, [winner] in searches]})
        return concluded(result, searches)

    return make


@pytest.mark.parametrize("entries", [10, 100])
def test_leaderboard_on_all_tracks(trained, measure, tmp_path, entries, tiny):
    tracks = ["ecg-form"] if tiny else [track.name for track in all_tracks() if track.name != "ecg-chapman"]
    for track, entry, seed in product(tracks, range(1 if tiny else entries), range(3)):
        write_result(tmp_path / "results", trained(track, entry, seed))
    case = f"{entries} entries, 3 seeds"
    measure(case, "leaderboard", "--out", tmp_path)
    if not tiny:
        measure(case, "compare", "ecg-all/entry-0", "ecg-all/entry-1", "--in", tmp_path)
        measure(f"{case}, a row", "export", "ecg-all/entry-0", "--in", tmp_path)
        measure(f"{case}, a track", "export", "ecg-all", "--format", "latex", "--in", tmp_path)


@pytest.mark.parametrize("points", [10, 50])
def test_searches_on_71_classes(trained, measure, note, tmp_path, points, tiny):
    for entry in range(2):
        write_result(tmp_path, result := trained("ecg-all", entry, 0, 2 if tiny else points))
    note(command="a result's file", case=f"{points} points", MB=(tmp_path / result.file_name).stat().st_size / 1e6)
    measure(f"{points} points", "compare", "ecg-all/entry-0", "ecg-all/entry-1", "--in", tmp_path)


@pytest.mark.parametrize("folds", [[10], range(1, 11)], ids=["test fold", "all folds"])
def test_score(measure, tmp_path, folds):
    track = get_track("ecg-all")
    ids = track.folds().query(f"fold in {list(folds)}").index
    values = np.random.default_rng(0).random((len(ids), len(track.classes)), np.float32)
    pd.DataFrame(values, ids, track.classes).to_csv(tmp_path / "predictions.csv")
    measure(f"{len(ids):,} rows, 71 classes", "score", track.name, tmp_path / "predictions.csv")
