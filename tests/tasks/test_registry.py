"""The contract that every task and track keeps, and what registering one gives."""

import pickle
import sys
from dataclasses import replace
from importlib import import_module
from itertools import combinations

import numpy as np
import pytest
from matplotlib.figure import Figure

import harness
from harness.bundle import read_bundle
from harness.core.entries import entry_folders, load_entry
from harness.core.errors import InputError
from harness.tasks import all_tasks, all_tracks, get_task, get_track, main_track
from harness.tasks.preparation import prepare_synthetic

TOY = """
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd

from harness.data.reading import Block, Problems, SampleReader
from harness.data.splits import SearchFold, Split
from harness.tasks.base import Task, Track


class Points(SampleReader):
    needs = "points.csv"

    @property
    def catalogue(self):
        return pd.read_csv(self.source / "points.csv", dtype={"id": str}, index_col="id")

    def blocks(self):
        yield Block(self.catalogue.index.tolist(), {"points": self.catalogue[["x", "y"]].to_numpy("float32")})

    def excluded(self):
        return Counter()


class ToyTask(Task):
    name = folder = other_names = "toy"
    notice = "Downloading 2 kB of points to {folder}."
    fingerprint = "0" * 32

    def synthesize(self, source):
        source.mkdir(parents=True)
        points = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["x", "y"])
        points.to_csv(source / "points.csv", index_label="id")
        return Points(source, Problems()).catalogue

    def read(self, source, rule="", catalogue=None):
        return nullcontext(Points(source, Problems()))

    def fetch(self, downloads, rule):
        self.synthesize(downloads.folder)

    def draw(self, figure, samples):
        figure.subplots().scatter(*np.transpose(list(samples.values())))

    def samples(self, arrays, rows):
        return np.asarray(arrays["points"][rows])

    def input_shape(self, axes):
        return (2,)


def draw_folds(points):
    return pd.DataFrame({"patient": points.index, "right": (points["x"] > 0).astype(int), "fold": np.arange(60) % 3})


def make_splits(folds, classes):
    split = Split.of("fixed", folds, classes, {"validation": folds["fold"] == 1, "test": folds["fold"] == 2})
    return [SearchFold(split, [split])]


TASK = ToyTask()
TRACK = Track(
    name="toy", task="toy", classes=("right",), rules="Three folds.", ranked=True, metric="auc", scored="test",
    objective="auc", shown=("auc",), baseline="line", draw_folds=draw_folds, make_splits=make_splits,
    folds_folder=Path(__file__).parent,
)
"""
LINE = """
from sklearn.linear_model import LogisticRegression

def build(hp, task):
    assert (task.name, task.classes, task.input_shape) == ("toy", ("right",), (2,))
    return LogisticRegression()
"""


@pytest.fixture
def toy(registry, write, entry, tmp_path, monkeypatch):
    """Registers a task from a package of its own, with its fixed folds and its baseline."""
    package = write("package/toy_task.py", TOY).parent
    monkeypatch.syspath_prepend(package)
    monkeypatch.setenv("PYTHONPATH", str(package))
    module = import_module("toy_task")
    module.draw_folds(module.TASK.synthesize(tmp_path / "toy")).to_csv(package / "toy.csv")
    entry("line", LINE, "toy")
    registry.register_task(module.TASK, module.TRACK)
    yield
    del sys.modules["toy_task"]


@pytest.mark.parametrize("name", [*(task.name for task in all_tasks()), "toy"])
def test_a_task_turns_its_own_synthetic_files_into_inputs_and_a_picture(toy, name):
    task = pickle.loads(pickle.dumps(get_task(name)))
    prepared, _ = prepare_synthetic(task)
    assert prepared.ids.is_unique and main_track(name).task == name
    samples = task.samples(prepared.arrays(), np.array([3, 0, 3]))
    for axis, value in [(axis, value) for axis, values in task.axes.items() for value in values] or [("none", 0)]:
        axes = task.default_axes() | {axis: value}
        inputs = task.inputs(samples, axes)
        assert inputs.shape == (3, *task.info(("a", "b"), axes).input_shape)
        assert np.array_equal(inputs[0], inputs[2]) and not np.array_equal(inputs[0], inputs[1])
    task.draw(figure := Figure(), {"first": samples[0], "second": samples[1]})
    assert figure.axes


@pytest.mark.parametrize("synthetic", [False, True], ids=["fixed folds", "drawn folds"])
@pytest.mark.parametrize("name", [*(track.name for track in all_tracks()), "toy"])
def test_a_track_splits_its_labelled_samples_and_scores_each_at_most_once(toy, name, synthetic, tmp_path):
    track = get_track(name)
    assert track.metric in track.shown
    assert get_task(track.task).kind in load_entry(entry_folders(tmp_path)[track.baseline]).card.tasks
    folds = track.folds(prepare_synthetic(get_task(track.task))[1] if synthetic else None)
    assert folds.index.is_unique and folds[list(track.classes)].isin([0, 1]).all(axis=None)
    scored = []
    for search_fold in track.search_folds(folds):
        assert ("validation" in search_fold.search.held_out) != track.test_only
        scored += [sample for split in search_fold.evaluation for sample in split.held_out[track.scored].ids]
        for split in (search_fold.search, *search_fold.evaluation):
            assert split.classes == track.classes
            for part in filter(lambda part: part.ids, split.parts.values()):
                assert np.array_equal(part.array(), folds.loc[part.ids, list(track.classes)])
            for first, second in combinations(split.parts.values(), 2):
                assert set(first.ids).isdisjoint(second.ids)
                assert not track.ranked or set(first.patients).isdisjoint(second.patients)
    assert len(set(scored)) == len(scored) > 0


def test_a_name_is_registered_once_and_a_track_needs_its_task(registry):
    ecg = get_track("ecg")
    registry.register_track(ecg)
    with pytest.raises(InputError, match="track named ecg already"):
        registry.register_track(replace(ecg, classes=("AFIB",)))
    with pytest.raises(InputError, match="task named ecg already"):
        registry.register_task(type(get_task("ecg"))())
    with pytest.raises(InputError, match="unknown task 'eeg'"):
        registry.register_track(replace(ecg, name="sleep", task="eeg"))
    assert all_tracks("ecg") == [get_track("ecg-paper"), ecg]


def test_other_class_names_for_the_same_labels_make_other_trials():
    ecg = get_track("ecg")
    folds, names = ecg.folds().head(200), tuple("abcde")
    renamed = replace(ecg, classes=names).search_folds(folds.rename(columns=dict(zip(ecg.classes, names, strict=True))))
    assert renamed[0].search.parts == ecg.search_folds(folds)[0].search.parts
    assert renamed[0].search.digest != ecg.search_folds(folds)[0].search.digest


@pytest.mark.slow
def test_a_registered_task_is_trained_in_a_worker(toy, write, tmp_path):
    done = harness.run(write("m.yaml", "{synthetic: true, tracks: toy, entries: line}"), out=tmp_path / "run")
    [result] = read_bundle(done.out / "bundle")
    assert (done.trained, done.failed) == (1, 0) and result.scores["auc"] > 0.95


@pytest.mark.slow
def test_a_track_with_other_classes_trains_on_the_same_prepared_signals(registry, write, tmp_path):
    ecg = get_track("ecg")
    pairs = {f"{first}-or-{second}": [first, second] for first, second in combinations(ecg.classes, 2)}

    def relabelled(folds):
        return folds[["patient", "fold"]].assign(**{name: folds[pair].max(axis=1) for name, pair in pairs.items()})

    relabelled(ecg.folds()).to_csv(tmp_path / "ecg-pairs.csv")
    changes = {"classes": tuple(pairs), "draw_folds": lambda records: relabelled(ecg.draw_folds(records))}
    prepared, _ = prepare_synthetic(get_task("ecg"))
    registry.register_track(track := replace(ecg, name="ecg-pairs", folds_folder=tmp_path, **changes))

    matrix = write("m.yaml", "{synthetic: true, tracks: [ecg, ecg-pairs], entries: prior}")
    done = harness.run(matrix, out=tmp_path / "run")
    results = {result.experiment.track: result for result in read_bundle(done.out / "bundle")}
    assert results["ecg"].data == results["ecg-pairs"].data == prepared.fingerprint
    assert results["ecg"].evaluation[0].predictions["test"].columns == 5
    # `prior` predicts each class's share of the training samples.
    folds = track.folds(prepare_synthetic(get_task("ecg"))[1])
    shares = folds.query("fold < 9")[list(pairs)].mean().to_numpy()
    assert results["ecg-pairs"].evaluation[0].predictions["test"].array()[0] == pytest.approx(shares)
    assert "ecg-pairs/prior" in done.results.rows()["id"].tolist()
